"""Models of the objective's Hessian, from a sample of the rows: the preconditioners.

Rows are drawn by leverage and curvature, so that a rare feature, or the few rows near a class
boundary, are not missed.
"""

import functools
from collections.abc import Iterator

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.learning.solvers import passes
from fastinfer._numerics.covariance import EPS
from fastinfer._numerics.linalg import pivoted_qr, updated_qr
from fastinfer.learning._solvers.objective import Iterate, Objective
from fastinfer.learning._solvers.quadratic import (
    DAMPING,
    damped_cholesky,
    minimise_l1,
    solve_triangle,
)

_BLOCK_ITEMS, _MOST_ITEMS = 1 << 16, 1 << 22
_ALL = np.empty(0, np.intp)
_LEAST_EIGENVALUE = 2e-11  # that a Gram matrix with a unit diagonal resolves
_LEAST_CURVATURE = 1e-20  # times the objective
_WILD = 1e9  # root objectives: a longer step than a damped Hessian allows
_FAINT = 1e-7  # of a column's size: a direction that is next to rounding


class HessianSample:
    """About `size` rows that stand for all, or all of them if there are not many more."""

    def __init__(
        self, objective: Objective, point: Iterate, size: int, rng: np.random.Generator
    ) -> None:
        self.objective, self.point = objective, point
        importance = point.importance
        if 2 * size >= len(importance):
            picked = np.flatnonzero(importance >= importance.max() * 1e-18)
            mass = importance[picked]
        else:
            stratum, places = importance.sum() / size, np.empty(size, np.int64)
            passes.stratified()(importance, (np.arange(size) + rng.random(size)) * stratum, places)
            picked, counts = np.unique(places, return_counts=True)
            mass = counts * stratum
        self.rows, self._mass = objective.samples.rows[picked], mass / len(importance)

    def blocks(self, least: int, columns: Array = _ALL) -> Iterator[tuple[Array, Array]]:
        """Yield centred rows z and roots r: the Hessian is the sum of (r z)(r z)'."""
        X, frame = self.objective.samples.X, self.objective.frame
        width, size = len(columns) or frame.shape[1], len(columns) or X.shape[1] + 1
        for span in _parallel.spans(len(self.rows), max(_BLOCK_ITEMS // width, least, 1)):
            rows = self.rows[span]
            Z, leverages = np.empty((len(rows), width)), np.empty(len(rows))
            passes.gather(X.dtype)(X, rows, columns, frame.ravel(), Z, leverages)
            if not self.objective.fit_intercept:
                Z[:, size - 1] = 0
            yield Z[:, :size], np.sqrt(self._mass[span] / leverages)[:, None]

    def largest_change(self, step: Array) -> float:
        """Return the most that `step` changes any score of these rows."""
        return max(float(np.abs(Z @ step.T).max()) for Z, _ in self.blocks(1))


def _ridge(objective: Objective, point: Iterate) -> Array:
    """Return what each column's diagonal entry has beside the rows' share."""
    size = point.theta.shape[1]
    # Far from every boundary a classifier's curvature underflows.
    least = _LEAST_CURVATURE * point.value * (objective.loss != "squared_error")
    ridge = np.full(size, least)
    ridge[:-1] = objective.penalty.l2 + least * (size - 1) * objective.squares
    return ridge


def _positive(diagonal: Array) -> Array:
    return np.where(diagonal > 1e-300, diagonal, 1)


class DiagonalHessian:
    """The diagonal alone, as if every row had the mean curvature: it needs no pass.

    For `wide` data all columns get one entry, which keeps the steps in the span of the rows.
    """

    is_near_singular = False

    def __init__(self, objective: Objective, point: Iterate, wide: bool) -> None:
        d = point.theta.shape[1] - 1
        leverage, squares = objective.frame[1, :d], np.append(objective.squares, 1)
        if wide:
            squares[:d] = squares[:d].sum() / len(point.importance)
        curvature = point.importance.mean() / (1 + np.count_nonzero(leverage) / d)
        self._diagonal = _positive(curvature * squares + _ridge(objective, point))

    def solve(self, gradient: Array) -> Array:
        """Return the model's inverse times `gradient`."""
        return np.asarray(gradient / self._diagonal)


class OrthonormalBasis:
    """A basis in which the columns are orthonormal, from a QR of some rows.

    It resolves directions that the rows' squares lose, as those of high powers are.
    """

    def __init__(self, objective: Objective, theta: Array, size: int, rng: np.random.Generator):
        from scipy.linalg import lapack

        origin = objective.but(width=1.0)(0 * theta)  # where all rows have one curvature
        self._mass, count = origin.importance.sum(), theta.shape[1]
        self._labelled = objective.loss != "squared_error"
        ridge = np.append(np.full(count - 1, objective.penalty.l2**0.5), 0)
        R, total = np.diag(ridge), 0.0
        for Z, roots in HessianSample(objective, origin, size, rng).blocks(4 * count):
            R, total = updated_qr(R, Z * roots), total + np.vdot(roots, roots)
        # Rounding in the data is relative to a column's size before it is centred.
        self._sizes = np.hypot(np.hypot.reduce(R), total**0.5 * np.append(objective.centre, 0))
        self._sizes[self._sizes < 1e-150] = 1
        R, order = pivoted_qr(R / self._sizes, "r")
        pivots, noise = np.abs(R.diagonal()), 16 * EPS * count**0.5
        rank = np.count_nonzero(pivots > noise)
        self._faintest, self._empty = pivots[:rank].min(initial=1), np.arange(count) >= rank
        faint = np.flatnonzero(pivots[:rank] < _FAINT)
        # A column that truly depends on others stops short; high powers fade into their rounding.
        self.fades = bool((np.abs(R[faint, rank:]) > noise).any())
        R[rank:, rank:] = DAMPING**0.5 * np.eye(count - rank)
        self.matrix = lapack.dtrtri(R)[0][np.argsort(order)] / self._sizes[:, None]
        # The shortest coefficients that could move the scores by 1 along a faint direction.
        self.shortest_faint = 1 / (_FAINT * self._sizes[:-1].max()) if len(faint) else np.inf
        penalised = self.matrix * ridge[:, None]
        self._penalty = penalised.T @ penalised

    def ridge(self, point: Iterate) -> Array:
        """Return what the Hessian has in this basis beside the rows' share."""
        curvature = point.importance.sum() / self._mass
        least = _LEAST_CURVATURE * point.value * self._labelled
        return np.asarray(self._penalty + np.diag(self._empty * curvature + least))

    def rounding(self, point: Iterate) -> float:
        """Return how much of the objective, and of its estimated gap, is owed to rounding."""
        terms = EPS / 2 * self._sizes * point.theta
        scores = float(np.vdot(terms, terms)) * point.importance.sum() / self._mass
        jitter = (scores * point.value / len(point.importance)) ** 0.5
        return float(scores + jitter + point.value * (EPS / 2 / self._faintest) ** 2)


class DenseHessian:
    """The Hessian over the `chosen` entries of theta, scaled to a unit diagonal.

    If `chosen` has one row, a single matrix serves each output in turn; otherwise the matrix
    couples all the outputs of a softmax. With `axes`, all entries must be chosen.
    """

    def __init__(
        self, sample: HessianSample, chosen: Array, axes: OrthonormalBasis | None = None
    ) -> None:
        objective, theta = sample.objective, sample.point.theta
        outputs, size = theta.shape
        classes, columns = np.nonzero(chosen)
        coupled, unknowns = len(chosen) > 1, len(columns)
        offsets = classes[None] if coupled else np.arange(outputs)[:, None]
        self._entries, self._penalised = offsets * size + columns, columns < size - 1
        self._axes = axes
        if axes is None:
            hessian = np.diag(_ridge(objective, sample.point)[columns])
        else:  # a softmax's weights are kept adding up to zero over the classes
            shares = np.eye(outputs) - 1 / outputs if coupled else 1
            hessian = np.kron(shares, axes.ridge(sample.point))
        kept = _ALL if coupled or unknowns == size else np.ascontiguousarray(columns)
        for Z, roots in sample.blocks(
            min(unknowns, 1024, _MOST_ITEMS // (len(kept) or size)), kept
        ):
            turned = Z if axes is None else Z @ axes.matrix
            if coupled:
                hessian += _softmax_hessian(turned, roots, Z @ theta.T, classes, columns)
            else:
                turned = turned * roots
                hessian += turned.T @ turned
        if coupled:
            _anchor(hessian, np.flatnonzero(~self._penalised | bool(axes)).reshape(outputs, -1))
        self._scale = np.sqrt(_positive(hessian.diagonal()))
        hessian *= 1 / self._scale
        hessian *= 1 / self._scale[:, None]
        hessian.flat[:: unknowns + 1] = 1 + DAMPING
        self._hessian = hessian

    @functools.cached_property
    def _factor(self) -> Array:
        return damped_cholesky(self._hessian)

    @functools.cached_property
    def is_near_singular(self) -> bool:
        """Whether rounding hides a direction. The pivots alone would miss that for high powers."""
        from scipy.linalg import lapack

        return bool(lapack.dpocon(self._factor, 1.0)[0] < _LEAST_EIGENVALUE)

    def solve(self, gradient: Array) -> Array:
        from scipy.linalg import lapack

        if self._axes:
            gradient = gradient @ self._axes.matrix
        scaled = gradient.take(self._entries) / self._scale
        solved = (lapack.dpotrs(self._factor, scaled.T)[0].T / self._scale).reshape(gradient.shape)
        return np.asarray(solved @ self._axes.matrix.T if self._axes else solved)

    def duality_gap(self, point: Iterate, strength: float) -> float:
        """Return the most that the model plus an L1 penalty can fall. It must have `axes`.

        Any plane below the penalty gives a bound, and bounded least squares finds the best one
        without squaring the condition, as `proximal` must.
        """
        from scipy import optimize

        assert self._axes
        turn = np.kron(np.eye(len(point.theta)), self._axes.matrix.T)
        count, unit = len(self._scale), point.value**0.5
        blocks = turn.reshape(-1, count, len(turn)) / self._scale[:, None]
        root = np.vstack([solve_triangle(self._factor, block, "T") for block in blocks])
        penalised = np.resize(self._penalised, len(turn))
        coef, slope = point.theta.ravel() * penalised, root @ point.gradient.ravel()
        l1_weights, target = strength * root[:, penalised], np.linalg.solve(root.T, coef) - slope
        signs = optimize.lsq_linear(l1_weights / unit, target / unit, (-1, 1), "bvls").x
        slack = strength * (np.abs(coef).sum() - signs @ coef[penalised])
        return float(slack + ((slope + l1_weights @ signs) ** 2).sum() / 2)

    def proximal(self, point: Iterate, strength: float) -> Array:
        """Return the theta that minimises the model plus an L1 penalty, with exact zeros."""
        theta, scale = point.theta.copy(), self._scale
        l1_weights = strength * self._penalised / scale
        for entries in self._entries:
            start, slope = theta.take(entries) * scale, point.gradient.take(entries) / scale
            best = minimise_l1(self._hessian, l1_weights, start, slope)
            if not np.abs(best - start).max() < _WILD * point.value**0.5:
                damped_cholesky(self._hessian)  # rounding had left a negative curvature
                best = minimise_l1(self._hessian, l1_weights, start, slope)
            theta.put(entries, best / scale)
        return theta


def _anchor(hessian: Array, entries: Array) -> None:
    """Hold the most curved class's row of `entries` still, which leaves no direction empty.

    Only differences between the classes matter, and those of the step stay as they were.
    """
    own = entries[hessian.diagonal()[entries].sum(axis=1).argmax()]
    hessian[own[:, None], own] *= 2


def _softmax_hessian(
    Z: Array, roots: Array, scores: Array, classes: Array, columns: Array
) -> Array:
    """Sum (diag(p) - p p') kron z z' over the rows, at the listed entries."""
    count = scores.shape[1]
    p = np.exp(scores - scores.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    spread = p * (p @ (1 - np.eye(count)))  # p (1 - p), without cancelling
    # The roots hold the mean curvature, which the exact one replaces.
    roots = roots / np.sqrt(spread.sum(axis=1, keepdims=True) / (count - 1) + 1e-300)
    Z = Z.take(columns, axis=1) * roots
    outer = Z * p.take(classes, axis=1)
    hessian = -(outer.T @ outer)
    edges = np.searchsorted(classes, np.arange(count + 1))
    for c in range(count):
        own = slice(edges[c], edges[c + 1])
        rows = Z[:, own] * np.sqrt(spread[:, c, None])
        hessian[own, own] = rows.T @ rows
    return np.asarray(hessian)
