"""Hard decisions on the short blocks of a stream, where checking the arguments would dominate."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.detection.slicer import slice_samples
from fastinfer._kernels.detection.statistics import LANES
from fastinfer._parallel import MAX_WORKERS
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation
from fastinfer.detection._receiver import receiver_of

BoundSlicer: TypeAlias = tuple[Callable[..., bool], tuple[Any, ...]]  # a kernel, and its parameters

_MAX_SAMPLES = 1 << 16  # past this, the general path's set-up is lost in the work
_REAL_DTYPES = np.dtype(np.float32), np.dtype(np.float64)
_COMPLEX_DTYPES = np.dtype(np.complex64), np.dtype(np.complex128)
_PLAIN_NUMBERS = float, np.float64, int
_ONE_VECTOR = np.arange(LANES)


def try_slicing(c: Constellation, z: Array, n0: Any, rule: Any, workers: Any) -> Array | None:
    """Decide a short array of scalars on a grid or a ring.

    Return None for anything else, which includes all bad input and any undecided sample.
    """
    if not (
        z.ndim == 1
        and 0 < len(z) <= _MAX_SAMPLES
        and type(n0) in _PLAIN_NUMBERS
        and 0.0 < n0 < math.inf
        and type(rule) is str
        and (workers is None or (type(workers) is int and 1 <= workers <= MAX_WORKERS))
    ):
        return None
    bound = _bound_slicers(c).get((z.dtype, rule)) or _bind_slicer(c, z.dtype, rule)
    if bound is None:
        return None
    kernel, parameters = bound
    count = len(z)
    if count < LANES:
        z = z.take(_ONE_VECTOR, mode="clip")  # repeats the last sample
    elif not z.flags.carray:
        z = z.copy()
    out = np.empty(len(z), np.int64)
    if kernel(z, out, *parameters):
        return None
    return out[:count].copy() if count < LANES else out


@cached_per_constellation
def _bound_slicers(_: Constellation) -> dict[tuple[Any, str], BoundSlicer]:
    """Return the constellation's cache of slicers, by the samples' dtype and the rule."""
    return {}


def _bind_slicer(c: Constellation, dtype: Any, rule: str) -> BoundSlicer | None:
    """Find and cache the slicer for scalar samples of `dtype`, if there is one."""
    receiver = receiver_of(c)
    by_distance = rule == "ml" or (rule == "map" and receiver.equiprobable)
    dtypes = _COMPLEX_DTYPES if receiver.is_complex else _REAL_DTYPES
    if not by_distance or receiver.width != 1 or dtype not in dtypes or receiver.slicer is None:
        return None
    kernel = slice_samples(receiver.slicer.ring, dtype, 2 if receiver.is_complex else 1)
    return _bound_slicers(c).setdefault((dtype, rule), (kernel, receiver.slicer.parameters))
