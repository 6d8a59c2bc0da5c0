"""The arguments of `Equalizer.process`, as its kernel takes them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.equalizer import layout
from fastinfer.constellations import Constellation

_FIRST_SAMPLES = 1 << 15  # from which the scale is taken
_PLAIN_EXPONENT = 20  # input within 2^-20 to 2^20 is taken as it is


def from_rows(c: Constellation, z: Array) -> Array:
    """Return z of shape (N, 1), or pairs of shape (N, 2), as a 1-D signal."""
    if z.shape[1] == 1:
        return z[:, 0]
    if z.shape[1:] != c.points.shape[1:] or z.dtype.kind == "c":
        pairs = " or real of shape (N, 2)" if c.points.shape[1:] == (2,) else ""
        raise ValueError(f"z must be 1-D{pairs}, not {z.dtype} of shape {z.shape}")
    return z.view(np.promote_types(z.dtype, np.complex64))[:, 0]


def with_training(c: Constellation, known: Array, training: ArrayLike, delay: int) -> Array:
    """Put `training` among the symbols already known, `delay` outputs ahead."""
    symbols = _checks.unmasked(training, "training")
    wanted = f"training must hold indices into the constellation, 0 to {len(c) - 1}"
    if symbols.dtype.kind == "c":
        raise TypeError(f"{wanted}, not {symbols.dtype} signals")
    if symbols.dtype.kind not in "iu" or symbols.ndim != 1:
        symbols = _checks.array(symbols, "training", ndim=1)
    bad = (symbols < 0) | (symbols >= len(c))
    if symbols.dtype.kind == "f":
        bad |= symbols != np.rint(symbols)
    if bad.any():
        at = _checks.first_index(bad)
        raise ValueError(f"{wanted}: index {at} is {symbols[at]}")
    stop = delay + len(symbols)
    merged = np.full(max(stop, len(known)), layout.UNKNOWN, np.int64)
    merged[: len(known)] = known
    merged[delay:stop] = symbols
    return merged


def input_scale(z: Array) -> float:
    """Return a power of two that brings the first signal near 1, or 0 if there is none."""
    start = int(np.argmax(z != 0)) if len(z) and not z[0] else 0
    parts = np.ascontiguousarray(z[start : start + _FIRST_SAMPLES]).view(z.real.dtype)
    peak = float(max(parts.max(initial=0), -parts.min(initial=0)))
    exponent = math.frexp(peak)[1] - 1
    return 0.0 if not peak else 1.0 if abs(exponent) < _PLAIN_EXPONENT else 2.0**exponent
