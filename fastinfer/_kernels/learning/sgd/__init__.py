"""Kernels of stochastic gradient descent. The recursion is in `loops`."""
