"""The state of a stochastic recursion, and passes of it over data."""

import abc
import copy
import math
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastinfer import DivergenceError
from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._kernels.learning.sgd.recursion import SCALARS
from fastinfer._kernels.learning.sgd.shuffle import shuffle
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples, interruptible_spans

_NO_ROWS = np.empty(0, np.uint32)
_AUTO_AVERAGE_POWER = 4  # step t weighs as t^3 (Shamir and Zhang, 2013)
_STORED = "step", "stretch", "floor", "t", "pending", "seen", "max_target"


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
        if self.learning_rate == "optimal":
            # Bottou's: the first step takes a weight to its typical size, alpha^(-1/4).
            alpha = sum(self.penalty)
            return 1 / alpha, alpha**-0.75 - 1, 1.0
        return self.eta0, 0.0, self.power_t if self.learning_rate == "invscaling" else 0.0


class Stream(abc.ABC):
    """Weights, and all else that one step hands to the next. Subclasses lay out the `state`."""

    state: Array

    def __init__(
        self, settings: Settings, columns: int, outputs: int, dtype: Any, seed: int
    ) -> None:
        _inputs.require_model_size(outputs, columns)
        self.columns, self.outputs, self.seed = columns, outputs, seed
        self.scalars = np.zeros(1, SCALARS)
        self.scalars["t"] = 1
        self.model = np.zeros(outputs * (columns + 1), dtype)  # coefficients, then intercepts
        self.configure(settings)

    @abc.abstractmethod
    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        """Go on from this model. An automatic rate with no units yet takes those of `samples`."""

    @abc.abstractmethod
    def run(self, samples: Samples, span: slice, flush: bool) -> None:
        """Step through a span of the rows; with `flush`, a last short batch makes a step too."""

    @abc.abstractmethod
    def _stored_parts(self) -> dict[str, Array]:
        """Return named views of the state, with an entry for each column and then the intercept."""

    def follow_objective(self, coef: Array, intercept: Array, samples: Samples) -> None:
        """Go on from this model, after `configure` has changed more than the rate."""
        self.set_model(coef, intercept, samples)

    def _restart_from(self, coef: Array, intercept: Array) -> None:
        """Finish `set_model`."""
        self.model = np.append(coef, intercept).astype(self.state.dtype, copy=False)
        self.scalars["pending"] = 0
        largest = max(self.model.max(), -self.model.min())
        self.scalars["max_target"] = np.maximum(self.scalars["max_target"], largest)

    def centre(self) -> Array:
        """Return the point about which the rows are centred."""
        return np.zeros(self.columns)

    def to_state(self) -> State:
        """Return plain values and arrays."""
        coef, intercept = self.weights()
        return {
            "settings": self.settings._asdict() | {"penalty": tuple(self.settings.penalty)},
            "seed": self.seed,
            "coef": coef.astype(np.float64),
            "intercept": intercept.astype(np.float64),
            **{name: float(self.scalars[name][0]) for name in _STORED},
            **{name: part.astype(np.float64) for name, part in self._stored_parts().items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild the stream that `to_state` describes."""
        settings = state["settings"] | {"penalty": Penalty(*state["settings"]["penalty"])}
        outputs, columns = state["coef"].shape
        stream = cls(Settings(**settings), columns, outputs, np.float64, state["seed"])
        stream.model = np.append(state["coef"], state["intercept"])
        for name in _STORED:
            stream.scalars[name] = state[name]
        for name, part in stream._stored_parts().items():
            part[:] = state[name]
        return stream

    def configure(self, settings: Settings) -> None:
        """Take the next steps with these settings."""
        self.settings, self.auto = settings, settings.learning_rate == "auto"
        scalars = self.scalars
        scalars["step"], scalars["delay"], scalars["power"] = settings.schedule(self.columns)
        ramp = LOSSES[settings.loss].ramp
        _, softness, cap = ramp.given(settings.epsilon) if ramp else (0, 0, 0)
        scalars["max_slope"], scalars["softness"] = cap if cap < math.inf else 0, softness
        scalars["epsilon"], scalars["stretch"], scalars["floor"] = settings.epsilon, 1, 0
        scalars["l1"], scalars["l2"] = settings.penalty
        scalars["intercept"] = settings.fit_intercept
        scalars["batch"] = settings.batch_size or 2**53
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

    def epoch(self, samples: Samples, flush: bool, report: Any = None, count: int = 0) -> float:
        """Shuffle the rows in place if asked, visit all or `count`, and return the mean loss."""
        count = count or len(samples.rows)
        key, total = hash((self.seed, self.t)) % 2**64, 0.0
        entries = samples.X.size // samples.X.shape[0]
        for span in interruptible_spans(count, entries, self.outputs):
            if self.settings.shuffle and self.settings.batch_size:
                shuffle()(samples.rows, span.start, span.stop, key)
            self.run(samples, span, flush and span.stop == count)
            total += float(self.scalars["loss"][0])
            if report:
                report(span.stop / count)
        return total / count

    def preview(self, samples: Samples) -> None:
        """Show in `model` what a short batch would add, while the state waits for the rest."""
        other = self.copy()
        other.run(samples._replace(rows=_NO_ROWS), slice(0, 0), True)
        self.model = other.model

    def _raise_failure(self, samples: Samples, place: int) -> NoReturn:
        X, _, weights, rows = samples
        row = rows[min(place, len(rows) - 1)] if len(rows) else X.shape[0] - 1
        _inputs.require_finite(X)
        if self.auto:
            raise ValueError(f"the scores overflow float64 at sample {row}; rescale X or y")
        lengths = (X * X).sum(axis=1, dtype=np.float64) + self.settings.fit_intercept
        largest = (lengths * weights if len(weights) else lengths).max()
        curvature = LOSSES[self.settings.loss].typical_curvature
        step = 1 / (largest * curvature + self.settings.penalty.l2)
        raise DivergenceError(
            f"SGD diverged at sample {row}. A constant step of eta0={step:.2g} would be stable, "
            "and learning_rate='auto' finds its own"
        )
