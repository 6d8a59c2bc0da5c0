"""Stochastic gradient descent.

`estimator` checks the parameters and runs `fit` and `partial_fit`. `training` holds a fit's epochs
and stopping rules. `stream` holds the state that the kernels step, and `whitening` extends it.
Only `training` uses `_solvers`, through `iterative`.
"""

from fastinfer._migration import old_names

__getattr__ = old_names(__name__)  # pickles of 0.2.0 take the estimators from here
