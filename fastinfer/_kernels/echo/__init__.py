"""The echo canceller: two partitioned-block frequency-domain Kalman filters.

From the outside in: `stream` is the kernel, and cuts the signals into blocks. `block` lists the
steps that end a block. `kalman` holds the recursion, `overlap_save` the filtering and the gradient
constraint, `mixer` the choice between the two filters, and `levels` the running energies and DC.
`fastinfer.reference.echo` has the same steps in NumPy.

Throughout, B is the block size, P the number of partitions and K that of loudspeakers. `which` is
`state.SLOW` or `state.FAST`. X, W, Y and E are the spectra of the far end, the weights, the
estimated echo and the error, and V is the variance of W.
"""
