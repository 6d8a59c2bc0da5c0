"""Check and factor a covariance matrix, whatever its rank and the units of its variables.

Every decision is taken on the correlation matrix, so that no choice of units can change it.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels import mahalanobis
from fastinfer._kernels.workspace import aligned_zeros

MAX_DIMENSION = 8192
EPS = 2.0**-52
_SINGLE_EPS = 2.0**-23
_MOST_KERNEL_RANK = 512  # BLAS is as fast from here on


@functools.cache
def lapack(name: str, dtype: np.dtype[Any]) -> Any:
    """Return a LAPACK routine. SciPy's wrappers take longer than a small problem does."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def rounding(*given: Array) -> float:
    """Return the relative rounding error of the least precise array."""
    return _SINGLE_EPS if any(a.dtype.char in "fF" for a in given) else EPS


def double(values: Array) -> Array:
    return values.astype(np.promote_types(values.dtype, np.float64), copy=False)


def like(values: Array, signal: DTypeLike) -> Array:
    """Return `values` in the precision of `signal`, keeping any imaginary part."""
    if np.dtype(signal).char not in "fF":
        return values
    return values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)


def adjoint(matrix: Array) -> Array:
    return matrix.conj().T


def gram(root: Array) -> Array:
    """Return ``root root'``, exactly Hermitian."""
    product = root @ adjoint(root)
    return product if root.dtype.kind == "f" else (product + adjoint(product)) / 2


def square(value: ArrayLike, name: str) -> Array:
    """Return a square matrix in its own precision. A number is a matrix of one entry."""
    given = _checks.unmasked(value, name)
    if max(given.shape, default=1) > MAX_DIMENSION:
        raise ValueError(f"{name} may have at most {MAX_DIMENSION} rows, not shape {given.shape}")
    matrix = _checks.array(given, name, allow_complex=True)
    if matrix.size == 1 and matrix.ndim < 2:
        return matrix.reshape(1, 1)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}")
    return matrix


def vector(value: ArrayLike, name: str, length: int) -> Array:
    """Return a new vector of `length` numbers in double precision; one number serves for all."""
    values = _checks.array(value, name, ndim=(0, 1), allow_complex=True, dtype=np.float64)
    if values.ndim and len(values) != length:
        raise ValueError(f"{name} must have length {length}, not {len(values)}")
    return np.full(length, values)


def rows(value: ArrayLike, name: str, width: int) -> tuple[Array, bool]:
    """Return vectors of `width` entries as rows, and whether a lone vector was given.

    With a width of 1, a 1-D array is that many samples.
    """
    values = _checks.array(value, name, ndim=(0, 1, 2), allow_complex=True)
    if width == 1 and values.ndim < 2:
        return values.reshape(-1, 1), values.size == 1
    if values.shape[-1:] != (width,):
        raise ValueError(f"{name} must have shape ({width},) or (N, {width}), not {values.shape}")
    return values.reshape(-1, width), values.ndim == 1


