"""Kernels of the linear models: `sgd` and `solvers`, over shared losses, rows and moments."""
