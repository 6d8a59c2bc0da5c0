"""Full-batch descent to the optimum, preconditioned by the curvature of a sample of the rows."""

import math
from collections import deque

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._losses import Penalty
from fastinfer.learning._solvers.curvature import (
    DenseHessian,
    DiagonalHessian,
    HessianSample,
    OrthonormalBasis,
)
from fastinfer.learning._solvers.float32 import Float32Objective
from fastinfer.learning._solvers.lbfgs import LBFGSMemory
from fastinfer.learning._solvers.objective import Objective
from fastinfer.learning._solvers.row_space import RowSpace

MAX_DENSE = 4096  # unknowns, or rows, in a matrix that is factored
_MAX_WIDE_ITEMS = 1 << 27
_ALL_ENTRIES = 400  # up to which an L1 problem needs no working set
_QUICK = 0.05  # a step that leaves this share of the gap shows that the model is good
_WINDOW = 30  # steps over which a rough model must have gained next to nothing
_MAX_AGE = 8
_FLOAT32_GAIN, _MAX_FLOAT32_STEPS = 3, 200
_FIRST_BUDGET, _LONGEST_WAIT = 4, 150  # passes over the data
_PROVED = 2e-3  # the share of the objective within which a bound must confirm a rough estimate
_MISS = 0.01  # the share by which a fit under L1 must miss its optimum to earn a warning
_CREDIBLE = 1e-10  # a share below which no loss is bent enough to hide a real gap
_STRAIGHT = 0.5  # a change of score over which a loss keeps its curvature
_SEPARATED = 1e-9  # a classifier's objective that is not worth a long wait or a warning
_L1_STAGES = 1e-9, 1e-11, 1e-13, 1e-15, 1e-18, 1e-21  # shares of the steepest slope
_FADED_COST = 1e-8  # of a faint direction, such that even one lost in rounding might pay
_SHORT = 0.01  # a typical change of score that is too small to do harm
_ROUNDING = 1e-15


