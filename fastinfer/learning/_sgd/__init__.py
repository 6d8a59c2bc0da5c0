"""Stochastic gradient descent.

`estimator` checks the parameters and runs `fit` and `partial_fit`. `training` holds a fit's epochs
and stopping rules. `stream` is the base of the states that the kernels step, which are in `dense`,
`whitening` and `sparse`; `streams` chooses among them. Only `training` uses `_solvers`.
"""

from fastinfer._migration import old_names

__getattr__ = old_names(__name__)  # pickles of 0.2.0 take the estimators from here
