"""A quadratic model of the objective, from a sample of the rows: the preconditioner."""

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.learning import coordinate
from fastinfer.learning._objective import Objective, Point

MAX_DENSE = 2500  # unknowns in a Hessian that is kept whole
_BLOCK_ITEMS = 1 << 16
_DAMPING = 1e-14
_SWEEP_PRODUCTS = 1 << 26
_ROUNDS, _DROPS = 100, 10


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
        from scipy.linalg import lapack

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
        damping, failed = _DAMPING, True
        while failed and damping < 1e3:
            np.fill_diagonal(self.hessian, 1 + damping)
            self.factor, failed = lapack.dpotrf(self.hessian)
            damping *= 100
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

    def proximal(self, point: Point, l1: float) -> Array:
        """Return the theta that minimises the model plus an L1 penalty, with exact zeros."""
        pulls = np.tile(np.append(np.full(len(self.columns) - 1, l1), 0), self.copies) / self.scale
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


def _minimise_l1(hessian: Array, l1: Array, start: Array, start_slope: Array) -> Array:
    """Minimise a quadratic plus sum l1 |x|.

    Coordinate descent finds the signs, but crawls along correlated columns; so between its sweeps
    the nonzero coordinates take a Newton step, as far as their signs hold.
    """
    from scipy.linalg import lapack

    x, slope = start.copy(), start_slope.copy()
    sweeps = min(max(_SWEEP_PRODUCTS // hessian.size, 1), 20 + len(x) // 10)
    residual = np.where(x == 0, np.abs(slope) - l1, np.abs(slope + l1 * np.sign(x))).max()
    enough = max(1e-10 * residual, 1e-15 * np.abs(x).max())
    for _ in range(_ROUNDS):
        if coordinate.descent()(hessian, l1, x, slope, enough, sweeps) <= enough:
            break
        for _ in range(_DROPS):
            free = np.flatnonzero((x != 0) | (l1 == 0))
            now, rows = x[free], hessian[free]
            pull = slope[free] + l1[free] * np.sign(now)
            _, step, failed = lapack.dposv(rows[:, free], -pull)
            if failed:
                break
            crossing = (now * (now + step) < 0) & (l1[free] > 0)
            reach = np.divide(-now, step, out=np.ones(len(free)), where=crossing)
            x[free] = np.where(crossing & (reach == reach.min()), 0, now + reach.min() * step)
            slope += (x[free] - now) @ rows
            if not crossing.any():
                break
    return x
