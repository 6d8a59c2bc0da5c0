"""Kernels of `fastinfer.roc`: putting scores in order, and sweeping a threshold over them."""