class Covariance:
    """A covariance K = A A', where A has as many columns as K has rank.

    A pivoted Cholesky factorisation of the correlation matrix splits the variables into `free`
    ones and `tied` ones, which are linear functions of those.

    `eps` is the rounding error in `matrix`. For a matrix that is a difference, `scale` gives
    the standard deviations of what was subtracted, since those set the size of its errors.
    """

    def __init__(
        self, matrix: Array, name: str, eps: float | None = None, scale: Array | None = None
    ) -> None:
        self.eps = rounding(matrix) if eps is None else eps
        self.name, self.size = name, len(matrix)
        self.noise = 16 * self.size * EPS + 2 * math.sqrt(self.size) * self.eps
        self.slack = math.sqrt(self.eps)  # what an honest but careless computation may be off by
        matrix = double(matrix)
        self.deviations = self._deviations(matrix) if scale is None else scale
        self.scale = np.where(self.deviations > 0, self.deviations, 1.0)
        with np.errstate(over="ignore"):
            unit = matrix / self.scale / self.scale[:, None]
        if scale is None:
            self._check_entries(matrix, unit)
        self.matrix = matrix / 2 + adjoint(matrix) / 2
        self._factor((unit + adjoint(unit)) / 2)

    def _refuse(self, reason: str) -> ValueError:
        return ValueError(f"{self.name} is not a covariance matrix: {reason}")

    def _deviations(self, matrix: Array) -> Array:
        variances = matrix.diagonal().real
        if variances.min() <= 0:
            if (negative := variances < 0).any():
                i = negative.argmax()
                raise self._refuse(
                    f"variance {i} is negative ({variances[i]:g}), so it is not positive "
                    "semidefinite"
                )
            if (stray := (matrix != 0) & (variances == 0)[:, None]).any():
                at = _checks.first_index(stray)
                raise self._refuse(
                    f"entry {at} is {matrix[at]:g} beside a variance of 0, so it is not positive "
                    "semidefinite"
                )
        return np.asarray(np.sqrt(variances))

    def _check_entries(self, matrix: Array, unit: Array) -> None:
        with np.errstate(invalid="ignore"):
            uneven = np.abs(unit - adjoint(unit)) > self.slack
        if uneven.any():
            i, j = divmod(int(uneven.argmax()), self.size)
            kind = "Hermitian" if matrix.dtype.kind == "c" else "symmetric"
            raise self._refuse(
                f"it is not {kind}; entry ({i}, {j}) is {matrix[i, j]:.9g} "
                f"and entry ({j}, {i}) is {matrix[j, i]:.9g}"
            )
        if (beyond := np.abs(unit) > 1 + self.slack).any():
            at = _checks.first_index(beyond)
            raise self._refuse(
                f"it is not positive semidefinite; variables {at} have a correlation of "
                f"{unit[at]:.9g}, which makes an eigenvalue negative"
            )

    def _factor(self, unit: Array) -> None:
        factor, pivots, rank, _ = lapack("pstrf", unit.dtype)(unit, tol=self.noise, lower=True)
        if unit.diagonal().real.max() <= self.noise:  # LAPACK takes the first pivot regardless
            rank = 0
        self.rank: int = rank
        self.order = pivots.astype(np.intp) - 1
        self.free, self.tied = self.order[:rank], self.order[rank:]
        self._lower = np.tril(factor[:, :rank])
        if rank == self.size:
            return
        tied = self._lower[rank:]
        rest = unit[np.ix_(self.tied, self.tied)] - tied @ adjoint(tied)
        # A small pivot magnifies errors, so a large remainder is only grounds for suspicion.
        if np.abs(rest).max() > self.slack:
            lowest, *_, highest = np.linalg.eigvalsh(unit).repeat(2)
            if lowest < -self.slack * max(highest, 1) ** 0.5:
                raise self._refuse(
                    "it is not positive semidefinite; scaled to unit variances, it has the "
                    f"negative eigenvalue {lowest:.3g}"
                )
        tied[unit.diagonal().real[self.tied] <= self.noise] = 0

    @functools.cached_property
    def root(self) -> Array:
        """A, of shape (size, rank)."""
        root = np.empty_like(self._lower)
        root[self.order] = self._lower * self.scale[self.order, None]
        return np.asarray(root)

    @functools.cached_property
    def _links(self) -> Array:
        links = adjoint(self._substitute(adjoint(self._lower[self.rank :]), transposed=True))
        # Left in, rounding would tie a variable in large units to one in small units.
        return np.where(np.abs(links) > self.noise, links, 0)

    @property
    def links(self) -> Array:
        """The matrix that gives the tied variables from the free ones."""
        return np.asarray(self._links * self.scale[self.tied, None] / self.scale[self.free])

    @property
    def log_determinant(self) -> float:
        """The logarithm of the product of the eigenvalues that are not zero."""
        pivots = self._lower.diagonal().real * self.scale[self.free]
        if 0 < self.rank < self.size:
            stretch = np.linalg.qr(np.vstack([self.links, np.eye(self.rank)]), mode="r")
            pivots = np.append(pivots, np.abs(np.diagonal(stretch)))
        return 2 * float(np.log(pivots).sum())

    def _substitute(self, columns: Array, *, transposed: bool = False) -> Array:
        if not columns.size:
            return columns
        solve = lapack("trtrs", np.promote_types(self._lower.dtype, columns.dtype))
        lower = self._lower[: self.rank]
        return np.asarray(solve(lower, columns, lower=True, trans=2 * transposed)[0])

    def whiten(self, columns: Array) -> Array:
        """Solve A z = x for each column x, which should lie in the range of K."""
        return self._substitute(columns[self.free] / self.scale[self.free, None])

    def squared_distances(self, X: Array, mean: Array) -> Array:
        """Return |z|^2 for each row x of X, where A z = x - mean."""
        if mean.dtype.kind == "c" or self.rank > _MOST_KERNEL_RANK:
            white = self.whiten((X - mean).T)
            return np.asarray(np.einsum("ij,ij->j", white, white.conj()).real)
        result, solved = np.empty(len(X)), aligned_zeros(self.rank * mahalanobis.BATCH)
        mahalanobis.squares(X.dtype)(X, self.free, mean, self._free_root, solved, result)
        return result

    @functools.cached_property
    def _free_root(self) -> Array:
        return np.ascontiguousarray(self.root[self.free])

    def outside(self, columns: Array, sizes: Array | float) -> Array:
        """Tell which columns lie off the range of K, given the magnitudes of their entries."""
        sizes = np.broadcast_to(sizes, columns.shape)
        links = self.links
        miss = np.abs(columns[self.tied] - links @ columns[self.free])
        allowed = sizes[self.tied] + np.abs(links) @ sizes[self.free]
        return np.asarray((miss > 8 * math.sqrt(self.noise) * allowed).any(axis=0))

    def solve(self, columns: Array) -> Array:
        """Solve K x = b for each column b. Of many solutions, take the least in standard units."""
        free = self._substitute(self.whiten(columns), transposed=True)
        if self.rank < self.size:
            free = np.vstack([free, np.zeros((len(self.tied), free.shape[1]))])
            span = np.linalg.qr(np.vstack([np.eye(self.rank), self._links]))[0]
            free = span @ (adjoint(span) @ free)
        solution = np.empty_like(free)
        solution[self.order] = free / self.scale[self.order, None]
        return solution
