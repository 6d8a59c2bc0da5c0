"""Run a user's own trial over a grid, on the engine that `simulate` uses.

`call.sweep` makes a point for each node of a `grid`. A `sampler` calls the trial, whose arrays
`quantities` checks and sums. `intervals` turns the sums into estimates, which end in a `result`.
"""
