"""Received samples, checked and served a block at a time in the form that the kernels read."""

from collections.abc import Callable
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import posteriors as posterior_kernels
from fastinfer._kernels.detection.statistics import (
    HUGE,
    LANES,
    excess_distances,
    invert_gains,
    to_plane,
)
from fastinfer.constellations import Constellation
from fastinfer.detection._blocks import MULTIPLY_ADDS_PER_METRIC, in_blocks, padded
from fastinfer.detection._receiver import receiver_of

__all__ = ["as_rows", "coordinates"]

Rows: TypeAlias = slice | Array

_MIN_SAMPLE_MEMORY = 4  # numbers of temporaries for each sample, if a block makes any


class Samples:
    """The arguments that all decisions share. NaN in `z` or `gain` is found as it is read."""

    def __init__(
        self, c: Constellation, z: ArrayLike, n0: ArrayLike, gain: ArrayLike | None
    ) -> None:
        self.receiver = receiver_of(c)
        self._given = unscanned_array(z, "z", allow_complex=True)
        self._z = as_rows(c, self._given)
        self.count = len(self._z)
        self.dtype = self._z.real.dtype
        self._n0: float | Array
        if isinstance(n0, float | int):
            self._n0 = _checks.number(n0, "n0", above=0)
        else:
            self._n0 = _checked_n0(self._per_sample(n0, "n0"))
        self._gain = None if gain is None else self._per_sample(gain, "gain")

    def for_blocks(
        self, process: Callable[[slice], object], workers: int | None, *, work: int, memory: int = 0
    ) -> None:
        """Like `in_blocks`, adding the work and memory that it takes to prepare the samples."""
        receiver = self.receiver
        width = self._z.shape[1]
        constant_channel = self._gain is None and isinstance(self._n0, float)
        reads_in_place = constant_channel and width <= 2 and not work and not memory
        if not reads_in_place:
            memory = max(memory, width, _MIN_SAMPLE_MEMORY)
        if not receiver.planar:
            memory += 2 * len(receiver.table)
            work += receiver.coordinates.size // MULTIPLY_ADDS_PER_METRIC
        in_blocks(process, self.count, workers, work=work + width, memory=memory)

    def projected(self, rows: Rows) -> tuple[Array, Array]:
        """Return samples as one or two reals for a planar receiver's `affine`, and precisions."""
        z, precisions = self._equalised(rows)
        if self.receiver.projection is not None:
            with np.errstate(all="ignore"):
                z = self._coordinates(z, rows) @ self.receiver.projection
        elif z.dtype.kind == "c":
            z = z.view(z.real.dtype) if z.shape[1] == 1 else self._coordinates(z, rows)
        return z, precisions

    def statistics(self, rows: Rows) -> tuple[Array, Array]:
        """Return the statistics and precisions that `fastinfer._kernels.detection` describes."""
        receiver = self.receiver
        if receiver.planar:
            z, precisions = self.projected(rows)
            statistics = np.empty((2, padded(len(z))))
            if not to_plane(z.dtype, z.shape[1])(z.ravel(), receiver.affine, statistics):
                self.raise_not_finite()
            return statistics, precisions

        z, precisions = self._equalised(rows)
        z = self._coordinates(z, rows)
        columns = padded(len(z)) | LANES  # an odd multiple, so that rows do not share cache sets
        statistics = np.empty((len(receiver.table), columns))
        statistics[:, len(z) :] = 0
        if receiver.widely_spread:
            excess_distances()(np.ascontiguousarray(z), receiver.coordinates, statistics)
        else:
            with np.errstate(all="ignore"):
                np.matmul(receiver.correlator.T, z.T, out=statistics[:, : len(z)])
        if not np.isfinite(statistics).all():
            self.raise_not_finite()
        return statistics, precisions

    def posteriors(self, rows: slice, table: Array, out: Array | None = None) -> Array:
        """Return the posteriors of `rows` under the priors in one of the receiver's tables."""
        if out is None:
            out = np.empty((rows.stop - rows.start, len(table)))
        statistics, precisions = self.statistics(rows)
        kernel = posterior_kernels.probabilities(self.receiver.planar, out.dtype)
        kernel(statistics, table, precisions, out)
        return out

    def _equalised(self, rows: Rows) -> tuple[Array, Array]:
        """Return z / g and the precisions, since |z - g s|^2 / n0 = |z / g - s|^2 |g|^2 / n0."""
        z = self._z[rows]
        unit = self.receiver.unit
        if self._gain is None and isinstance(self._n0, float):
            return z, np.full(LANES, min(unit / self._n0 * unit, HUGE))
        precisions = np.zeros(padded(len(z)))
        n0 = _take(self._n0, rows, len(z), np.float64)
        if self._gain is None:
            with np.errstate(over="ignore", under="ignore"):
                np.minimum(unit * unit / n0, HUGE, out=precisions[: len(z)])
            return z, precisions
        gains = _take(self._gain, rows, len(z), np.complex128)
        inverses = np.empty(2 * len(z))
        if not invert_gains()(gains.view(np.float64), n0, unit, inverses, precisions):
            self.raise_not_finite()
        with np.errstate(all="ignore"):
            return z * inverses.view(np.complex128)[:, None], precisions

    def _coordinates(self, z: Array, rows: Rows) -> Array:
        drops_imaginary = z.dtype.kind == "c" and not self.receiver.is_complex
        if drops_imaginary and not np.isfinite(self._z[rows].imag).all():
            self.raise_not_finite()
        return coordinates(z, self.receiver.is_complex, np.float64)

    def _per_sample(self, value: ArrayLike, name: str) -> Array:
        values = _checks.array(value, name, allow_complex=name == "gain", scan=False)
        if values.size == 1:
            _checks.finite(values, name)
        elif values.shape not in ((self.count,), (self.count, 1)):
            raise ValueError(
                f"{name} must be a scalar or one value for each of {self.count} samples, "
                f"not of shape {values.shape}"
            )
        return values.reshape(-1)

    def raise_not_finite(self) -> NoReturn:
        """Raise the error for a sample that a kernel found not to be finite."""
        _checks.finite(self._given, "z")
        if self._gain is not None:
            _checks.finite(self._gain, "gain")
        raise ValueError("z / gain is too large: its distances to the points overflow")


