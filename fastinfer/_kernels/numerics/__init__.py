"""Kernels of `fastinfer._numerics`."""
