"""The state of a stochastic recursion, and passes of it over data."""

import copy
import math
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastinfer import DivergenceError, _checks
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._kernels.learning.sgd import loops, steps
from fastinfer._kernels.learning.sgd.shuffle import shuffle
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples, interruptible_spans

_NO_ROWS = np.empty(0, np.uint32)
_AUTO_AVERAGE_POWER = 4  # step t weighs as t^3 (Shamir and Zhang, 2013)

# The planes and scalars that a pickle holds, by their names there. The rest follow from these.
_STORED_COLUMNS = {
    "last_row": steps.ROW,
    "l2_factor": steps.L2_FACTOR,
    "l1_factor": steps.L1_FACTOR,
    "centre": steps.CENTRE,
    "scale": steps.SCALE,
    "sum": steps.SUM,
    "squares": steps.SQUARES,
}
_STORED_OUTPUTS = {
    "weights": steps.WEIGHTS,
    "average": steps.AVERAGE,
    "gradient": steps.GRADIENT,  # under look-ahead, entry 0 is the last row's deferred gain
    "u_plus_q": steps.U_PLUS_Q,
    "u_minus_q": steps.U_MINUS_Q,
}
_STORED_SCALARS = "step", "t", "pending", "seen", "max_target"


class Settings(NamedTuple):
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
    epsilon: float = 0.1

    def schedule(self, columns: int) -> tuple[float, float, float]:
        """Return the constants of eta_t = step / (delay + t)^power, for t = 1, 2, ..."""
        if self.learning_rate == "auto":
            # A standardised row has a squared length of about columns + 1. The step must fall
            # once noise dominates, which a batch puts off.
            delay = 8.0 * (columns + 1) * (self.batch_size or 1e9)
            return delay**0.5 / (LOSSES[self.loss].typical_curvature * (columns + 1)), delay, 0.5
        if self.learning_rate == "optimal":  # Bottou's, from a typical weight of alpha^(-1/4)
            alpha = sum(self.penalty)
            return 1 / alpha, alpha**-0.75 - 1, 1.0
        return self.eta0, 0.0, self.power_t if self.learning_rate == "invscaling" else 0.0


