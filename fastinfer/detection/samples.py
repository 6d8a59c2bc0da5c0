"""Received samples, checked and served a block at a time in the form that the kernels read."""

from collections.abc import Callable
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.detection import front, soft
from fastinfer._kernels.detection.front import HUGE, LANES
from fastinfer.constellations import Constellation
from fastinfer.detection._receiver import receiver_of

Rows: TypeAlias = slice | Array

_BLOCK_NUMBERS = 1 << 17  # keeps a block's temporaries in the cache
_ROW_NUMBERS = 4  # the least that a block holds for a sample, if it holds any
_SMALL_SIDE = 256  # with more signals or coordinates, transposing the products does not pay
_BLOCK_WORK = 1 << 23  # half a millisecond, counted in signals tried
_TASK_WORK = 3 * _BLOCK_WORK  # the least that repays a thread
EXP_WORK = 8  # an exponential, in the same unit
_ROW_WORK = 3  # the cost of reading and writing a sample, in the same unit


class Samples:
    """The arguments that all decisions share. NaN in `z` or `gain` is found as it is read."""

    def __init__(
        self, c: Constellation, z: ArrayLike, n0: ArrayLike, gain: ArrayLike | None
    ) -> None:
        self.receiver = receiver_of(c)
        self._given = received(z, "z", allow_complex=True)
        self._z = as_rows(c, self._given)
        self.count = len(self._z)
        self.dtype = self._z.real.dtype
        self._n0: float | Array
        if isinstance(n0, float | int):
            self._n0 = _checks.number(n0, "n0", above=0)
        else:
            self._n0 = _positive(self._per_sample(n0, "n0"))
        self._gain = None if gain is None else self._per_sample(gain, "gain")

    def for_blocks(
        self, work: Callable[[slice], object], workers: int | None, *, tried: int, held: int = 0
    ) -> None:
        """Run `work` on blocks of rows. For each sample it tries and holds that many numbers.

        Work that does neither reads the samples where they lie, so its blocks can be long.
        """
        receiver, width = self.receiver, self._z.shape[1]
        if held or tried or width > 2 or self._gain is not None or not isinstance(self._n0, float):
            held = max(held, width, _ROW_NUMBERS)
        if not receiver.planar:
            held += 2 * len(receiver.table)
            tried += receiver.coordinates.size // 4
        in_blocks(work, self.count, workers, tried=tried + width, held=held)

    def pairs(self, rows: Rows) -> tuple[Array, Array]:
        """Return rows of one or two numbers for a planar receiver's `affine`, and precisions."""
        z, precisions = self._equalised(rows)
        if self.receiver.projection is not None:
            with np.errstate(all="ignore"):
                z = self._coordinates(z, rows) @ self.receiver.projection
        elif z.dtype.kind == "c":
            z = z.view(z.dtype.char.lower()) if z.shape[1] == 1 else self._coordinates(z, rows)
        return z, precisions

    def planes(self, rows: Rows) -> tuple[Array, Array]:
        """Return the planes and precisions of `rows`."""
        receiver = self.receiver
        if receiver.planar:
            z, precisions = self.pairs(rows)
            planes = np.empty((2, _padded(len(z))))
            if not front.to_planes(z.dtype, z.shape[1])(z.ravel(), receiver.affine, planes):
                self.refuse()
            return planes, precisions
        z, precisions = self._equalised(rows)
        padded = _padded(len(z)) | LANES  # an odd multiple: the rows must not share cache sets
        z = self._coordinates(z, rows)
        planes = np.empty((len(receiver.table), padded))
        with np.errstate(all="ignore"):
            if receiver.anchored or max(receiver.correlator.shape) > _SMALL_SIDE:
                planes[:, len(z) :] = 0
                if receiver.anchored:
                    front.anchored_planes()(np.ascontiguousarray(z), receiver.coordinates, planes)
                else:
                    np.matmul(receiver.correlator.T, z.T, out=planes[:, : len(z)])
                finite = np.isfinite(planes).all()
            else:
                # Up to twice as fast this way round, since BLAS takes its kernel for small sizes.
                products, used = np.empty(planes.size + 8), len(z) * len(planes)
                products[used:] = 0
                np.matmul(z, receiver.correlator, out=products[:used].reshape(len(z), -1))
                finite = front.transposed_planes()(products, planes)
        if not finite:
            self.refuse()
        return planes, precisions

    def posteriors(self, rows: slice, table: Array, out: Array | None = None) -> Array:
        """Return the posteriors of `rows` under the priors in one of the receiver's tables."""
        out = np.empty((rows.stop - rows.start, len(table))) if out is None else out
        planes, precisions = self.planes(rows)
        soft.posteriors(self.receiver.planar, out.dtype)(planes, table, precisions, out)
        return out

    def _equalised(self, rows: Rows) -> tuple[Array, Array]:
        """Divide by the gain, since |z - g s|^2 / n0 = |z / g - s|^2 |g|^2 / n0."""
        z, n0, unit = self._z[rows], self._n0, self.receiver.unit
        if self._gain is None and isinstance(n0, float):
            precisions = np.empty(LANES)
            precisions.fill(min(unit / n0 * unit, HUGE))
            return z, precisions
        precisions = np.zeros(_padded(len(z)))
        n0 = _block(n0, rows, len(z), np.float64)
        if self._gain is None:
            with np.errstate(over="ignore", under="ignore"):
                np.minimum(unit * unit / n0, HUGE, out=precisions[: len(z)])
            return z, precisions
        gains, inverses = _block(self._gain, rows, len(z), np.complex128), np.empty(2 * len(z))
        if not front.invert()(gains.view(np.float64), n0, unit, inverses, precisions):
            self.refuse()
        with np.errstate(all="ignore"):
            return z * inverses.view(np.complex128)[:, None], precisions

    def _coordinates(self, z: Array, rows: Rows) -> Array:
        dropped = z.dtype.kind == "c" and not self.receiver.complex
        if dropped and not np.isfinite(self._z[rows].imag).all():
            self.refuse()
        return coordinates(z, self.receiver.complex, np.float64)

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

    def refuse(self) -> NoReturn:
        """Raise the error for a sample that a kernel found not to be finite."""
        _checks.finite(self._given, "z")
        if self._gain is not None:
            _checks.finite(self._gain, "gain")
        raise ValueError("z / gain is too large: its distances to the points overflow")


