"""The echo canceller: two partitioned-block frequency-domain Kalman filters, and a delay search.

From the outside in: `stream` is the kernel, and cuts the signals into blocks. `intake` puts them
in the history, in the units of `scaling`, and `guard` subtracts the echo. `search` finds the delay,
and `challenger` tries a fresh path there. `suppressor` is a second kernel, for the residual echo.

A path is a slow and a fast filter at one delay. `block` lists the steps that end its block.
`kalman` holds the recursion, `overlap_save` the filtering and the gradient constraint, `mixer` the
choice between the filters, and `alignment` the echo's place in the tail.
`fastinfer.reference.echo` has the same steps in NumPy.

Throughout, B is the block size, P the number of partitions and K that of loudspeakers. `which` is
`state.SLOW` or `state.FAST`. X, W, Y and E are the spectra of the far end, the weights, the
estimated echo and the error, and V is the variance of W.
"""
