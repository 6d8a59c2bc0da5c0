"""Minimise sum_i s_i (y_i - w'x_i - b)^2 + alpha |w|^2 to the last digits.

The columns are centred and factored as R'R: from their Gram matrix where that is well
conditioned, and by QR where not. The solution is then refined with a gradient that is computed
in extra precision, which removes the error of either factor (the corrected seminormal equations;
Bjorck, 1987).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.solvers import double_double
from fastinfer._numerics.covariance import EPS, MAX_DIMENSION
from fastinfer._numerics.linalg import (
    eigenvalues,
    nonnegative_least_squares,
    pivoted_qr,
    product,
    qr,
    singular_values,
    updated_qr,
)
from fastinfer._numerics.scatter import scatter
from fastinfer.learning import _inputs
from fastinfer.learning._solvers.active_set import minimise_l1
from fastinfer.learning._solvers.cholesky import conditioned_cholesky, solve_triangle
from fastinfer.learning._solvers.dual import DualLeastSquares

MAX_RANK = 20_000
MAX_POSITIVE = 500  # columns, up to which `nnls` ends too soon to keep Ctrl-C waiting
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
# The relative error of the normal equations' solution is about condition x epsilon. Refinement
# multiplies the error by that, so it is limited: for a Gram matrix in the data's precision, ...
_MAX_GRAM_ERROR = 1e-4
_MAX_DOWNCAST_ERROR = 1e-2  # ... for one of float64 data that is formed in float32, ...
_MAX_LASSO_ERROR = 0.1  # ... and, times sqrt(epsilon), for the lasso, which is not refined.
_MIN_DOWNCAST_COLUMNS = 300  # for each target: from here float32 saves more than refinement costs
_MAX_UNREFINED_CONDITION = 50  # loses under two digits
_MAX_RESIDUAL_GROWTH = 1e-3  # the share that the minimum-norm solution may add to the residual
_FEW_ITEMS = 50_000  # up to which a copy and a needless refinement cost next to nothing
_MAX_REFINEMENTS = 12


class _NormalEquations(NamedTuple):
    """The normal equations of [1, X - centre]."""

    gram: Array
    cross: Array
    R: Array
    error: float  # of their solution, relative
    condition: float


class LeastSquares:
    """One set of data, to be solved for any penalty. `X` need not have been scanned for NaN."""

    def __init__(self, X: Array, Y: Array, weights: Array, fit_intercept: bool) -> None:
        if min(X.shape) > MAX_RANK:
            raise ValueError(
                f"X must have at most {MAX_RANK:,} rows or at most as many columns, not shape "
                f"{X.shape}; SGDRegressor and SGDClassifier have no such limit"
            )
        _inputs.require_model_size(Y.shape[1], X.shape[1])
        self.X, self.Y, self.weights, self.fit_intercept = X, Y, weights, fit_intercept
        # The centre need not be exact: the column of ones absorbs the rest of the mean.
        with np.errstate(all="ignore"):
            self.centre, self.target_centre = self._rough_mean(X), self._rough_mean(Y)
        self.rank = X.shape[1]
        self.factor: Array | None = None  # of the centred columns, once a solution has made it

    def _rough_mean(self, values: Array) -> Array:
        """Return the weighted mean of a systematic sample of the rows; 0 without an intercept."""
        if not self.fit_intercept:
            return np.zeros(values.shape[1])
        if not len(self.weights):
            sample = values[:: max(len(values) // 256, min(len(values) // 32, 16), 1)]
        else:
            running = np.cumsum(self.weights)
            sample = values[np.searchsorted(running, running[-1] * (np.arange(256) + 0.5) / 256)]
        return np.asarray(sample[0] + (sample - sample[0]).sum(0, np.float64) / len(sample))

    def _blocks(self, min_rows: int) -> Iterator[Array]:
        """Yield the weighted rows of [1, X - centre, Y - level], reusing one buffer."""
        d = self.X.shape[1]
        spans = _inputs.row_spans(self.X, 1 << 16, min_rows)
        order: Any = "F" if self.X.flags.f_contiguous or d < 16 else "C"
        buffer = np.empty((0, 0))
        for span in spans:
            if len(buffer) != span.stop - span.start:
                buffer = np.empty((span.stop - span.start, 1 + d + self.Y.shape[1]), order=order)
            buffer[:, 0] = self.fit_intercept
            np.subtract(self.X[span], self.centre, out=buffer[:, 1 : d + 1], order=order)
            np.subtract(self.Y[span], self.target_centre, out=buffer[:, d + 1 :])
            if len(self.weights):
                buffer *= np.sqrt(self.weights[span, None])
            yield buffer

    def solve(self, alpha: float) -> tuple[Array, Array]:
        """Return the coefficients, (targets, features), and the intercepts."""
        n, d = self.X.shape
        with np.errstate(all="ignore"):
            found = (
                self._solve_by_cholesky(alpha)
                if n > d
                else self._solve_dual(alpha)
                if d > n
                else None
            )
            coef, intercept = found or self._solve_by_qr(alpha)
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("the coefficients overflow float64; rescale X or y")
        return coef, intercept

    def lasso(self, strength: float, tol: float) -> tuple[Array, Array] | None:
        """Like `solve` for a penalty of 2 `strength` |w|_1.

        Return None if the rounding of the Gram matrix could cost a share `tol` of the objective.
        """
        with np.errstate(all="ignore"):
            normal = self._normal_equations(0.0)
        if normal is None or normal.error > _MAX_LASSO_ERROR * np.finfo(self.X.dtype).eps ** 0.5:
            return None
        d = self.X.shape[1]
        l1, start = np.append(-1, np.full(d, strength)), np.zeros(d + 1)
        theta = np.array([minimise_l1(normal.gram, l1, start, -b) for b in normal.cross.T])
        spread = (self.Y - self.target_centre) ** 2
        total = self.weights @ spread if len(self.weights) else spread.sum(axis=0)
        objective = total - np.vecdot(theta @ normal.gram, theta)  # at the optimum
        if (normal.error * total * (normal.error + tol) > tol * objective).any():
            return None
        return self._refine(normal.R, np.arange(d), theta.T, 0, 0)

    def positive(self, alpha: float, strength: float = 0.0) -> tuple[Array, Array]:
        """Like `solve` with no coefficient below zero, and with the penalty of `lasso` too."""
        d = self.X.shape[1]
        top, sizes = self._qr_factor(alpha)
        columns = np.vstack([top[1:, 1 : d + 1] / sizes, np.zeros(d)])
        self.rank = int(np.count_nonzero(singular_values(columns) > self._rank_tolerance()))
        coef = np.zeros((self.Y.shape[1], d))
        for row, target in zip(coef, top[1:, d + 1 :].T, strict=True):
            length = float(np.linalg.norm(target)) or 1.0
            right = np.append(target / length, 0)
            if strength:  # Lawson and Hanson's least-distance form takes in the linear penalty
                columns[-1] = right[:-1] @ columns[:-1] - strength / sizes / length
                right = np.append(0 * target, 1)
            found = nonnegative_least_squares(columns, right)
            row[:] = found / (1 - columns[-1] @ found) * length / sizes
        offset = (top[0, d + 1 :] - coef @ top[0, 1 : d + 1]) / top[0, 0]
        return coef, self.target_centre + offset - coef @ self.centre

    def _solve_by_cholesky(self, alpha: float) -> tuple[Array, Array] | None:
        normal = self._normal_equations(alpha)
        if normal is None:
            return None
        R, theta = normal.R, solve_triangle(normal.R, solve_triangle(normal.R, normal.cross, "T"))
        self.factor = R[1:, 1:]
        precision = float(np.finfo(self.X.dtype).eps)
        accurate = max(normal.condition, normal.error / precision) < _MAX_UNREFINED_CONDITION
        refine = not accurate or self.X.size * len(theta.T) < _FEW_ITEMS
        return self._refine(R, np.arange(len(R) - 1), theta, alpha, normal.error * refine)

    def _normal_equations(self, alpha: float) -> _NormalEquations | None:
        """Form and factor them, unless that would lose too many digits."""
        X, (n, d) = self.X, self.X.shape
        if X.size < _FEW_ITEMS or d > MAX_DIMENSION or len(self.weights) or self.Y.shape[1] >= 8:
            return self._factored(*self._gram(), EPS, alpha)
        single, max_error = X.dtype == np.float32, _MAX_GRAM_ERROR
        pilot_index: Any = None
        if single and n >= 80 * d:
            pilot_index = np.s_[:: n // (10 * d)]
        if alpha and not single and d >= _MIN_DOWNCAST_COLUMNS * self.Y.shape[1]:
            single, max_error, pilot_index = True, _MAX_DOWNCAST_ERROR, np.s_[:: n // d, : d // 8]
        if pilot_index:  # see from a part of the data whether float32 will do
            part = X[pilot_index]
            pilot = LeastSquares(part, np.zeros((len(part), 1)), self.weights, self.fit_intercept)
            error = _FLOAT32_EPS * (d / part.shape[1]) ** 2
            single = bool(pilot._factored(*pilot._gram(), error, alpha * len(part) / n, max_error))
        if single and (normal := self._factored(*self._gram_in_place(True), alpha, max_error)):
            return normal
        return self._factored(*self._gram_in_place(False), alpha)

    def _gram(self) -> tuple[Array, Array]:
        """Return A'A and A'Y for A = [1, X - centre], weighted."""
        d = self.X.shape[1]
        total = np.zeros((d + 1, d + 1 + self.Y.shape[1]))
        for block in self._blocks(1024):
            # One symmetric product is quicker, unless the targets outnumber the features.
            left = block.T if self.Y.shape[1] < d else block.T[: d + 1]
            total += product(left, block)[: d + 1]
        return total[:, : d + 1], total[:, d + 1 :]

    def _gram_in_place(self, single: bool) -> tuple[Array, Array, float]:
        """Like `_gram`, with no copy and perhaps in `single` precision; add their error."""
        X, (n, d) = self.X, self.X.shape
        try:
            found = scatter(X, workers=1, single=single)
        except ValueError:  # overflow or NaN, which QR will deal with
            return *self._gram(), EPS
        if self.fit_intercept:  # about the true mean the condition is least
            self.centre = found.centres[0] + found.offsets[0]
        offset = np.append(self.fit_intercept, found.centres[0] - self.centre + found.offsets[0])
        gram, cross = n * np.outer(offset, offset), np.zeros((d + 1, self.Y.shape[1]))
        gram[1:, 1:] += found.matrix
        dtype = X.dtype if single else np.dtype(np.float64)
        for span in _inputs.row_spans(X, 1 << (20 if dtype == X.dtype else 16)):
            Y = (self.Y[span] - self.target_centre).astype(dtype)
            cross[0] += Y.sum(axis=0, dtype=np.float64)
            cross[1:] += (Y.T @ X[span]).T
        cross[1:] -= np.outer(self.centre, cross[0])
        cross[0] *= self.fit_intercept
        squares = gram.diagonal()[1:]
        cancellation = np.sqrt(
            1 + n * self.centre**2 / np.where(squares > 0, squares, np.inf)
        ).max()
        cross[1:][squares == 0] = 0
        return gram, cross, float(max(np.finfo(dtype).eps * cancellation, _FLOAT32_EPS * single))

    def _factored(
        self,
        gram: Array,
        cross: Array,
        error: float,
        alpha: float,
        max_error: float = _MAX_GRAM_ERROR,
    ) -> _NormalEquations | None:
        """Factor a Gram matrix of relative `error`; None if a solution's could pass the limit."""
        if not (np.isfinite(gram).all() and np.isfinite(cross).all()):
            return None
        gram[0, 0] += not self.fit_intercept
        squares = gram.diagonal()[1:] + alpha
        rounding = (self._rank_tolerance() * self.centre) ** 2 * gram[0, 0]
        if (squares < np.maximum(rounding, 1e-280)).any():
            return None
        gram.flat[len(gram) + 1 :: len(gram) + 1] = squares
        # Columns that differ only by their rounding must be left to QR, which sees the rank.
        data_error = max((rounding / squares).max(), self._rank_tolerance() ** 2) * (not alpha)
        found = conditioned_cholesky(gram, 1 / max(error / max_error, 100 * data_error))
        return found and _NormalEquations(gram, cross, found[0], found[1] * error, found[1])

    def _rank_tolerance(self) -> float:
        """Return the share of a column's size below which a difference is only rounding."""
        return max(2 * float(np.finfo(self.X.dtype).eps), 16 * EPS * self.X.shape[1] ** 0.5)

    def _qr_factor(self, alpha: float) -> tuple[Array, Array]:
        """Return the top of R in the QR of [1, X - centre, Y - level], and the columns' sizes."""
        _inputs.features(self.X, any_order=True)
        d = self.X.shape[1]
        top = np.zeros((1 + d * bool(alpha), 1 + d + self.Y.shape[1]))
        top[0, 0] = not self.fit_intercept
        np.fill_diagonal(top[1:, 1:], alpha**0.5)
        for block in self._blocks(4 * d):
            top = updated_qr(top, block, d + 1)
        self.factor = top[1:, 1 : d + 1]
        # Rounding in the data is relative to a column's size before it is centred.
        sizes = np.hypot(np.hypot.reduce(top[:, 1 : d + 1]), top[0, 0] * self.centre)
        sizes[sizes == 0] = 1
        return top, sizes

    def _solve_by_qr(self, alpha: float) -> tuple[Array, Array]:
        """Solve by rank-revealing QR; for dependent columns, take the minimum-norm solution."""
        d, (top, sizes) = self.X.shape[1], self._qr_factor(alpha)
        columns = top[1:, 1 : d + 1]
        Q, R, order = pivoted_qr(columns / sizes)
        tolerance = 16 * EPS if alpha else self._rank_tolerance()
        self.rank = rank = int(np.count_nonzero(np.abs(R.diagonal()) > tolerance))
        kept = order[:rank]
        full = np.zeros((rank + 1, rank + 1))
        full[0], full[1:, 1:] = top[0, np.r_[0, kept + 1]], R[:rank, :rank] * sizes[kept]
        theta = solve_triangle(
            full, np.vstack([top[:1, d + 1 :], Q[:, :rank].T @ top[1:, d + 1 :]])
        )
        coef, intercept = self._refine(full, kept, theta, alpha, 1.0)
        if 0 < rank < d:
            minimum_norm = _minimum_norm(R[:rank], order, sizes, coef, tolerance)
            # Columns that are dependent only to within rounding may not stand in for each other.
            basic, short = (
                ((columns @ w.T - top[1:, d + 1 :]) ** 2).sum(axis=0) for w in (coef, minimum_norm)
            )
            spread = (self.Y - self.target_centre) ** 2
            total = self.weights @ spread if len(self.weights) else spread.sum(axis=0)
            residual = np.maximum(total - (top[:, d + 1 :] ** 2).sum(axis=0), 0) + basic
            worse = short - basic > _MAX_RESIDUAL_GROWTH * residual + tolerance * total
            minimum_norm[worse] = coef[worse]
            mean = self.centre + top[0, 1 : d + 1] / top[0, 0]
            return minimum_norm, intercept + (coef - minimum_norm) @ mean
        return coef, intercept

    def _refine(
        self, R: Array, kept: Array, theta: Array, alpha: float, contraction: float
    ) -> tuple[Array, Array]:
        """Return the model for `theta`: the centred intercept, then the `kept` coefficients.

        Each refinement multiplies the error by at most `contraction`; 0 asks for none.
        """
        d, precision = self.X.shape[1], float(np.finfo(self.X.dtype).eps)
        models = np.zeros((theta.shape[1], padded(d + 1)))
        models[:, kept] = theta[1:].T
        models[:, d] = self.target_centre + theta[0] - models[:, :d] @ self.centre
        entries, centre = np.concatenate([[d], kept]), self.centre[kept]
        for target, model in enumerate(models if contraction else ()):
            last = np.inf
            for _ in range(_MAX_REFINEMENTS):
                gradient = self._residual_correlations(model, target)[entries]
                gradient[0] *= self.fit_intercept
                if alpha:
                    gradient[1:] -= alpha * model[kept]
                whitened = solve_triangle(R, gradient, "T")
                size = np.abs(whitened).max()
                if not size < last / 2:
                    break
                # The error that this step will leave, as a share of it, with a safety factor.
                left = min(1e3 * contraction, 1, 100 * size / last or 1)
                step, last = solve_triangle(R, whitened), size
                step[0] -= step[1:] @ centre
                model[entries] = moved = model[entries] + step
                if (abs(step) * (left / 4 / precision) <= abs(moved)).all():
                    break
        return models[:, :d], models[:, d]

    def _residual_correlations(self, model: Array, target: int) -> Array:
        """Return [X - centre, 1]' S (y - X w - b), summed in double-double arithmetic."""
        centre, sums = np.zeros(len(model)), np.zeros(3 * len(model))
        centre[: len(self.centre)] = self.centre
        items = 1 << (22 if self.X.flags.c_contiguous else 15)
        for span in _inputs.row_spans(self.X, items, 16):
            X, y = np.ascontiguousarray(self.X[span]), np.ascontiguousarray(self.Y[span, target])
            double_double.correlations(X.dtype)(X, y, self.weights[span], model, centre, sums)
        return sums[2 * len(model) :]

    def _solve_dual(self, alpha: float) -> tuple[Array, Array] | None:
        """Solve a wide problem in the span of its rows; None if it needs QR."""
        n, d = self.X.shape
        (block,) = self._blocks(n)
        if not _inputs.is_finite(block):
            _checks.finite(self.X, "X")
        ones, X, Y = block[:, 0], block[:, 1 : d + 1], block[:, d + 1 :]
        dual = DualLeastSquares(X, Y, ones)
        if (coef := dual.solve(alpha, float(np.finfo(self.X.dtype).eps))) is None:
            if not alpha:
                return None
            Q, R = qr(dual.centred(X).T)
            within = LeastSquares(R.T, dual.centred(Y), _inputs.NO_WEIGHTS, False)
            coef = Q @ within.solve(alpha)[0].T
        elif not alpha:
            squares = eigenvalues(dual.kernel)
            self.rank, self.factor = n - self.fit_intercept, np.diag(np.maximum(squares, 0) ** 0.5)
        means = ones @ block / (ones @ ones or 1)
        return coef.T, self.target_centre + means[d + 1 :] - (self.centre + means[1 : d + 1]) @ coef


def _minimum_norm(R: Array, order: Array, sizes: Array, coef: Array, tolerance: float) -> Array:
    """Return the shortest coefficients that predict as `coef` does, which uses `R`'s first columns.

    The other columns are linear combinations of those. Their rounding is cleared, or a column in
    tiny units, with its huge coefficient, would seem to be part of them.
    """
    rank = len(R)
    combinations = solve_triangle(R[:, :rank], R[:, rank:])
    combinations[np.abs(combinations * R.diagonal()[:, None]) < tolerance] = 0
    constraints = np.empty((len(order), rank))
    constraints[order] = np.vstack([np.eye(rank), combinations.T]) * sizes[order, None]
    falling = np.argsort(-sizes)  # Householder QR keeps small rows' digits if they come last
    Q, T, pivots = pivoted_qr(constraints[falling])
    result = np.empty_like(coef)
    result[:, falling] = (Q @ solve_triangle(T, (coef * sizes)[:, order[pivots]].T, "T")).T
    return result