class Descent:
    """Newton-like steps with a line search, and an estimate of the gap to the optimum.

    A smooth objective gets L-BFGS started from the sampled Hessian. An L1 penalty gets proximal
    Newton steps on a working set of columns or, if too many are in use, orthant-wise L-BFGS.
    While progress is slow the Hessian is renewed, from ever more rows and in an ever fuller form,
    if that costs less than the passes it should save. Wide data then moves to the span of its
    rows. `size` is the least number of rows to draw. Cheap steps use `float32`, if there is one.
    """

    def __init__(
        self,
        objective: Objective,
        theta: Array,
        rng: np.random.Generator,
        max_iter: int,
        size: int = 0,
        float32: Float32Objective | None = None,
    ) -> None:
        self.objective, self._rng, self._size, self._steps = objective, rng, max(size, 2000), 0
        self._float32 = float32
        self._space: RowSpace | None = None
        self._axes: OrthonormalBasis | None = None  # once the columns have proved nearly dependent
        self._wait = min(_LONGEST_WAIT, max_iter // 2 - _MAX_AGE)  # steps, before cost is ignored
        self._budget = _FIRST_BUDGET if self._wait > 0 else math.inf
        y = objective.samples.y
        self._scale = float(np.vdot(y, y)) / len(y) if objective.loss == "squared_error" else 0.0
        self._steepest = self._scale**0.5 * objective.squares.max() ** 0.5  # slope of a regression
        self.restart(objective, self._sparse_start(objective.balanced(theta), max_iter))

    def _sparse_start(self, theta: Array, max_iter: int) -> Array:
        """Return `theta` or, for wide data under a faint L1 penalty, the optimum of a larger one.

        Only the penalty chooses among exact fits, and rounding would drown it. The columns in use
        stay the same once the loss is negligible beside it.
        """
        objective, (l1, l2) = self.objective, self.objective.penalty
        _, _, weights, rows = objective.samples
        if (
            not l1
            or (np.count_nonzero(weights[rows]) if len(weights) else len(rows)) > theta.shape[1]
        ):
            return theta
        for share in _L1_STAGES:
            if (larger := share * self._steepest) < 10 * l1:
                break
            self.restart(objective.but(penalty=Penalty(larger, l2 / l1 * larger)), theta)
            for _ in range(max_iter // 4):
                if self.is_within(1e-8):
                    break
                self.step()
            theta = self.point.theta
            if self.objective.penalty(theta[:, :-1]) > 0.9999 * self.point.value:
                break
        return theta

    def restart(self, objective: Objective, theta: Array) -> None:
        """Go on from `theta` with another objective on the same data."""
        if self._space:
            objective, theta = self._space.objective(objective), self._space.reduce(theta)
        self.objective, self.point = objective, (self._float32 or objective)(theta)
        if not np.isfinite(
            self.point.value + self.point.gradient.sum() + self.point.importance.sum()
        ):
            objective.samples.raise_not_finite()
        self._values = deque([self.point.value], _WINDOW)
        self._pairs = LBFGSMemory(theta.size)
        self._gap = np.inf
        self._stuck = False
        self._renew()

    @property
    def theta(self) -> Array:
        """The model so far."""
        return self._restored(self.point.theta)

    def _restored(self, theta: Array) -> Array:
        return self._space.restore(theta) if self._space else theta

    def _working_set(self, coupled: bool) -> Array:
        """Mark the entries worth modelling: under L1, those in use and the worst KKT violators."""
        theta, l1 = self.point.theta, self.objective.penalty.l1
        shape = theta.shape if coupled else (1, theta.shape[1])
        if not l1 or math.prod(shape) <= _ALL_ENTRIES:
            return np.ones(shape, bool)
        used, kkt_violation = theta != 0, np.abs(self.point.gradient) - l1
        if not coupled:
            used, kkt_violation = used.any(axis=0)[None], kkt_violation.max(axis=0)[None]
        used[:, -1] = True
        violators = np.flatnonzero(~used & (kkt_violation > 0))
        scaled = (kkt_violation * np.sqrt(self.objective.frame[1, : theta.shape[1]])).take(
            violators
        )
        # The set doubles, but grows gently where more entries than rows make its Hessian singular.
        count, room = int(used.sum()), len(used) * len(self.objective.samples.rows)
        used.put(
            violators[np.argsort(-scaled)[: max(min(count, room - count), count // 4, 100)]], True
        )
        return np.asarray(used)

    def _passes(self, products: float) -> float:
        """Return how many passes over the data take as long as so many products in BLAS."""
        outputs, size = self.point.theta.shape
        items = len(self.objective.samples.rows) * size / (_FLOAT32_GAIN if self._float32 else 1)
        return products / float(8 * items * (outputs + 2) + 5e6)

    def _is_wide(self) -> bool:
        """Tell whether the span of the rows is a smaller space that holds the optimum."""
        rows, d = len(self.objective.samples.rows), self.point.theta.shape[1] - 1
        fits = rows <= MAX_DENSE and rows <= d <= _MAX_WIDE_ITEMS / rows
        return fits and not (self._space or self.objective.penalty.l1)

    def _choose(self) -> tuple[Array | None, float]:
        """Pick the fullest form that is affordable: its entries, if dense, and cost in passes."""
        size, rows = self.point.theta.shape[1], len(self.objective.samples.rows)
        softmax, l1 = self.objective.loss == "softmax", self.objective.penalty.l1
        self._complete, self._fullest = False, not self._is_wide()
        if not self._fullest:
            return None, 0
        forms = [True] if softmax else []  # whether one matrix couples all the outputs
        if not (softmax and l1):
            forms.append(False)
        for coupled in forms:
            chosen = self._working_set(coupled)
            unknowns = int(np.count_nonzero(chosen))
            drawn = min(max(self._size, 20 * min(unknowns, size)), rows)
            cost = self._passes((drawn + unknowns / 3) * unknowns**2)
            if unknowns <= MAX_DENSE:
                if cost <= self._budget:
                    self._size, self._complete = drawn, coupled == softmax
                    return chosen, cost
                self._fullest = False
        return None, 0

    def _renew(self, grow: bool = False) -> None:
        rows, size = len(self.objective.samples.rows), self.point.theta.shape[1]
        if self._is_wide() and self._passes(3 * (size + 2 * rows) * rows**2) <= self._budget:
            self._space, self._float32 = RowSpace(self.objective), None
            self.restart(self.objective, self.point.theta)
            return
        self._size = min(self._size * (1 + grow), rows)
        chosen, cost = self._choose()
        self._model: DenseHessian | DiagonalHessian
        if chosen is None:
            self._model = DiagonalHessian(self.objective, self.point, self._is_wide())
        else:
            self._sample = HessianSample(self.objective, self.point, self._size, self._rng)
            self._model = DenseHessian(self._sample, chosen, self._axes)
            if not (self._axes or self.objective.penalty.l1) and self._model.is_near_singular:
                self._leave_float32()
                self._axes = self._find_axes()
                self._model = DenseHessian(self._sample, chosen, self._axes)
        self._partial = chosen is not None and not chosen.all()
        self._lifetime, self._age = max(min(int(4 * cost), self._wait - self._steps), _MAX_AGE), 0
        if (cost and self.objective.penalty.l1) or self.has_full_hessian:
            self._lifetime = min(int(cost), _MAX_AGE)
            self._pairs.clear()
        self._aim()
        self._first_gap = self._gap

    @property
    def has_full_hessian(self) -> bool:
        """Whether the model has the true Hessian's form, and resolves all its directions."""
        return self._complete and not self._model.is_near_singular

    def _leave_float32(self) -> None:
        if self._float32:
            self._float32, self.point = None, self.objective(self.point.theta)
            self._values = deque([self.point.value], _WINDOW)

    def _find_axes(self) -> OrthonormalBasis:
        return OrthonormalBasis(self.objective, self.point.theta, self._size, self._rng)

    def _raise_budget(self) -> None:
        """Allow a fuller model a share of the passes that the present rate still needs."""
        target = _CREDIBLE * self.point.value + self._floor()
        needed = math.inf
        if target > 0 and 0 < self._gap < self._first_gap:
            needed = (
                self._age * math.log(self._gap / target) / math.log(self._first_gap / self._gap)
            )
        self._budget = max(self._budget, min(needed / 3, 4 * self._steps))
        if self._steps >= self._wait:
            self._budget = math.inf

    def _aim(self) -> None:
        """Find the next step, and the gain that the model expects of it."""
        theta, _, slope, _ = self.point
        l1 = self.objective.penalty.l1
        self._orthant = None
        if l1 and isinstance(self._model, DenseHessian):
            self._step = self._model.proximal(self.point, l1) - theta
            change = (np.abs(theta + self._step) - np.abs(theta))[:, :-1].sum()
            self._slope = float(np.vdot(slope, self._step) + l1 * change)
        else:
            if l1:
                inside = np.where(theta == 0, -np.clip(slope, -l1, l1), l1 * np.sign(theta))
                inside[:, -1] = 0
                slope = slope + inside
                self._orthant = np.where(theta == 0, -np.sign(slope), np.sign(theta))
                self._orthant[:, -1] = 0
            self._step = -self._pairs.solve(slope, self._model.solve, not self.has_full_hessian)
            if l1:
                self._step[(theta == 0) & (self._step * slope >= 0)] = 0
            self._slope = float(np.vdot(slope, self._step))
        self._last_gap, self._gap = self._gap, abs(self._slope) / 2

    def _along(self, length: float) -> Array:
        theta = self.point.theta + length * self._step
        if self._orthant is not None:
            theta[theta * self._orthant < 0] = 0
        return self.objective.balanced(theta)

    def _floor(self) -> float:
        """Return the gap that rounding hides, or that is left when classes separate."""
        value = self.point.value
        # Steps may gain a little even amid their rounding, so they are tried well into it.
        floor = self._axes.rounding(self.point) / 30 if self._axes else 0
        if self.objective.loss != "squared_error":
            # Under L1 even separated classes have an optimum, and it decides the zeros.
            separated = min(1e9 * value, 10) if self.objective.penalty.l1 else 10
            return floor + _ROUNDING * (value + separated)
        return float(floor + _ROUNDING * (value * self._scale) ** 0.5 + 1e-30 * self._scale)

    def _is_exact(self) -> bool:
        """Tell whether the residuals of a regression are only the rounding of its terms."""
        terms = ((self.point.theta[:, :-1] * np.sqrt(self.objective.squares)) ** 2).sum()
        return bool(self._scale and self.point.value < 10 * _ROUNDING**2 * (self._scale + terms))

    def is_ill_conditioned(self) -> bool:
        """Tell whether rounding hides the optimum, so that `is_within` cannot be believed."""
        axes, (theta, value, _, _) = self._axes, self.point
        if not (axes or (self._model.is_near_singular and not self._is_proved(_MISS))):
            return False
        if not axes and theta.shape[1] > min(self._size, MAX_DENSE):
            faint = self.objective.penalty.l1 < _L1_STAGES[0] * self._steepest
            return faint and theta.size <= _ALL_ENTRIES and self._misses_an_exact_fit()
        classifies = self.objective.loss != "squared_error"
        if value < _SEPARATED * (classifies or self.objective.samples.y.var()):
            return False
        if axes:
            stopped = self._stuck and not self.is_near(_PROVED / 10)
            return stopped or axes.fades or axes.rounding(self.point) > _PROVED * value
        # Steps under L1 need the squares, which lose faint directions as well as empty ones.
        axes, l1 = self._find_axes(), self.objective.penalty.l1
        if (cost := l1 * axes.shortest_faint / value**0.5) > 0.1:  # no slope could pay for one
            return False
        if theta.size > _ALL_ENTRIES or (axes.fades and cost < _FADED_COST):
            return True
        return self._sharp_model(axes).duality_gap(self.point, l1) > _MISS * value

    def _sharp_model(self, axes: OrthonormalBasis) -> DenseHessian:
        theta, softmax = self.point.theta, self.objective.loss == "softmax"
        return DenseHessian(self._sample, np.ones_like(theta if softmax else theta[:1], bool), axes)

    def _misses_an_exact_fit(self) -> bool:
        """Tell whether a step that ignores the L1 penalty still beats a model of wide data."""
        theta, value, slope, _ = self.point
        if self._is_exact() or self.objective.penalty(theta[:, :-1]) > (1 - _MISS) * value:
            return False
        axes = self._find_axes()
        exact = self.objective(theta - self._sharp_model(axes).solve(slope))
        return exact.value < (1 - _MISS) * value - 10 * axes.rounding(self.point)

    def is_near(self, tolerance: float) -> bool:
        """Tell whether the model puts the objective within a share `tolerance` of its optimum."""
        return self._gap <= tolerance * self.point.value + self._floor()

    def is_within(self, tolerance: float) -> bool:
        """Like `is_near`, but believe the model only where it has proved sound."""
        within = self._seems_within(tolerance)
        if self._float32 and (within or self._steps >= _MAX_FLOAT32_STEPS):
            self._leave_float32()
            self._gap = self._last_gap
            self._aim()
            return self._seems_within(tolerance)
        return within

    def _seems_within(self, tolerance: float) -> bool:
        classifies = self.objective.loss != "squared_error"
        if (
            classifies
            and self.point.value < _SEPARATED
            and (self._stuck or self._steps > self._wait)
        ):
            return True
        if self._stuck:
            near = self.is_near(max(tolerance, _PROVED))
            return near or self._is_exact() or self._is_proved(tolerance)
        if not self.is_near(tolerance):
            return False
        if not self.has_full_hessian:
            return self._is_roughly_within(tolerance)
        # A step that overshoots a loss's bend leaves a small slope, but not the old curvature.
        flatter = (
            self._age and self.point.importance.sum() < self._sample.point.importance.sum() / 10
        )
        if flatter or (self._age and self._gap > _QUICK * self._last_gap):
            self._renew()
            return self._seems_within(tolerance)
        if not classifies or self.is_near(_CREDIBLE):
            return True
        # A row that is on its way out of a loss's bend lends a curvature that will not last.
        return self._sample.largest_change(self._step) <= _STRAIGHT * self.objective.width

    def _is_proved(self, tolerance: float) -> bool:
        bound = min(self.objective.gap_bound(self.point), self.point.value)
        return bound <= max(tolerance, _PROVED) * self.point.value + self._floor()

    def _is_roughly_within(self, tolerance: float) -> bool:
        """A rough model understates the gap by up to the condition number that it leaves."""
        allowed = tolerance * self.point.value + self._floor()
        if self.objective.gap_bound(self.point) <= allowed and self.is_near(tolerance / 10):
            return True
        small = self.is_near(min(tolerance / 100, 1e-9))
        if self._fullest:
            gain = self._values[0] - self._values[-1]
            return small or (len(self._values) == _WINDOW and gain <= allowed)
        if small and not self._is_proved(tolerance):
            self._budget = math.inf
            self._renew()
            return self._seems_within(tolerance)
        return small

    def has_its_zeros(self) -> bool:
        """Tell whether the next step would take no further coefficient to zero."""
        return self._stuck or not self.point.theta[self._along(1.0) == 0].any()

    def final(self) -> Array:
        """Return theta after one more step, which is checked unless it is short."""
        if self._stuck or not self.has_full_hessian:
            return self.theta
        theta, squares = self._along(1.0), self.objective.squares
        length = (self._step**2 @ np.append(squares * len(squares), 1)).sum() / (len(squares) + 1)
        if (
            length > _SHORT**2
            and not self.objective(theta).value <= self.point.value + self._floor()
        ):
            return self.theta
        return self._restored(theta)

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
                trial = (self._float32 or self.objective)(self._along(length))
            if trial.value < start.value + 1e-4 * length * self._slope:
                break
            excess = trial.value - start.value - length * self._slope
            length *= (
                max(0.1, min(-self._slope * length / (2 * excess), 0.5)) if excess > 0 else 0.1
            )
        move, change = trial.theta - start.theta, trial.gradient - start.gradient
        if self._orthant is not None:
            change[(move == 0) & (trial.theta == 0)] = 0
        self._pairs.add(move, change)
        self.point = trial
        self._values.append(trial.value)
        self._age, self._steps = self._age + 1, self._steps + 1
        if self._partial:
            self._renew(grow=length < 1)
            return
        self._aim()
        if self._age < self._lifetime:
            return
        if not self._fullest:
            self._raise_budget()
            self._renew()
        elif self._gap > _QUICK * self._last_gap:
            # Far from the optimum slow progress is the loss's doing, not the sample's.
            near = self._gap < 1e-3 * trial.value
            self._renew(grow=near or length < 1)

    def _recover(self) -> None:
        """No step was found: try again with a better model, if there is one."""
        if self._float32:
            self._leave_float32()
            self._aim()
            return
        rows = len(self.objective.samples.rows)
        exact = self._fullest and not (self._age or len(self._pairs)) and self._size == rows
        self._stuck = exact or (self.is_near(0) and (self._fullest or self._is_proved(0)))
        if not self._stuck:
            self._budget = math.inf
            self._pairs.clear()
            self._renew(grow=True)
