"""What the direct kernels know of one constellation of M points at one SNR.

A signal's *position* is its place on a grid (row, then column bits) or round a ring, and otherwise
its row in the constellation. Its *label* is the bits that it carries.
"""

from typing import Any, NamedTuple

import numpy as np

NOISE, FADING, PRIORS, MORE_NOISE = map(np.uint64, range(4))  # the streams of `random.draw`
# `MORE_NOISE` takes a further stream for every four dimensions, and `GAMMA` for each attempt.
THINNING, GAMMA = np.uint64(1 << 29), np.uint64(1 << 30)


class LinkParameters(NamedTuple):
    """Each slicer and source ignores the fields of the others. Lengths are in units of d_min."""

    key: np.uint64 = np.uint64(0)  # of the generator
    size: np.uint32 = np.uint32(0)  # M
    position_mask: np.uint32 = np.uint32(0)  # the next power of two from M, less one
    sigma: np.float32 = np.float32(0)  # of the noise; on a grid in columns, on a ring in radii
    row_sigma: np.float32 = np.float32(0)  # on a grid, in rows
    column_bits: np.uint32 = np.uint32(0)  # log2 of a grid's columns
    gray_mask: np.uint32 = np.uint32(0)  # position p has the label p ^ (p >> 1 & gray_mask)
    line_of_sight: np.float32 = np.float32(0)  # the mean of the fading gain
    scatter_sigma: np.float32 = np.float32(0)  # the deviation of each of its two parts
    gamma_shape: np.float32 = np.float32(1)  # of the power gain, where it is not Rician
    dimensions: np.uint32 = np.uint32(0)  # D; this and the next three are for `gains.kept_errors`
    noise_exponent: np.float32 = np.float32(0)
    fade_exponent: np.float32 = np.float32(0)
    prior_exponent: np.float32 = np.float32(0)
    labels: Any = np.empty(0, np.uint32)  # (M,) by position, where no `gray_mask` gives them
    aliases: Any = np.empty(0, np.uint64)  # for each slot, a 48-bit chance of keeping it, its alias
    packed_points: Any = np.empty(0, np.uint64)  # each point's float32 coordinates, two to a word
    metric_table: Any = np.empty((0, 4), np.float32)  # (M, 4): -2 x, -2 y, |s|^2, N0 times penalty
    sparse_terms: Any = np.empty(0, np.uint32)  # see `slicers.in_space`
    points: Any = np.empty(0)  # (M * D,) coordinates
    penalties: Any = np.empty(0)  # (M,): -ln prior, less its minimum
