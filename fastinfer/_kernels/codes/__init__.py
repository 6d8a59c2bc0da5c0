"""Kernels of `fastinfer.codes`. They hold frames side by side, one in each lane or bit."""
