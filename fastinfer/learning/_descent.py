"""Full-batch descent to the optimum, preconditioned by the curvature of a sample of the rows."""

from collections import deque

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._curvature import MAX_DENSE, Curvature
from fastinfer.learning._objective import Objective

_MEMORY = 20  # pairs kept by L-BFGS
_QUICK = 0.05  # a step that leaves this share of the gap shows that the model is good
_WINDOW = 20  # steps over which a rough model must have gained next to nothing
_MAX_AGE = 8
_ALL_COLUMNS = 400  # unknowns up to which an L1 problem needs no working set
_ROUNDING = 1e-15


class Descent:
    """Newton-like steps with a line search, and an estimate of the gap to the optimum.

    A smooth objective gets L-BFGS started from the sampled Hessian. An L1 penalty gets proximal
    Newton steps on a working set of columns or, if too many are in use, orthant-wise L-BFGS.
    While progress is slow the Hessian is renewed, from ever more rows.
    """

    def __init__(self, objective: Objective, theta: Array, rng: np.random.Generator) -> None:
        self._rng = rng
        self._size = 0
        self._coupled = False
        self.objective = objective
        self.restart(objective, self._balanced(theta))
        if not (np.isfinite(self.point.value) and np.isfinite(self.point.gradient).all()):
            objective.samples.refuse_values()
        y = objective.samples.y
        self._scale = float(np.vdot(y, y)) / len(y) if objective.loss == "squared_error" else 0.0

    def restart(self, objective: Objective, theta: Array) -> None:
        """Go on from `theta` with another objective on the same data."""
        self.objective, self.point = objective, objective(theta)
        self._values = deque([self.point.value], _WINDOW)
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self._gap = np.inf
        self._stuck = False
        self._renew()

    @property
    def singular(self) -> bool:
        return self._model.singular

    def _balanced(self, theta: Array) -> Array:
        """Remove what all classes share, to which a softmax is blind, unless L1 has a say in it."""
        if self.objective.loss != "softmax":
            return theta
        shared = theta.mean(axis=0)
        shared[:-1] *= not self.objective.penalty.l1
        return np.asarray(theta - shared)

    def _columns(self) -> Array:
        """Return the columns worth modelling: under L1, those in use and those keenest to be."""
        theta, l1 = self.point.theta, self.objective.penalty.l1
        if not l1 or theta.size <= _ALL_COLUMNS:
            return np.arange(theta.shape[1])
        keenness = np.abs(self.point.gradient).max(axis=0) - l1
        used = np.asarray(theta.any(axis=0))
        used[-1] = True
        keen = np.flatnonzero(~used & (keenness > 0))
        scaled = keenness[keen] * np.sqrt(self.objective.frame[1, keen])
        used[keen[np.argsort(-scaled)[: max(int(used.sum()), 100)]]] = True
        return np.flatnonzero(used)

    def _renew(self, grow: bool = False) -> None:
        objective, (outputs, size) = self.objective, self.point.theta.shape
        columns, rows = self._columns(), len(objective.samples.rows)
        form, unknowns = "shared", len(columns)
        if objective.loss == "softmax":
            wanted = grow or objective.penalty.l1 or rows * (outputs * size) ** 2 < 1e8
            self._coupled = self._coupled or bool(wanted)
            if self._coupled and (objective.penalty.l1 or outputs * size <= MAX_DENSE):
                form, unknowns = "coupled", outputs * unknowns
        if unknowns > MAX_DENSE:
            form, unknowns, columns = "diagonal", 1, np.arange(size)
        self._size = min(
            max(self._size * (1 + grow), 40 * len(columns) if unknowns > 1 else 0, 2000), rows
        )
        self._model = Curvature(objective, self.point, columns, form, self._size, self._rng)
        self._faithful = form == "coupled" or (form == "shared" and objective.loss != "softmax")
        self._partial = len(columns) < size
        passes = self._size * unknowns**2 / (10 * rows * size * outputs + 3e6)
        self._lifetime = min(passes, _MAX_AGE) if self._faithful else _MAX_AGE
        self._age = 0
        if self._faithful:
            self._pairs.clear()
        self._aim()

    def _aim(self) -> None:
        """Find the next step, and the gain that the model expects of it."""
        theta, _, slope, _ = self.point
        l1 = self.objective.penalty.l1
        self._orthant = None
        if l1 and self._model.form != "diagonal":
            self._step = self._balanced(self._model.proximal(self.point, l1) - theta)
            change = (np.abs(theta + self._step) - np.abs(theta))[:, :-1].sum()
            self._slope = float(np.vdot(slope, self._step) + l1 * change)
        else:
            if l1:
                inside = np.where(theta == 0, -np.clip(slope, -l1, l1), l1 * np.sign(theta))
                inside[:, -1] = 0
                slope = slope + inside
                self._orthant = np.where(theta == 0, -np.sign(slope), np.sign(theta))
                self._orthant[:, -1] = 0
            self._step = self._balanced(-self._precondition(slope))
            if l1:
                self._step[(theta == 0) & (self._step * slope >= 0)] = 0
            self._slope = float(np.vdot(slope, self._step))
        self._last_gap, self._gap = self._gap, -self._slope / 2

    def _precondition(self, slope: Array) -> Array:
        factors = []
        for move, change, product in reversed(self._pairs):
            factors.append(np.vdot(move, slope) / product)
            slope = slope - factors[-1] * change
        result = self._model.solve(slope)
        if self._pairs and not self._faithful:
            _, change, product = self._pairs[-1]
            result *= product / np.vdot(change, self._model.solve(change))
        for (move, change, product), factor in zip(self._pairs, reversed(factors), strict=True):
            result += (factor - np.vdot(change, result) / product) * move
        return result

    def _along(self, length: float) -> Array:
        theta = self.point.theta + length * self._step
        if self._orthant is not None:
            theta[theta * self._orthant < 0] = 0
        return np.asarray(theta)

    def _floor(self) -> float:
        """Return the gap that rounding hides, or that is left when classes separate."""
        if self.objective.loss != "squared_error":
            return _ROUNDING * (self.point.value + 10)
        return float(_ROUNDING * (self.point.value * self._scale) ** 0.5 + 1e-30 * self._scale)

    def is_within(self, tolerance: float) -> bool:
        """Tell whether the objective is within a share `tolerance` of its optimum."""
        allowed = tolerance * self.point.value + self._floor()
        if self._stuck or self._gap > allowed:
            return self._stuck
        if not self._faithful:
            settled = len(self._values) == _WINDOW and self._values[0] - self._values[-1] <= allowed
            return settled or self._gap <= 1e-4 * allowed
        if self._age and self._gap > _QUICK * self._last_gap:
            self._renew()
        return self._gap <= allowed

    def has_its_zeros(self) -> bool:
        """Tell whether the next step would take no further coefficient to zero."""
        return self._stuck or not self.point.theta[self._along(1.0) == 0].any()

    def final(self) -> Array:
        """Return theta after one more step, unchecked: right once `is_within` a tiny tolerance."""
        return self._along(1.0) if self._faithful and not self._stuck else self.point.theta

    def step(self) -> None:
        """Move to a lower objective, if rounding leaves one to be found."""
        if self._stuck:
            return
        start, length = self.point, 1.0
        while True:
            if -self._slope * length <= self._floor() / 100 or length < 1e-30:
                self._recover()
                return
            with np.errstate(all="ignore"):
                trial = self.objective(self._along(length))
            if trial.value < start.value + 1e-4 * length * self._slope:
                break
            excess = trial.value - start.value - length * self._slope
            length *= (
                max(0.1, min(-self._slope * length / (2 * excess), 0.5)) if excess > 0 else 0.1
            )
        move, change = trial.theta - start.theta, trial.gradient - start.gradient
        if self._orthant is not None:
            change[(move == 0) & (trial.theta == 0)] = 0
        if (product := float(np.vdot(move, change))) > 0:
            self._pairs.append((move, change, product))
        self.point = trial
        self._values.append(trial.value)
        self._age += 1
        if self._partial:
            self._renew(grow=length < 1)
            return
        self._aim()
        if self._gap > _QUICK * self._last_gap and self._age >= self._lifetime:
            # Far from the optimum slow progress is the loss's doing, not the sample's.
            near = self._gap < 1e-3 * trial.value
            self._renew(grow=near or length < 1 or not self._faithful)

    def _recover(self) -> None:
        """No step was found: try again with a better model, if there is one."""
        exact = not (self._age or self._pairs) and self._size == len(self.objective.samples.rows)
        self._stuck = exact or self._gap <= self._floor()
        if not self._stuck:
            self._pairs.clear()
            self._renew(grow=True)
