"""What all kernels are built from: compiling, vectors, random numbers and elementary functions."""
