"""Kernels of the full-batch and least-squares solvers."""
