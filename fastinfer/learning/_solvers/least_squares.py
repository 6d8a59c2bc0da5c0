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
from fastinfer._numerics.linalg import eigenvalues, pivoted_qr, product, qr, updated_qr
from fastinfer._numerics.scatter import scatter
from fastinfer.learning import _inputs
from fastinfer.learning._solvers.active_set import minimise_l1
from fastinfer.learning._solvers.cholesky import Cholesky, solve_triangle

MAX_RANK = 20_000
# The relative error of the normal equations' solution is about condition x epsilon. Refinement
# multiplies the error by that, so it is limited: for a Gram matrix in the data's precision, ...
_MAX_GRAM_ERROR = 1e-4
_MAX_CORNERS_ERROR = 0.1  # ... and, times sqrt(epsilon), where no refinement follows.
# Condition numbers of X X' up to which one refinement reaches full precision.
_MAX_DUAL_CONDITION, _MAX_DUAL_RIDGE_CONDITION = 1e5, 1e9
_MAX_UNREFINED_LOSS = 50  # a factor on the rounding error: under two digits
_MAX_RESIDUAL_GROWTH = 1e-3  # the share that the minimum-norm solution may add to the residual
_FEW_ITEMS = 50_000  # up to which a copy and a needless refinement cost next to nothing
_MAX_REFINEMENTS = 12

Model = tuple[Array, Array]  # the coefficients, (targets, features), and the intercepts


