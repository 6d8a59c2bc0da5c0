"""A quadratic model of the objective, from a sample of the rows: the preconditioner."""

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.learning import l1
from fastinfer.learning._objective import Objective, Point

MAX_DENSE = 2500  # unknowns in a Hessian that is kept whole
_BLOCK_ITEMS = 1 << 16
_DAMPING = 1e-14
_SLICE_PRODUCTS = 1 << 26
_SWEEPS = 50
_MAX_CHANGES = 20  # for each unknown; only rounding could make the active set cycle


def _draw(importance: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Pick about `size` rows, in proportion to `importance`; return what each stands for."""
    if 2 * size >= len(importance):
        picked = np.flatnonzero(importance > importance.max() * 1e-18)
        return picked, importance[picked]
    running = np.cumsum(importance)
    stratum = running[-1] / size
    points = (np.arange(size) + rng.random(size)) * stratum
    picked, counts = np.unique(np.searchsorted(running[:-1], points), return_counts=True)
    return picked, counts * stratum


class Curvature:
    """The Hessian over some `columns` of theta (the intercept's last), scaled to a unit diagonal.

    Its `form` is "coupled" (all the outputs of a softmax), "shared" (one matrix for each output
    in turn) or "diagonal". Rows are drawn by leverage and curvature, so that a rare feature, or
    the few rows near a class boundary, are not missed.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        columns: Array,
        form: str,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        self.columns, self.form = columns, form
        self.copies = len(point.theta) if form == "coupled" else 1
        hessian = self._sum_rows(objective, point, *_draw(point.importance, size, rng))
        ridge = np.full(len(columns), objective.penalty.l2)
        ridge[-1] = 0
        if objective.loss != "squared_error":  # far from every boundary the curvature underflows
            leverage = objective.frame[1, columns]
            ridge += 1e-12 * point.value / np.where(leverage > 0, leverage, np.inf)
        diagonal = np.tile(ridge, self.copies) + (
            hessian if form == "diagonal" else hessian.diagonal()
        )
        self.scale = np.sqrt(np.where(diagonal > 1e-300, diagonal, 1))
        self.singular = False
        if form == "diagonal":
            return
        self.hessian = hessian / self.scale / self.scale[:, None]
        if not objective.fit_intercept:
            pinned = slice(len(columns) - 1, None, len(columns))
            self.hessian[pinned] = self.hessian[:, pinned] = 0
        self.factor = _damped_cholesky(self.hessian)
        self.singular = bool(self.factor.diagonal().min() < 1e-5)

    def _sum_rows(self, objective: Objective, point: Point, picked: Array, mass: Array) -> Array:
        X, _, _, rows = objective.samples
        d, unknowns = X.shape[1], self.copies * len(self.columns)
        total = np.zeros(unknowns if self.form == "diagonal" else (unknowns, unknowns))
        for span in _parallel.spans(
            len(picked), max(_BLOCK_ITEMS // d, min(unknowns, 512, 2**23 // d + 1))
        ):
            Z = np.ones((span.stop - span.start, d + 1))
            np.subtract(X.take(rows[picked[span]], axis=0), objective.centre, out=Z[:, :d])
            squares = Z * Z
            share = mass[span] / (squares @ objective.frame[1, : d + 1]) / len(rows)
            if self.form == "diagonal":
                total += share @ squares
                continue
            scores = Z @ point.theta.T if self.form == "coupled" else None
            Z = Z if len(self.columns) > d else Z[:, self.columns]
            Z *= np.sqrt(share)[:, None]
            total += Z.T @ Z if scores is None else _softmax_hessian(Z, scores)
        return total

    def _scaled(self, values: Array, power: int) -> Array:
        """Return a row of the chosen columns for each copy of the matrix."""
        return np.asarray(values[:, self.columns].reshape(-1, len(self.scale)) * self.scale**power)

    def solve(self, gradient: Array) -> Array:
        """Return the Hessian's inverse times `gradient`."""
        from scipy.linalg import lapack

        result = self._scaled(gradient, -1)
        if self.form != "diagonal":
            result = lapack.dpotrs(self.factor, result.T)[0].T
        return (result / self.scale).reshape(gradient.shape)

    def proximal(self, point: Point, strength: float) -> Array:
        """Return the theta that minimises the model plus an L1 penalty, with exact zeros."""
        pulls = (
            np.tile(np.append(np.full(len(self.columns) - 1, strength), 0), self.copies)
            / self.scale
        )
        pairs = zip(self._scaled(point.theta, 1), self._scaled(point.gradient, -1), strict=True)
        best = np.array([_minimise_l1(self.hessian, pulls, x, slope) for x, slope in pairs])
        theta = point.theta.copy()
        theta[:, self.columns] = (best / self.scale).reshape(len(theta), -1)
        return theta


def _softmax_hessian(Z: Array, scores: Array) -> Array:
    """Sum (diag(p) - p p') kron z z' over rows `Z` that carry the root of their mean curvature."""
    (rows, size), classes = Z.shape, scores.shape[1]
    p = np.exp(scores - scores.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    spread = p * (p @ (1 - np.eye(classes)))  # p (1 - p), without cancelling
    Z = Z / np.sqrt(spread.sum(axis=1, keepdims=True) / (classes - 1) + 1e-300)
    outer = (p[:, :, None] * Z[:, None]).reshape(rows, -1)
    hessian = -(outer.T @ outer)
    for c in range(classes):
        own = Z * np.sqrt(spread[:, c, None])
        hessian[c * size : (c + 1) * size, c * size : (c + 1) * size] = own.T @ own
    return np.asarray(hessian)


def _damped_cholesky(hessian: Array) -> Array:
    """Factor a matrix with a unit diagonal, which is raised in place until that succeeds."""
    from scipy.linalg import lapack

    damping = _DAMPING
    while True:
        np.fill_diagonal(hessian, 1 + damping)
        factor, failed = lapack.dpotrf(hessian)
        if not failed or damping > 1:
            return np.asarray(factor)
        damping *= 30


def _minimise_l1(hessian: Array, pulls: Array, start: Array, start_slope: Array) -> Array:
    """Minimise a quadratic plus sum pulls |x|.

    Coordinate descent is quickest on uncorrelated columns and crawls on others, so an active-set
    method finishes from where it gets.
    """
    x, slope = start.copy(), start_slope.copy()
    residual = np.where(x == 0, np.abs(slope) - pulls, np.abs(slope + pulls * np.sign(x))).max()
    enough = max(1e-10 * residual, 1e-15 * np.abs(slope).max())
    rounds = max(_SLICE_PRODUCTS // hessian.size, 1)
    if l1.coordinate_descent()(hessian, pulls, x, slope, enough, min(rounds, _SWEEPS)):
        return x
    signs = np.where(pulls > 0, np.sign(x), 1)
    free, count = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
    R = np.zeros_like(hessian)
    R[:count, :count] = _damped_cholesky(hessian[np.ix_(free[:count], free[:count])])
    changes = min(rounds, len(x))
    for _ in range(0, _MAX_CHANGES * len(x), changes):
        count = l1.active_set()(hessian, pulls, x, slope, R, free, signs, count, enough, changes)
        if count < 0:
            break
    return x