def unscanned_array(value: ArrayLike, name: str, allow_complex: bool = False) -> Array:
    """Like `_checks.array` with no scan, but leave a matrix in Fortran order, as data frames are.

    Reordering it a block at a time, in the cache, is several times faster.
    """
    values = _checks.unmasked(value, name)
    if values.ndim == 2 and values.flags.f_contiguous:
        return _checks.array(values.T, name, allow_complex=allow_complex, scan=False).T
    return _checks.array(values, name, allow_complex=allow_complex, scan=False)


def as_rows(c: Constellation, z: Array) -> Array:
    """Return samples as a matrix. One sample alone becomes a row."""
    width = c.points.size // len(c)
    is_matrix = z.shape[1:] == (width,)
    is_one_or_none = z.shape in ((width,), (0,))
    are_scalars = width == 1 and z.ndim < 2
    if is_matrix or is_one_or_none or are_scalars:
        return z.reshape(-1, width)
    expected = "(N,)" if c.points.ndim == 1 else f"(N, {width})"
    raise ValueError(f"z must have shape {expected}, to match the points, not {z.shape}")


def coordinates(z: Array, complex_points: bool, dtype: DTypeLike) -> Array:
    """Return rows as real coordinates. For real points, the imaginary part is irrelevant noise."""
    if complex_points:
        return np.ascontiguousarray(z, np.promote_types(dtype, np.complex64)).view(dtype)
    return np.ascontiguousarray(z.real, dtype) if z.dtype.kind == "c" else np.asarray(z, dtype)


def _take(values: Array | float, rows: Rows, count: int, dtype: type) -> Array:
    """Return the values of `count` samples, from one for each sample or one for all."""
    if isinstance(values, float) or len(values) == 1:
        return np.full(count, values, dtype)
    return values[rows].astype(dtype, copy=False)


def _checked_n0(n0: Array) -> Array | float:
    if len(n0) == 1:
        return _checks.number(float(n0[0]), "n0", above=0)
    if len(n0) and not 0 < n0.min() <= n0.max() < np.inf:
        _checks.finite(n0, "n0")
        at = _checks.first_index(n0 <= 0)
        raise ValueError(f"n0 must be above 0: index {at} is {n0[at]}")
    return n0
