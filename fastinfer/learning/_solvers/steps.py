"""Choose how to minimise the quadratic model of an objective."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._solvers.active_set import active_set_step, working_set
from fastinfer.learning._solvers.conjugate_gradients import conjugate_gradients
from fastinfer.learning._solvers.coordinate_descent import coordinate_descent
from fastinfer.learning._solvers.direct import Factor
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Objective, Point

MAX_UNKNOWNS = 4096  # of a matrix that is factored
_FEW_PASSES, _MAX_PASSES = 10, 1000
# Times, in that of one product in BLAS: of an entry in a pass, and of a pass's calls from Python.
_DENSE_ENTRY, _SPARSE_ENTRY, _CALLS = 10, 60, 2e6


def can_factor(support: Array, theta: Array) -> bool:
    """Return whether the matrix over these columns, and its basis, are small enough."""
    unknowns = len(support) * len(theta)
    return unknowns <= MAX_UNKNOWNS and unknowns * theta.shape[1] <= MAX_UNKNOWNS**2


class StepFinder:
    """It iterates, until that once takes longer than a direct solution; then it solves directly."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._iterates = objective, True
        self.iterated = False  # whether the last step was found by passes over the data
        self.fell_short = False  # whether the last step was too large to factor, and unfinished
        self._moments: Any = None  # a preconditioner that is still good
        self.factor: Factor | None = None  # of the last Hessian, if it was factored

    def direct_cost(self, hessian: Hessian, size: int) -> float:
        """Return the time to form and factor a matrix over `size` columns, in passes."""
        design, outputs = hessian.design, len(hessian.masses)
        if size * outputs > MAX_UNKNOWNS:
            return np.inf
        entry = _SPARSE_ENTRY if design.is_sparse else _DENSE_ENTRY
        width = size * size / design.size  # the products for each entry
        if design.is_sparse:
            width = _SPARSE_ENTRY * (20 + design.items / len(design.rows))
        forming = design.items * width * outputs * (outputs + 1) / 2
        forming *= np.count_nonzero(hessian.masses) / hessian.masses.size
        if design.is_wide and not self._objective.has_corners:  # the way into the rows' span
            forming = 10 * design.size * size**2
        solving = 10 if self._objective.has_corners else 0.5  # an active set gains little from BLAS
        one_pass = self._objective.design.items * entry * (outputs + 2) / 3 + _CALLS
        return float((forming + (size * outputs) ** 3 * solving) / one_pass)

    def refiner(self, hessian: Hessian, theta: Array) -> Factor | None:
        """Return a factor that can refine a step to `theta` beyond the digits that theta holds."""
        support = np.flatnonzero(np.append(theta[0, :-1], 1))
        if self._objective.has_corners and len(theta) == 1 and can_factor(support, theta):
            return Factor(hessian, support)
        return self.factor

    def step(self, hessian: Hessian, point: Point, goal: Goal, forcing: float) -> Array:
        """Return the step from `point`; `goal` and `forcing` are those of `conjugate_gradients`."""
        self.iterated = False
        if self.factor and self.factor.hessian is hessian:
            return self.factor.step(point)
        self.factor, design, has_corners = None, hessian.design, self._objective.has_corners
        if has_corners:
            columns = working_set(self._objective, point)
            cost = self.direct_cost(hessian, len(columns) + 1)
            violators = (abs(point.gradient) > self._objective.penalty.l1).any(axis=0).sum()
            if violators > max(len(columns), design.size / 2):
                cost += 2 * _FEW_PASSES  # the working set would have to grow several times
        else:
            cost = self.direct_cost(hessian, len(design.rows) if design.is_wide else design.size)
        if cost == np.inf or (self._iterates and cost > _FEW_PASSES):
            step, spent = np.zeros_like(point.theta), 0.0
            if self._moments:
                hessian.moments = self._moments
            solver = coordinate_descent if has_corners else conjugate_gradients
            for passes in solver(hessian, point, step, goal, forcing):
                if (spent := spent + passes) > (_MAX_PASSES if cost == np.inf else cost):
                    self._iterates = False
                    break
            self._moments = spent < _FEW_PASSES and vars(hessian).get("moments")
            if self._iterates or cost == np.inf:
                self.iterated, self.fell_short = True, spent > _MAX_PASSES
                return step
        if has_corners:
            return active_set_step(hessian, point, columns)
        self.factor = Factor(hessian)
        return self.factor.step(point)
