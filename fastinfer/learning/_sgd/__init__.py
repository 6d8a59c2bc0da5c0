"""Stochastic gradient descent.

`parameters` checks the user's into `settings`, and `estimator` runs `fit` and `partial_fit`.
`training` holds a fit's epochs and stopping rules, and alone uses `_solvers`. `stream` is the state
that the kernel steps; `restart` puts a given model into it, and `whitening` reviews its axes.
"""

from fastinfer._migration import old_names

__getattr__ = old_names(__name__)  # pickles of 0.2.0 take the estimators from here
