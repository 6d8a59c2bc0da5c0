"""The kernels of `simulate`."""
