"""Kernels of `fastinfer.information`."""
