"""Models of the objective's Hessian, from a sample of the rows: the preconditioners.

Rows are drawn by leverage and curvature, so that a rare feature, or the few rows near a class
boundary, are not missed.
"""

from collections.abc import Iterator

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.learning import order, passes
from fastinfer.learning._objective import Objective, Point
from fastinfer.learning._quadratic import DAMPING, damped_cholesky, minimise_l1

_BLOCK_ITEMS, _MOST_ITEMS = 1 << 16, 1 << 22
_LEAST_PIVOT, _LEAST_SINGULAR = 3e-6, 1e-10  # that a Gram matrix, and that QR, resolves
_MOST_SHARPENED = 256  # unknowns


class Draw:
    """About `size` rows that stand for all, or all of them if there are not many more."""

    def __init__(
        self, objective: Objective, point: Point, size: int, rng: np.random.Generator
    ) -> None:
        self.objective, self.point = objective, point
        importance = point.importance
        if 2 * size >= len(importance):
            picked = np.flatnonzero(importance >= importance.max() * 1e-18)
            mass = importance[picked]
        else:
            stratum, places = importance.sum() / size, np.empty(size, np.int64)
            order.stratified()(importance, (np.arange(size) + rng.random(size)) * stratum, places)
            picked, counts = np.unique(places, return_counts=True)
            mass = counts * stratum
        self.rows, self._mass = objective.samples.rows[picked], mass / len(importance)

    def blocks(self, least: int) -> Iterator[tuple[Array, Array]]:
        """Yield centred rows z, padded, and roots r: the Hessian is the sum of (r z)(r z)'."""
        X, frame = self.objective.samples.X, self.objective.frame
        width = frame.shape[1]
        for span in _parallel.spans(len(self.rows), max(_BLOCK_ITEMS // width, least, 1)):
            rows = self.rows[span]
            Z, leverages = np.zeros((len(rows), width)), np.empty(len(rows))
            passes.gather(X.dtype)(X, rows, frame.ravel(), Z, leverages)
            yield Z, np.sqrt(self._mass[span] / leverages)[:, None]

    def largest_change(self, step: Array) -> float:
        """Return the most that `step` changes any score of these rows."""
        return max(float(np.abs(Z[:, : step.shape[1]] @ step.T).max()) for Z, _ in self.blocks(1))


def _ridge(objective: Objective, point: Point) -> Array:
    """Return what each column's diagonal entry has beside the rows' share."""
    size = point.theta.shape[1]
    ridge = np.append(np.full(size - 1, objective.penalty.l2), 0)
    if objective.loss != "squared_error":  # far from every boundary the curvature underflows
        leverage = objective.frame[1, :size]
        ridge += 1e-20 * point.value / np.where(leverage > 0, leverage, np.inf)
    return ridge


def _positive(diagonal: Array) -> Array:
    return np.where(diagonal > 1e-300, diagonal, 1)


class Diagonal:
    """The diagonal alone, as if every row had the mean curvature: it needs no pass.

    For `wide` data all columns get one entry, which keeps the steps in the span of the rows.
    """

    def __init__(self, objective: Objective, point: Point, wide: bool) -> None:
        d = point.theta.shape[1] - 1
        leverage = objective.frame[1, :d]
        squares = np.append(1 / np.where(leverage > 0, leverage * d, np.inf), 1)
        if wide:
            squares[:d] = squares[:d].sum() / len(point.importance)
        curvature = point.importance.mean() / (1 + np.count_nonzero(leverage) / d)
        self._diagonal = _positive(curvature * squares + _ridge(objective, point))

    def solve(self, gradient: Array) -> Array:
        """Return the model's inverse times `gradient`."""
        return np.asarray(gradient / self._diagonal)


class Dense:
    """The Hessian over the `chosen` entries of theta, scaled to a unit diagonal.

    If `chosen` has one row, a single matrix serves each output in turn; otherwise the matrix
    couples all the outputs of a softmax.
    """

    def __init__(self, draw: Draw, chosen: Array) -> None:
        theta = draw.point.theta
        outputs, size = theta.shape
        classes, columns = np.nonzero(chosen)
        coupled = len(chosen) > 1
        offsets = classes[None] if coupled else np.arange(outputs)[:, None]
        self._entries, self._penalised = offsets * size + columns, columns < size - 1
        hessian = np.zeros((len(columns), len(columns)))
        for Z, roots in draw.blocks(min(len(columns), 512, _MOST_ITEMS // size)):
            if coupled:
                hessian += _softmax_hessian(Z, roots, Z[:, :size] @ theta.T, classes, columns)
            else:
                Z = Z if len(columns) == size else Z.take(columns, axis=1)
                Z *= roots
                Z = Z[:, : len(columns)]
                hessian += Z.T @ Z
        self._scale = np.sqrt(
            _positive(hessian.diagonal() + _ridge(draw.objective, draw.point)[columns])
        )
        hessian /= self._scale
        hessian /= self._scale[:, None]
        if not draw.objective.fit_intercept:
            hessian[~self._penalised] = hessian[:, ~self._penalised] = 0
        self._hessian, self._factor = hessian, damped_cholesky(hessian)
        # Whether rounding hides a direction, beside the one that a softmax's intercepts share.
        hidden = np.count_nonzero(self._factor.diagonal() < _LEAST_PIVOT)
        self.blurred = hidden > (coupled and draw.objective.fit_intercept)
        if self.blurred and len(columns) <= _MOST_SHARPENED and not draw.objective.penalty.l1:
            self._factor = self._sharp_factor(draw, coupled)

    def _sharp_factor(self, draw: Draw, coupled: bool) -> Array:
        """Factor the rows themselves, which resolves directions that their squares lose."""
        theta, unknowns = draw.point.theta, len(self._scale)
        outputs, size = theta.shape
        ridge = np.resize(_ridge(draw.objective, draw.point), unknowns)
        R = np.diag(np.sqrt(ridge) / self._scale)
        for Z, roots in draw.blocks(1):
            Z = Z[:, :size]
            parts = iter([Z * roots])
            if coupled:  # diag(p) - p p' is the sum of p_c (e_c - p)(e_c - p)'
                p, _, roots = _softmax_terms(Z @ theta.T, roots)
                mixes = ((np.eye(outputs)[c] - p) * np.sqrt(p[:, c, None]) for c in range(outputs))
                parts = ((mix * roots)[:, :, None] * Z[:, None] for mix in mixes)
            for part in parts:
                rows = part.reshape(len(Z), -1) / self._scale
                rows[:, ~self._penalised] *= draw.objective.fit_intercept
                R = np.asarray(np.linalg.qr(np.vstack([R, rows]), mode="r"))
        _, values, axes = np.linalg.svd(R)
        values[values < _LEAST_SINGULAR] = DAMPING**0.5
        return np.asarray(np.linalg.qr(axes * values[:, None], mode="r"))

    def solve(self, gradient: Array) -> Array:
        from scipy.linalg import lapack

        scaled = gradient.take(self._entries) / self._scale
        solved = lapack.dpotrs(self._factor, scaled.T)[0].T / self._scale
        return np.asarray(solved.reshape(gradient.shape))

    def proximal(self, point: Point, strength: float) -> Array:
        """Return the theta that minimises the model plus an L1 penalty, with exact zeros."""
        theta, scale = point.theta.copy(), self._scale
        pulls = strength * self._penalised / scale
        for entries in self._entries:
            start, slope = theta.take(entries) * scale, point.gradient.take(entries) / scale
            theta.put(entries, minimise_l1(self._hessian, pulls, start, slope) / scale)
        return theta


def _softmax_terms(scores: Array, roots: Array) -> tuple[Array, Array, Array]:
    """Return p, p (1 - p), and `roots` without the mean curvature that the exact one replaces."""
    count = scores.shape[1]
    p = np.exp(scores - scores.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    spread = p * (p @ (1 - np.eye(count)))  # without cancelling
    return p, spread, roots / np.sqrt(spread.sum(axis=1, keepdims=True) / (count - 1) + 1e-300)


def _softmax_hessian(
    Z: Array, roots: Array, scores: Array, classes: Array, columns: Array
) -> Array:
    """Sum (diag(p) - p p') kron z z' over the rows, at the listed entries."""
    count, (p, spread, roots) = scores.shape[1], _softmax_terms(scores, roots)
    Z = Z.take(columns, axis=1) * roots
    outer = Z * p.take(classes, axis=1)
    hessian = -(outer.T @ outer)
    edges = np.searchsorted(classes, np.arange(count + 1))
    for c in range(count):
        own = slice(edges[c], edges[c + 1])
        rows = Z[:, own] * np.sqrt(spread[:, c, None])
        hessian[own, own] = rows.T @ rows
    return np.asarray(hessian)
