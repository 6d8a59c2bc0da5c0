"""Dense linear algebra that the areas share. `linalg` makes every long call of LAPACK or BLAS."""