def received(value: ArrayLike, name: str, allow_complex: bool = False) -> Array:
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
    if z.shape[1:] == (width,) or z.shape in ((width,), (0,)) or (width == 1 and z.ndim < 2):
        return z.reshape(-1, width)
    expected = "(N,)" if c.points.ndim == 1 else f"(N, {width})"
    raise ValueError(f"z must have shape {expected}, to match the points, not {z.shape}")


def coordinates(z: Array, complex_points: bool, dtype: DTypeLike) -> Array:
    """Return rows as real coordinates. Real points are all alike in a sample's imaginary part."""
    if complex_points:
        return np.ascontiguousarray(z, np.promote_types(dtype, np.complex64)).view(dtype)
    return np.ascontiguousarray(z.real, dtype) if z.dtype.kind == "c" else np.asarray(z, dtype)


def in_blocks(
    work: Callable[[slice], object], count: int, workers: int | None, *, tried: int, held: int
) -> None:
    """Run `work` on blocks that fit the cache, a few milliseconds of them to a thread's task."""
    most_rows = _BLOCK_WORK // (tried + _ROW_WORK)
    cached_rows = _BLOCK_NUMBERS // held if held else most_rows
    # BLAS needs a few hundred rows to repay its packing, even if they overflow the cache.
    least_rows = min(256, 8 * most_rows, 16 * cached_rows)
    block_rows = _padded(max(min(cached_rows, most_rows), least_rows, 1)) if cached_rows else 1
    if count <= block_rows:
        if workers is not None:
            _parallel.worker_count(workers)
        if count:
            work(slice(0, count))
        return
    blocks = _parallel.spans(count, block_rows)
    task = round(_TASK_WORK / (tried + _ROW_WORK) / block_rows)
    list(_parallel.in_tasks(work, blocks, task, _parallel.worker_count(workers)))


def _padded(count: int) -> int:
    return count + -count % LANES


def _block(values: Array | float, rows: Rows, count: int, dtype: type) -> Array:
    if isinstance(values, float) or len(values) == 1:
        return np.full(count, values, dtype)
    return values[rows].astype(dtype, copy=False)


def _positive(n0: Array) -> Array | float:
    if len(n0) == 1:
        return _checks.number(float(n0[0]), "n0", above=0)
    if len(n0) and not 0 < n0.min() <= n0.max() < np.inf:
        _checks.finite(n0, "n0")
        at = _checks.first_index(n0 <= 0)
        raise ValueError(f"n0 must be above 0: index {at} is {n0[at]}")
    return n0
