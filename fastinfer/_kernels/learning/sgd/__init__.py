"""Stochastic gradient descent: one `loop`, over either kind of `rows`, with a choice of rule.

A rule is a module (`textbook`, `look_ahead`, `standardised` or `ftrl`) of functions on a `State`:

- ``score(state, X, row, weight, curvature, terms)`` writes the row's scores to `terms`. It returns
  the row's leverage h; an automatic rate divides the step by 1 + eta h, so it cannot overshoot.
- ``add_row(state, X, row, plane, gain)`` adds a multiple of the row to a plane of the table.
- ``step(state, X, order, i, row, gains, eta)`` applies the penalties, and adds `gains` times the
  row, or else the batch that ends at place i of the order. The loop steps the intercepts.
- ``coefficients(state, output, column)``, a vector of them, and ``intercept(state, output)`` read
  the model.
"""
