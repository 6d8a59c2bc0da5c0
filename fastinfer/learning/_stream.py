"""The state of a stochastic recursion, and passes of it over data."""

import copy
import math
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastinfer import DivergenceError, _checks
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning import sgd, steps
from fastinfer._kernels.learning.order import shuffle
from fastinfer.learning import _inputs
from fastinfer.learning._objective import Penalty, Samples, slices

_NO_ROWS = np.empty(0, np.uint32)
_RECENCY = 4  # the automatic average weighs step t as t^3, and so forgets the start


class Recipe(NamedTuple):
    """An SGD estimator's parameters, checked."""

    loss: str
    penalty: Penalty
    fit_intercept: bool
    learning_rate: str
    eta0: float
    power_t: float
    batch_size: int | None
    average: int  # the first step to be averaged; 0 for none
    shuffle: bool

    def schedule(self, columns: int) -> tuple[float, float, float]:
        """Return the constants of eta_t = step / (delay + t)^power, for t = 1, 2, ..."""
        if self.learning_rate == "auto":
            # A standardised row has a squared length of about columns + 1. The step must fall
            # once noise dominates, which a batch puts off.
            delay = 8.0 * (columns + 1) * (self.batch_size or 1e9)
            return delay**0.5 / (sgd.typical_curvature(self.loss) * (columns + 1)), delay, 0.5
        if self.learning_rate == "optimal":  # Bottou's, from a typical weight of alpha^(-1/4)
            alpha = sum(self.penalty)
            return 1 / alpha, alpha**-0.75 - 1, 1.0
        return self.eta0, 0.0, self.power_t if self.learning_rate == "invscaling" else 0.0


