"""Check and factor a covariance matrix, whatever its rank and the units of its variables.

Every decision is taken on the correlation matrix, so that no choice of units can change it.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.numerics import covariance as kernels
from fastinfer._kernels.numerics import mahalanobis
from fastinfer._numerics import linalg
from fastinfer._numerics.linalg import adjoint, gram, product
from fastinfer._numerics.rows import readable

MAX_DIMENSION = 8192
EPS = 2.0**-52
_SINGLE_EPS = 2.0**-23
_MOST_KERNEL_RANK = 512  # BLAS is as fast from here on


def rounding(*given: Array) -> float:
    """Return the relative rounding error of the least precise array."""
    for values in given:
        if values.dtype.char in "fF":
            return _SINGLE_EPS
    return EPS


def double(values: Array) -> Array:
    return (
        values
        if values.dtype.char in "dD"
        else values.astype(np.promote_types(values.dtype, float))
    )


def like(values: Array, signal: np.dtype[Any]) -> Array:
    """Return `values` in the precision of `signal`, keeping any imaginary part."""
    if signal.char not in "fF":
        return values
    return values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)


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


def vector(value: ArrayLike | None, name: str, length: int) -> Array:
    """Return a new vector of `length` numbers in double precision; one number serves for all."""
    if value is None:
        return np.zeros(length)
    values = _checks.array(value, name, ndim=(0, 1), allow_complex=True, dtype=np.float64)
    if values.ndim and len(values) != length:
        raise ValueError(f"{name} must have length {length}, not {len(values)}")
    return values.copy() if values.ndim else np.full(length, values)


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
        matrix, scales = np.ascontiguousarray(double(matrix)), np.empty((2, self.size))
        self.deviations, self.scale = scales[0], scales[1]
        self.matrix, unit = np.empty_like(matrix), np.empty_like(matrix)
        if scale is not None:
            scales[0] = scale
        arguments = matrix, self.slack if scale is None else 0.0, scales, self.matrix, unit
        kernel = kernels.standardise(matrix.dtype)
        if (
            not _parallel.interruptibly(lambda: kernel(*arguments), 100 * matrix.size)
            and scale is None
        ):
            self._name_flaw(matrix)
        self._factor(unit.T)

    def _refuse(self, reason: str) -> ValueError:
        return ValueError(f"{self.name} is not a covariance matrix: {reason}")

    def _name_flaw(self, matrix: Array) -> None:
        variances = matrix.diagonal().real
        if (negative := variances < 0).any():
            i = int(negative.argmax())
            raise self._refuse(
                f"variance {i} is negative ({variances[i]:g}), so it is not positive semidefinite"
            )
        if (stray := (matrix != 0) & (variances == 0)[:, None]).any():
            at = _checks.first_index(stray)
            raise self._refuse(
                f"entry {at} is {matrix[at]:g} beside a variance of 0, so it is not positive "
                "semidefinite"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            unit = matrix / self.scale / self.scale[:, None]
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
        """Factor the correlation matrix, given its lower triangle."""
        self._lower, self.order = linalg.pivoted_cholesky(unit, self.noise)
        self.rank = rank = int(self._lower.shape[1])
        self.free, self.tied = self.order[:rank], self.order[rank:]
        if rank == self.size:
            return
        tied, half = self._lower[rank:], unit[np.ix_(self.tied, self.tied)]
        rest = half + adjoint(half) - np.diag(half.diagonal()) - gram(tied)
        # A small pivot magnifies errors, so a large remainder is only grounds for suspicion.
        if np.abs(rest).max() > self.slack:
            lowest, highest = linalg.eigenvalues(unit)[[0, -1]]
            if lowest < -self.slack * max(highest, 1) ** 0.5:
                raise self._refuse(
                    "it is not positive semidefinite; scaled to unit variances, it has the "
                    f"negative eigenvalue {lowest:.3g}"
                )
        tied[unit.diagonal().real[self.tied] <= self.noise] = 0

    @functools.cached_property
    def root(self) -> Array:
        """A, of shape (size, rank)."""
        root = np.empty_like(self._lower, order="C")
        root[self.order] = self._lower * self.scale[self.order, None]
        return np.asarray(root)

    @functools.cached_property
    def _links(self) -> Array:
        links = adjoint(self._substitute(adjoint(self._lower[self.rank :]), transposed=True))
        # Left in, rounding would tie a variable in large units to one in small units.
        return np.where(np.abs(links) > self.noise, links, 0)

    @functools.cached_property
    def links(self) -> Array:
        """The matrix that gives the tied variables from the free ones."""
        return np.asarray(self._links * self.scale[self.tied, None] / self.scale[self.free])

    @functools.cached_property
    def log_determinant(self) -> float:
        """The logarithm of the product of the eigenvalues that are not zero."""
        pivots = self._lower.diagonal().real * self.scale[self.free]
        if 0 < self.rank < self.size:
            stretch = linalg.qr(np.vstack([self.links, np.eye(self.rank)]), "r")
            pivots = np.append(pivots, np.abs(np.diagonal(stretch)))
        return 2 * float(np.log(pivots).sum())

    def _substitute(self, columns: Array, *, transposed: bool = False) -> Array:
        lower = self._lower[: self.rank]
        return linalg.substitute(lower, columns, lower=True, transposed=transposed)

    def whiten(self, columns: Array) -> Array:
        """Solve A z = x for each column x, which should lie in the range of K."""
        return self._substitute(columns[self.free] / self.scale[self.free, None])

    def squared_distances(self, X: Array, mean: Array) -> Array:
        """Return |z|^2 for each row x of X, where A z = x - mean."""
        if mean.dtype.kind == "c" or self.rank > _MOST_KERNEL_RANK:
            with np.errstate(invalid="ignore"):  # the caller reports an infinity
                white = self.whiten((X - mean).T)
            return np.asarray(np.einsum("ij,ij->j", white, white.conj()).real)
        (items, transposed), result = readable(X), np.empty(len(X))
        mahalanobis.squares(items.dtype, transposed)(
            items, self.free, mean, self._free_root, result
        )
        return result

    @functools.cached_property
    def _free_root(self) -> Array:
        return np.ascontiguousarray(self.root[self.free])

    def outside(self, columns: Array, sizes: Array | float) -> Array:
        """Tell which columns lie off the range of K, given the magnitudes of their entries."""
        sizes = np.broadcast_to(sizes, columns.shape)
        links = self.links
        miss = np.abs(columns[self.tied] - product(links, columns[self.free]))
        allowed = sizes[self.tied] + product(np.abs(links), sizes[self.free])
        return np.asarray((miss > 8 * math.sqrt(self.noise) * allowed).any(axis=0))

    def solve(self, columns: Array) -> Array:
        """Solve K x = b for each column b. Of many solutions, take the least in standard units."""
        return self.solve_whitened(self.whiten(columns))

    def solve_whitened(self, white: Array) -> Array:
        """Like `solve`, given ``whiten(b)``."""
        free = self._substitute(white, transposed=True)
        if self.rank < self.size:
            free = np.vstack([free, np.zeros((len(self.tied), free.shape[1]))])
            span = linalg.qr(np.vstack([np.eye(self.rank), self._links]))[0]
            free = product(span, product(adjoint(span), free))
        solution = np.empty_like(free)
        solution[self.order] = free / self.scale[self.order, None]
        return solution
