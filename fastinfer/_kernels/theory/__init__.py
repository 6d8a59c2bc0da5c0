"""Kernels of `fastinfer.theory`."""
