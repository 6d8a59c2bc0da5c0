"""Kernels of `fastinfer.information`: sums of -ln P that check their input on the way.

A kernel returns NaN or False if a check fails; the caller then finds and names the cause. A table
holds a distribution in each row or, if `transposed`, in each column. Each lane reads a distribution
of its own, except with `long_rows`, where a vector runs along one contiguous distribution.
"""
