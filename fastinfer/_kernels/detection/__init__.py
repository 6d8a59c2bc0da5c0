"""Kernels of `fastinfer.detection`. They work in float64, with one sample in each lane.

They read `planes`, whose columns are samples, padded to a multiple of `LANES`. A planar kernel
takes two rows, x and y, and a `plane_table`. The other kind takes a row for each signal, which
with the table's third column makes |z - s|^2, less any term common to the signals.
`precisions` is |gain|^2 / n0: for each sample, or just `LANES` copies if it is constant.
"""
