"""Solvers that see all the rows at once.

The rest of the area uses two modules:

- `least_squares` solves linear, ridge, non-negative and small lasso problems directly.
- `iterative` minimises any loss plus a penalty, for the estimators and for SGD's second stage.

The others serve these two. Nothing here knows of estimators or of `_sgd`.
"""
