"""Kernels of `fastinfer.detection`. They work in float64, with one sample in each lane.

The decision kernels share three arguments, for N samples and M signals:

- `statistics` has a column for each sample, padded to a multiple of `LANES`. For a `planar` kernel
  it has two rows, x and y. Otherwise it has a row for each signal: the correlation -2 z . s.
- `table` is (M, 4), with rows (-2 s_x, -2 s_y, |s|^2, ln(max prior / prior)). With the statistics,
  it gives |z - s|^2 less a term that is common to the signals.
- `precisions` is |gain|^2 / n0 for each sample, padded likewise; or `LANES` copies if constant.

Lengths are in the receiver's unit, in which the constellation is about 1 across.
"""