class _Normal(NamedTuple):
    """The normal equations of [1, X - centre]."""

    gram: Array
    cross: Array
    cholesky: Cholesky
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
        self.factor: Any = None  # of the centred columns, once a solution has made it

    def _rough_mean(self, values: Array) -> Array:
        """Return the weighted mean of a systematic sample of the rows; 0 without an intercept."""
        if not self.fit_intercept:
            return np.zeros(values.shape[1])
        sample = values[:: max(len(values) // 256, min(len(values) // 32, 16), 1)]
        if len(self.weights):
            running = np.cumsum(self.weights)
            sample = values[np.searchsorted(running, running[-1] * (np.arange(256) + 0.5) / 256)]
        return np.asarray(sample[0] + (sample - sample[0]).sum(0, np.float64) / len(sample))

    def _blocks(self, min_rows: int) -> Iterator[Array]:
        """Yield the weighted rows of [1, X - centre, Y - level]."""
        d = self.X.shape[1]
        order: Any = "F" if self.X.flags.f_contiguous or d < 16 else "C"
        for span in _inputs.row_spans(self.X, 1 << 16, min_rows):
            block = np.empty((span.stop - span.start, 1 + d + self.Y.shape[1]), order=order)
            block[:, 0], block[:, d + 1 :] = self.fit_intercept, self.Y[span] - self.target_centre
            np.subtract(self.X[span], self.centre, out=block[:, 1 : d + 1], order=order)
            if len(self.weights):
                block *= np.sqrt(self.weights[span, None])
            yield block

    def _target_squares(self) -> Array:
        spread = (self.Y - self.target_centre) ** 2
        return np.asarray(self.weights @ spread if len(self.weights) else spread.sum(axis=0))

    @np.errstate(all="ignore")
    def solve(self, alpha: float) -> Model:
        """Return the minimum for a ridge penalty of `alpha`."""
        n, d = self.X.shape
        found = n != d and (self._solve_by_cholesky if n > d else self._solve_dual)(alpha)
        coef, intercept = found or self._solve_by_qr(alpha)
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("the coefficients overflow float64; rescale X or y")
        return coef, intercept

    @np.errstate(all="ignore")
    def with_corners(self, l1: float, alpha: float, positive: bool, tol: float) -> Model | None:
        """Like `solve`, with a further penalty of 2 `l1` |w|_1, and w >= 0 if `positive`.

        Return None if the rounding of the Gram matrix could cost a share `tol` of the objective.
        """
        normal, d = self._normal_equations(alpha), self.X.shape[1]
        if not normal or normal.error > _MAX_CORNERS_ERROR * np.finfo(self.X.dtype).eps ** 0.5:
            return None
        given = normal.gram, np.append(-1, np.full(d, l1)), np.zeros(d + 1)
        theta = np.array([minimise_l1(*given, -b, positive) for b in normal.cross.T])
        total = self._target_squares()
        objective = total - np.vecdot(theta @ normal.gram, theta)  # at the optimum
        if (normal.error * total * (normal.error + tol) > tol * objective).any():
            return None
        return self._refine(normal.cholesky.R, np.arange(d), theta.T, 0, 0)

    def _solve_by_cholesky(self, alpha: float) -> Model | None:
        if not (normal := self._normal_equations(alpha)):
            return None
        R, theta = normal.cholesky.R, normal.cholesky.solve(normal.cross)
        loss = max(normal.condition, normal.error / float(np.finfo(self.X.dtype).eps))
        refine = loss >= _MAX_UNREFINED_LOSS or self.X.size * len(theta.T) < _FEW_ITEMS
        return self._refine(R, np.arange(len(R) - 1), theta, alpha, normal.error * refine)

    def _normal_equations(self, alpha: float) -> _Normal | None:
        """Form and factor them, unless that would lose too many digits."""
        X, d = self.X, self.X.shape[1]
        if X.size < _FEW_ITEMS or d > MAX_DIMENSION or len(self.weights) or self.Y.shape[1] >= 8:
            return self._factored(*self._gram(), EPS, alpha)
        normal = X.dtype == np.float32 and self._factored(*self._gram_in_place(True), alpha)
        return normal or self._factored(*self._gram_in_place(False), alpha)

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
        # The centre cancels in `cross`, which costs digits in proportion to its size.
        offsets = n * self.centre**2 / np.where(squares > 0, squares, np.inf)
        cross[1:][squares == 0] = 0
        return gram, cross, float(np.finfo(dtype).eps * np.sqrt(1 + offsets.max()))

    def _factored(self, gram: Array, cross: Array, error: float, alpha: float) -> _Normal | None:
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
        condition = (cholesky := Cholesky(gram, 0)).condition()
        if not condition * max(error / _MAX_GRAM_ERROR, 100 * data_error) < 1:
            return None
        self.factor = cholesky.R[1:, 1:]
        return _Normal(gram, cross, cholesky, condition * error, condition)

    def _rank_tolerance(self) -> float:
        """Return the share of a column's size below which a difference is only rounding."""
        return max(2 * float(np.finfo(self.X.dtype).eps), 16 * EPS * self.X.shape[1] ** 0.5)

    def _solve_by_qr(self, alpha: float) -> Model:
        """Solve by rank-revealing QR; for dependent columns, take the minimum-norm solution."""
        _inputs.features(self.X, any_order=True)
        d = self.X.shape[1]
        top = np.zeros((1 + d * bool(alpha), 1 + d + self.Y.shape[1]))  # of R, for all of a block
        top[0, 0] = not self.fit_intercept
        np.fill_diagonal(top[1:, 1:], alpha**0.5)
        for block in self._blocks(4 * d):
            top = updated_qr(top, block, d + 1)
        # Rounding in the data is relative to a column's size before it is centred.
        sizes = np.hypot(np.hypot.reduce(top[:, 1 : d + 1]), top[0, 0] * self.centre)
        sizes[sizes == 0] = 1
        self.factor = columns = top[1:, 1 : d + 1]
        Q, R, order = pivoted_qr(columns / sizes)
        tolerance = 16 * EPS if alpha else self._rank_tolerance()
        self.rank = rank = int(np.count_nonzero(np.abs(R.diagonal()) > tolerance))
        kept = order[:rank]
        full = np.zeros((rank + 1, rank + 1))
        full[0], full[1:, 1:] = top[0, np.r_[0, kept + 1]], R[:rank, :rank] * sizes[kept]
        targets = top[:, d + 1 :]
        theta = solve_triangle(full, np.vstack([targets[:1], Q[:, :rank].T @ targets[1:]]))
        coef, intercept = self._refine(full, kept, theta, alpha, 1.0)
        if 0 < rank < d:
            shortest = _minimum_norm(R[:rank], order, sizes, coef, tolerance)
            # Columns that are dependent only to within rounding may not stand in for each other.
            basic, short = (((w @ columns.T - targets[1:].T) ** 2).sum(1) for w in (coef, shortest))
            total = self._target_squares()
            residual = np.maximum(total - (targets**2).sum(axis=0), 0) + basic
            worse = short - basic > _MAX_RESIDUAL_GROWTH * residual + tolerance * total
            shortest[worse] = coef[worse]
            mean = self.centre + top[0, 1 : d + 1] / top[0, 0]
            return shortest, intercept + (coef - shortest) @ mean
        return coef, intercept

    def _refine(self, R: Array, kept: Any, theta: Array, alpha: float, contraction: float) -> Model:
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
        for span in _inputs.row_spans(self.X, 1 << 16, 16):
            X, y = np.ascontiguousarray(self.X[span]), np.ascontiguousarray(self.Y[span, target])
            double_double.correlations(X.dtype)(X, y, self.weights[span], model, centre, sums)
        return sums[2 * len(model) :]

    def _solve_dual(self, alpha: float) -> Model | None:
        """Solve a wide problem as w = X'a, with (X X' + alpha I) a = y; None if it needs QR."""
        n, d = self.X.shape
        (block,) = self._blocks(n)
        ones, X = block[:, 0], block[:, 1 : d + 1]
        unit = ones / (np.linalg.norm(ones) or 1)

        def centred(values: Array) -> Array:
            return np.asarray(values - np.outer(unit, unit @ values))

        Y, kernel = centred(block[:, d + 1 :]), centred(centred(product(X, X.T)).T)
        # Centring makes u, the unit column of ones, a null vector. Adding u u' changes no solution.
        regularised = kernel + np.outer(unit, unit * (kernel.trace() / n)) + alpha * np.eye(n)
        limit = _MAX_DUAL_RIDGE_CONDITION if alpha else _MAX_DUAL_CONDITION
        in_range = np.isfinite(regularised).all() and regularised.diagonal().min() > 1e-280
        if in_range and (cholesky := Cholesky(regularised, 0)).condition() < limit:
            coef = X.T @ (dual := centred(cholesky.solve(Y)))
            coef += X.T @ centred(cholesky.solve(Y - centred(X @ coef) - alpha * dual))
            if not alpha:
                singular_values = np.maximum(eigenvalues(kernel), 0) ** 0.5
                self.rank, self.factor = n - self.fit_intercept, np.diag(singular_values)
        elif alpha:
            _checks.finite(self.X, "X")
            Q, R = qr(centred(X).T)
            coef = Q @ LeastSquares(R.T, Y, _inputs.NO_WEIGHTS, False).solve(alpha)[0].T
        else:
            return None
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
