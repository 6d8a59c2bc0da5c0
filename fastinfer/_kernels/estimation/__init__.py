"""Kernels of `fastinfer.estimation`."""
