"""Numba kernels. Only this package imports numba, and it imports nothing else of ours."""