class Stream:
    """Weights, and all else that one step hands to the next."""

    def __init__(self, recipe: Recipe, columns: int, outputs: int, dtype: Any, seed: int) -> None:
        _inputs.model_size(outputs, columns)
        self.columns, self.outputs, self.seed = columns, outputs, seed
        self.plan = np.zeros(1, steps.PLAN)
        self.plan["t"] = 1
        self.state = np.zeros((steps.FRAME + outputs * steps.PLANES) * padded(columns + 1), dtype)
        self.model = np.zeros(outputs * (columns + 1), dtype)  # coefficients, then intercepts
        planes = self._planes()
        planes[steps.L1_REACH, :columns] = planes[steps.L2_REACH, :columns] = 1
        planes[steps.SCALE, : columns + 1] = 1
        self.follow(recipe)

    def _planes(self) -> Array:
        return self.state.reshape(-1, padded(self.columns + 1))

    def follow(self, recipe: Recipe) -> None:
        """Take the next steps by `recipe`."""
        self.recipe, self.auto = recipe, recipe.learning_rate == "auto"
        average = (recipe.average or math.inf), 1
        if self.auto and not (recipe.average or recipe.penalty.l1):  # averaging blurs zeros
            average = 1, _RECENCY
        batch = recipe.batch_size or 2**53
        extras = self.auto or recipe.average or recipe.penalty.l1
        self._plain = self.outputs == batch == 1 and not extras
        settings = *recipe.schedule(self.columns), *recipe.penalty, recipe.fit_intercept, batch
        self.plan[0] = *settings, *average, *self.plan.item()[len(settings) + 2 :]

    def copy(self) -> Self:
        """Return a stream in double precision that goes on from here, leaving this one."""
        other = copy.copy(self)
        other.plan, other.state = self.plan.copy(), self.state.astype(np.float64)
        return other

    @property
    def t(self) -> float:
        return float(self.plan.item()[-5])

    def weights(self) -> tuple[Array, Array]:
        """Return the coefficients and intercepts in the user's units."""
        cut = self.outputs * self.columns
        return self.model[:cut].reshape(self.outputs, -1), self.model[cut:]

    def moments(self) -> tuple[Array, Array]:
        """Return the centre of the automatic frame, and the mean square about it."""
        planes = self._planes()[:, : self.columns]
        return planes[steps.CENTRE].copy(), planes[steps.SQUARES] / self.plan["seen"]

    def _rescale(self, squares: Array, seen: Any) -> Array:
        """Standardise by these mean squares of `seen` rows; return the factors."""
        planes, spread = self._planes()[:, : self.columns], squares + self.recipe.penalty.l2
        scale = np.where(spread > 1e-300, spread, 1) ** -0.5
        planes[steps.SQUARES] = squares * seen
        planes[[steps.SCALE, steps.L1_REACH, steps.L2_REACH]] = scale, scale, scale**2
        return scale

    def adopt(self, coef: Array, intercept: Array, samples: Samples) -> None:
        """Go on from this model. `samples` sets the automatic frame if there is none yet."""
        d, planes = self.columns, self._planes()
        if self.auto and not self.plan["seen"]:
            mean, variance = samples.moments()
            squares = variance if self.recipe.fit_intercept else variance + mean**2
            planes[steps.CENTRE, :d] = mean * self.recipe.fit_intercept
            self._rescale(squares, len(samples.rows))
            self.plan["seen"] = len(samples.rows)
            self.plan["t"] += len(samples.rows)  # the first, long steps would undo the model
        scale, centre = planes[steps.SCALE, :d], planes[steps.CENTRE, :d]
        theta = np.column_stack([coef / np.where(scale, scale, np.inf), intercept + coef @ centre])
        planes[steps.FRAME :] = 0
        for plane in steps.WEIGHTS, steps.AVERAGE:
            planes[steps.FRAME + plane :: steps.PLANES, : d + 1] = theta
        self.plan["pending"] = 0
        self.plan["peak"] = np.maximum(self.plan["peak"], np.abs(theta).max())
        self.model = np.append(coef, intercept).astype(self.state.dtype)

    def run(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> None:
        """Step through the rows in `order`. A single row that fails changes nothing."""
        failed = self._attempt(X, y, weights, order, flush)
        if failed != sgd.DONE:
            self._explain(X, weights, int(order[failed]) if len(order) else len(X) - 1)

    def _attempt(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        state, loss = self.state, self.recipe.loss
        if self._plain:
            kernel = sgd.look_ahead(X.dtype, state.dtype, loss)
        else:
            kernel = sgd.sweep(X.dtype, state.dtype, loss, self.outputs == 1, self.auto)
        model = np.empty(len(self.model), state.dtype)
        failed = kernel(X, y, weights, order, flush, self.plan, state, model)
        if failed == sgd.DONE:
            self.model = model
        return failed

    def epoch(
        self,
        samples: Samples,
        order: Array,
        flush: bool,
        report: Any = None,
        rows: int | None = None,
    ) -> float:
        """Shuffle `order` if asked and run through it, or `rows` of it; return the mean loss."""
        X, y, weights, _ = samples
        rows = rows or len(order)
        key, total = hash((self.seed, self.t)) % 2**64, 0.0
        for span in slices(rows, self.columns, self.outputs):
            if self.recipe.shuffle and self.recipe.batch_size:
                shuffle()(order, span.start, span.stop, key)
            self.run(X, y, weights, order[span], flush and span.stop == rows)
            total += self.plan.item()[-1]
            if report:
                report(span.stop / rows)
        return total / rows

    def preview(self, X: Array, y: Array) -> None:
        """Show in `model` what a short batch would add, while the state waits for the rest."""
        other = self.copy()
        other.run(X, y, _inputs.NO_WEIGHTS, _NO_ROWS, True)
        self.model = other.model

    def _explain(self, X: Array, weights: Array, row: int) -> NoReturn:
        _checks.finite(X, "X")
        if self.auto:
            raise ValueError(f"the scores overflow float64 at sample {row}; rescale X or y")
        lengths = np.einsum("ij,ij->i", X, X, dtype=np.float64) + self.recipe.fit_intercept
        largest = (lengths * weights if len(weights) else lengths).max() + self.recipe.penalty.l2
        raise DivergenceError(
            f"SGD diverged at sample {row}. A constant step of eta0={1 / largest:.2g} would be "
            "stable, and learning_rate='auto' finds its own"
        )
