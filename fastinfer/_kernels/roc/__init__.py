"""Kernels of `fastinfer.roc`: putting scores in order, and counting pairs and points."""
