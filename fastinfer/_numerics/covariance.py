"""Check and factor a covariance matrix, whatever its rank and the units of its variables.

Every decision is taken on the correlation matrix, so that no choice of units can change it.
"""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.numerics import mahalanobis
from fastinfer._numerics import linalg
from fastinfer._numerics.linalg import adjoint, gram, product
from fastinfer._numerics.precision import as_double, machine_epsilon
from fastinfer._numerics.rows import kernel_layout

MAX_DIMENSION = 8192
EPS = 2.0**-52
_MAX_KERNEL_RANK = 512  # of the Mahalanobis kernel; BLAS is as fast from here on


def as_square_matrix(value: ArrayLike, name: str) -> Array:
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


def as_vector(value: ArrayLike | None, name: str, length: int) -> Array:
    """Return a new vector of `length` doubles. One number serves for all, and None is zero."""
    if value is None:
        return np.zeros(length)
    values = _checks.array(value, name, ndim=(0, 1), allow_complex=True, dtype=np.float64)
    if values.ndim and len(values) != length:
        raise ValueError(f"{name} must have length {length}, not {len(values)}")
    return values.copy() if values.ndim else np.full(length, values)


class Covariance:
    """A covariance K = A A', where A has as many columns as K has rank.

    A pivoted Cholesky factorisation of the correlation matrix (Higham, 1990, "Analysis of the
    Cholesky decomposition of a semi-definite matrix") splits the variables into `independent`
    ones, the pivots, and `dependent` ones, which are linear functions of those.

    Parameters
    ----------
    matrix : ndarray, shape (size, size)
        K. If it is not Hermitian and positive semidefinite, `ValueError` says why.
    name : str
        What error messages call it.
    eps : float, optional
        The relative rounding error in `matrix`; by default that of its dtype.
    scale : ndarray, shape (size,), optional
        For a matrix that is a difference, the standard deviations of its terms, which set the
        size of its errors. They replace its own, and its entries are not checked one by one.
    factorisation : tuple of ndarray, optional
        `cholesky` and `order` from an earlier factorisation of the same matrix.

    Attributes
    ----------
    matrix : ndarray
        The Hermitian part of K, in double precision.
    deviations, scale : ndarray
        The standard deviations, and the same with 1 in place of 0.
    cholesky, order : ndarray
        L, of shape (size, rank). L L' is the correlation matrix of the variables taken in `order`.
    rank_tolerance : float
        The pivot, a share of a variance, up to which a variable counts as dependent.
    input_tolerance : float
        How far a correlation may be from a valid one: half its digits may have been lost.
    """

    def __init__(
        self,
        matrix: Array,
        name: str,
        eps: float | None = None,
        scale: Array | None = None,
        factorisation: tuple[Array, Array] | None = None,
    ) -> None:
        self.name, self.size = name, len(matrix)
        self.eps = machine_epsilon(matrix) if eps is None else eps
        # The error of the factorisation, plus the spectral norm of random errors in the entries.
        self.rank_tolerance = 16 * self.size * EPS + 2 * math.sqrt(self.size) * self.eps
        self.input_tolerance = math.sqrt(self.eps)
        correlation = self._standardise(as_double(matrix), scale)
        self.cholesky, self.order = factorisation or self._factor(correlation)
        self.rank = int(self.cholesky.shape[1])
        self.independent, self.dependent = self.order[: self.rank], self.order[self.rank :]

    def _standardise(self, matrix: Array, scale: Array | None) -> Array:
        """Set `matrix`, `deviations` and `scale`, and return the correlations' lower triangle."""
        if scale is None:
            self._check_variances(matrix)
        self.deviations = np.sqrt(matrix.diagonal().real) if scale is None else scale
        self.scale = np.where(self.deviations > 0, self.deviations, 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            # The rounding here settles ties between pivots, and so what a seed draws from a
            # Gaussian: keep the order of these operations.
            correlation = matrix / self.scale / self.scale[:, None]
            if scale is None:
                self._check_correlations(matrix, correlation)
            self.matrix = np.multiply(matrix, 0.5, order="C")
            self.matrix += adjoint(self.matrix)
            return np.tril((correlation + adjoint(correlation)) * 0.5)

    def _invalid(self, reason: str) -> ValueError:
        return ValueError(f"{self.name} is not a covariance matrix: {reason}")

    def _check_variances(self, matrix: Array) -> None:
        variances = matrix.diagonal().real
        if (negative := variances < 0).any():
            i = int(negative.argmax())
            raise self._invalid(
                f"variance {i} is negative ({variances[i]:g}), so it is not positive semidefinite"
            )
        if (stray := (matrix != 0) & (variances == 0)[:, None]).any():
            at = _checks.first_index(stray)
            raise self._invalid(
                f"entry {at} is {matrix[at]:g} beside a variance of 0, so it is not positive "
                "semidefinite"
            )

    def _check_correlations(self, matrix: Array, correlation: Array) -> None:
        asymmetric = np.abs(correlation - adjoint(correlation)) > self.input_tolerance
        if asymmetric.any():
            i, j = divmod(int(asymmetric.argmax()), self.size)
            kind = "Hermitian" if matrix.dtype.kind == "c" else "symmetric"
            raise self._invalid(
                f"it is not {kind}; entry ({i}, {j}) is {matrix[i, j]:.9g} "
                f"and entry ({j}, {i}) is {matrix[j, i]:.9g}"
            )
        if (too_large := np.abs(correlation) > 1 + self.input_tolerance).any():
            at = _checks.first_index(too_large)
            raise self._invalid(
                f"it is not positive semidefinite; variables {at} have a correlation of "
                f"{correlation[at]:.9g}, which makes an eigenvalue negative"
            )

    def _factor(self, correlation: Array) -> tuple[Array, Array]:
        """Return `cholesky` and `order`, given the lower triangle of the correlation matrix."""
        cholesky, order = linalg.pivoted_cholesky(correlation, self.rank_tolerance)
        rank = cholesky.shape[1]
        if rank == self.size:
            return cholesky, order
        dependent, dependent_rows = order[rank:], cholesky[rank:]
        half = correlation[np.ix_(dependent, dependent)]
        schur_complement = half + adjoint(half) - np.diag(half.diagonal()) - gram(dependent_rows)
        # That is zero for a semidefinite matrix. But small pivots magnify rounding errors in it,
        # so only the eigenvalues can prove the matrix indefinite.
        if np.abs(schur_complement).max() > self.input_tolerance:
            lowest, highest = linalg.eigenvalues(correlation)[[0, -1]]
            if lowest < -self.input_tolerance * max(highest, 1) ** 0.5:
                raise self._invalid(
                    "it is not positive semidefinite; scaled to unit variances, it has the "
                    f"negative eigenvalue {lowest:.3g}"
                )
        is_constant = correlation.diagonal().real[dependent] <= self.rank_tolerance
        dependent_rows[is_constant] = 0
        return cholesky, order

    @functools.cached_property
    def root(self) -> Array:
        """A, of shape (size, rank)."""
        root = np.empty_like(self.cholesky, order="C")
        root[self.order] = self.cholesky * self.scale[self.order, None]
        return np.asarray(root)

    @functools.cached_property
    def _independent_root(self) -> Array:
        """The rows of A for the independent variables: a lower triangle."""
        return np.ascontiguousarray(self.root[self.independent])

    @functools.cached_property
    def _standardised_regression(self) -> Array:
        """`regression` for variables of unit variance: L21 L11^-1."""
        dependent_rows = self.cholesky[self.rank :]
        weights = adjoint(self._solve_cholesky(adjoint(dependent_rows), transposed=True))
        # A weight that is only rounding would be huge between variables in very different units.
        return np.where(np.abs(weights) > self.rank_tolerance, weights, 0)

    @functools.cached_property
    def regression(self) -> Array:
        """The matrix B with x[dependent] = B x[independent], for every x in the range of K."""
        weights = self._standardised_regression * self.scale[self.dependent, None]
        return np.asarray(weights / self.scale[self.independent])

    @functools.cached_property
    def log_determinant(self) -> float:
        """The logarithm of the pseudo-determinant: det(K11) det(I + B'B), with B `regression`."""
        pivots = self.cholesky.diagonal().real * self.scale[self.independent]
        if 0 < self.rank < self.size:
            upper = linalg.qr(np.vstack([self.regression, np.eye(self.rank)]), "r")
            pivots = np.append(pivots, np.abs(np.diagonal(upper)))
        return 2 * float(np.log(pivots).sum())

    def _solve_cholesky(self, columns: Array, *, transposed: bool = False) -> Array:
        triangle = self.cholesky[: self.rank]
        return linalg.solve_triangular(triangle, columns, lower=True, transposed=transposed)

    def whiten(self, columns: Array) -> Array:
        """Solve A z = x for each column x, which should lie in the range of K."""
        return self._solve_cholesky(columns[self.independent] / self.scale[self.independent, None])

    def squared_distances(self, X: Array, mean: Array) -> Array:
        """Return the squared Mahalanobis distance |z|^2 of each row x, where A z = x - mean."""
        if mean.dtype.kind == "c" or self.rank > _MAX_KERNEL_RANK:
            with np.errstate(invalid="ignore"):  # the caller reports an infinity
                white = self.whiten((X - mean).T)
            return np.asarray(np.einsum("ij,ij->j", white, white.conj()).real)
        table, transposed = kernel_layout(X)
        result = np.empty(len(X))
        kernel = mahalanobis.squared_distances(table.dtype, transposed)
        kernel(table, self.independent, mean, self._independent_root, result)
        return result

    def outside_range(self, columns: Array, magnitudes: Array | float) -> Array:
        """Tell which columns lie outside the range of K, given the magnitudes of their entries.

        A dependent variable may keep a variance of `rank_tolerance`, so it may miss its
        regression by 8 of those standard deviations.
        """
        magnitudes = np.broadcast_to(magnitudes, columns.shape)
        predicted = product(self.regression, columns[self.independent])
        residual = np.abs(columns[self.dependent] - predicted)
        propagated = product(np.abs(self.regression), magnitudes[self.independent])
        allowed = 8 * math.sqrt(self.rank_tolerance) * (magnitudes[self.dependent] + propagated)
        return np.asarray((residual > allowed).any(axis=0))

    def solve(self, columns: Array) -> Array:
        """Solve K x = b for each column b. Of many solutions, take the least in standard units."""
        return self.solve_whitened(self.whiten(columns))

    def solve_whitened(self, white: Array) -> Array:
        """Like `solve`, given ``whiten(b)``."""
        pivoted = self._solve_cholesky(white, transposed=True)
        if self.rank < self.size:
            # The minimum-norm solution is the projection of any solution on the matrix's range.
            pivoted = np.vstack([pivoted, np.zeros((len(self.dependent), pivoted.shape[1]))])
            basis = linalg.qr(np.vstack([np.eye(self.rank), self._standardised_regression]))[0]
            pivoted = product(basis, product(adjoint(basis), pivoted))
        solution = np.empty_like(pivoted)
        solution[self.order] = pivoted / self.scale[self.order, None]
        return solution