class Stream:
    """Weights, and all else that one step hands to the next."""

    def __init__(
        self, settings: Settings, columns: int, outputs: int, dtype: Any, seed: int
    ) -> None:
        _inputs.require_model_size(outputs, columns)
        self.columns, self.outputs, self.seed = columns, outputs, seed
        self.scalars = np.zeros(1, steps.SCALARS)
        self.scalars["t"] = 1
        self.state = np.zeros(
            (steps.SHARED_PLANES + outputs * steps.OUTPUT_PLANES) * padded(columns + 1), dtype
        )
        self.model = np.zeros(outputs * (columns + 1), dtype)  # coefficients, then intercepts
        planes = self._planes()
        planes[steps.L1_FACTOR, :columns] = planes[steps.L2_FACTOR, :columns] = 1
        planes[steps.SCALE, : columns + 1] = 1
        self.configure(settings)

    def _planes(self) -> Array:
        return self.state.reshape(-1, padded(self.columns + 1))

    def _output_planes(self, plane: int) -> Array:
        """Return a view of one plane of each output, (outputs, columns + 1)."""
        return self._planes()[
            steps.SHARED_PLANES + plane :: steps.OUTPUT_PLANES, : self.columns + 1
        ]

    def to_state(self) -> State:
        """Return plain values. Arrays have an entry for each column, then one for the intercept."""
        shared = self._planes()[:, : self.columns + 1]
        coef, intercept = self.weights()
        return {
            "settings": self.settings._asdict() | {"penalty": tuple(self.settings.penalty)},
            "seed": self.seed,
            "coef": coef.copy(),
            "intercept": intercept.copy(),
            **{name: float(self.scalars[name][0]) for name in _STORED_SCALARS},
            **{name: shared[plane].copy() for name, plane in _STORED_COLUMNS.items()},
            **{name: self._output_planes(plane).copy() for name, plane in _STORED_OUTPUTS.items()},
        }

    @staticmethod
    def from_state(state: State) -> "Stream":
        """Rebuild the stream that `to_state` describes."""
        settings = Settings(
            **state["settings"] | {"penalty": Penalty(*state["settings"]["penalty"])}
        )
        outputs, columns = state["coef"].shape
        stream = Stream(settings, columns, outputs, np.float64, state["seed"])
        stream.model = np.append(state["coef"], state["intercept"])
        for name in _STORED_SCALARS:
            stream.scalars[name] = state[name]
        for name, plane in _STORED_COLUMNS.items():
            stream._planes()[plane, : columns + 1] = state[name]
        for name, plane in _STORED_OUTPUTS.items():
            stream._output_planes(plane)[:] = state[name]
        return stream

    def configure(self, settings: Settings) -> None:
        """Take the next steps with these settings."""
        self.settings, self.auto = settings, settings.learning_rate == "auto"
        batch, scalars = settings.batch_size or 2**53, self.scalars
        needs_general_loop = self.auto or settings.average or settings.penalty.l1
        self._looks_ahead = self.outputs == batch == 1 and not needs_general_loop
        scalars["step"], scalars["delay"], scalars["power"] = settings.schedule(self.columns)
        scalars["epsilon"] = settings.epsilon
        scalars["l1"], scalars["l2"] = settings.penalty
        scalars["intercept"], scalars["batch"] = settings.fit_intercept, batch
        if self.auto and not (settings.average or settings.penalty.l1):  # averages have no zeros
            scalars["average_from"], scalars["average_power"] = 1, _AUTO_AVERAGE_POWER
        else:
            scalars["average_from"], scalars["average_power"] = settings.average or math.inf, 1

    def copy(self) -> Self:
        """Return a stream in double precision that goes on from here, leaving this one."""
        other = copy.copy(self)
        other.scalars, other.state = self.scalars.copy(), self.state.astype(np.float64)
        return other

    @property
    def t(self) -> float:
        return float(self.scalars["t"][0])

    def weights(self) -> tuple[Array, Array]:
        """Return the coefficients and intercepts in the user's units."""
        cut = self.outputs * self.columns
        return self.model[:cut].reshape(self.outputs, -1), self.model[cut:]

    def moments(self) -> tuple[Array, Array]:
        """Return the running centre of each column, and the mean square about it."""
        planes = self._planes()[:, : self.columns]
        return planes[steps.CENTRE].copy(), planes[steps.SQUARES] / self.scalars["seen"]

    def _rescale(self, squares: Array, seen: Any) -> Array:
        """Standardise by these mean squares of `seen` rows; return the factors."""
        planes, spread = self._planes()[:, : self.columns], squares + self.settings.penalty.l2
        scale = np.where(spread > 1e-300, spread, 1) ** -0.5
        planes[steps.SQUARES] = squares * seen
        planes[[steps.SCALE, steps.L1_FACTOR, steps.L2_FACTOR]] = scale, scale, scale**2
        return scale

    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        """Go on from this model. `samples` sets the standardising if there is none yet."""
        d, planes = self.columns, self._planes()
        if self.auto and not self.scalars["seen"]:
            mean, variance = samples.moments()
            squares = variance if self.settings.fit_intercept else variance + mean**2
            planes[steps.CENTRE, :d] = mean * self.settings.fit_intercept
            self._rescale(squares, len(samples.rows))
            self.scalars["seen"] = len(samples.rows)
            self.scalars["t"] += len(samples.rows)  # the first, long steps would undo the model
        scale, centre = planes[steps.SCALE, :d], planes[steps.CENTRE, :d]
        theta = np.column_stack([coef / np.where(scale, scale, np.inf), intercept + coef @ centre])
        planes[steps.SHARED_PLANES :] = 0
        for plane in steps.WEIGHTS, steps.AVERAGE:
            self._output_planes(plane)[:] = theta
        self.scalars["pending"] = 0
        self.scalars["max_target"] = np.maximum(self.scalars["max_target"], np.abs(theta).max())
        self.model = np.append(coef, intercept).astype(self.state.dtype)

    def run(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> None:
        """Step through the rows in `order`. A single row that fails changes nothing."""
        failed = self._run_kernel(X, y, weights, order, flush)
        if failed != loops.DONE:
            self._raise_failure(X, weights, int(order[failed]) if len(order) else len(X) - 1)

    def _run_kernel(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        state, loss = self.state, self.settings.loss
        if self._looks_ahead:
            kernel = loops.look_ahead_loop(X.dtype, state.dtype, loss)
        else:
            kernel = loops.general_loop(X.dtype, state.dtype, loss, self.outputs == 1, self.auto)
        model = np.empty(len(self.model), state.dtype)
        failed = kernel(X, y, weights, order, flush, self.scalars, state, model)
        if failed == loops.DONE:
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
        for span in interruptible_spans(rows, self.columns, self.outputs):
            if self.settings.shuffle and self.settings.batch_size:
                shuffle()(order, span.start, span.stop, key)
            self.run(X, y, weights, order[span], flush and span.stop == rows)
            total += float(self.scalars["loss"][0])
            if report:
                report(span.stop / rows)
        return total / rows

    def preview(self, X: Array, y: Array) -> None:
        """Show in `model` what a short batch would add, while the state waits for the rest."""
        other = self.copy()
        other.run(X, y, _inputs.NO_WEIGHTS, _NO_ROWS, True)
        self.model = other.model

    def _raise_failure(self, X: Array, weights: Array, row: int) -> NoReturn:
        _checks.finite(X, "X")
        if self.auto:
            raise ValueError(f"the scores overflow float64 at sample {row}; rescale X or y")
        lengths = np.einsum("ij,ij->i", X, X, dtype=np.float64) + self.settings.fit_intercept
        largest = (lengths * weights if len(weights) else lengths).max() + self.settings.penalty.l2
        raise DivergenceError(
            f"SGD diverged at sample {row}. A constant step of eta0={1 / largest:.2g} would be "
            "stable, and learning_rate='auto' finds its own"
        )
