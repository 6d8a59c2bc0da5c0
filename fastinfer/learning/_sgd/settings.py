"""An SGD estimator's checked parameters, and what the kernel makes of them."""

import math
from types import ModuleType
from typing import NamedTuple

from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._kernels.learning.sgd import ftrl, look_ahead, standardised, textbook
from fastinfer.learning._losses import Penalty

# Up to here a stream is whitened, at columns^2 multiply-adds a row, and a sparse row costs so
# little as a dense one that the automatic rate treats it as such.
FEW_COLUMNS = 128
_AUTO_AVERAGE_POWER = 4  # step t weighs as t^3 (Shamir and Zhang, 2013)


class Settings(NamedTuple):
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

    @property
    def auto(self) -> bool:
        return self.learning_rate == "auto"

    def is_plain(self, outputs: int) -> bool:
        """Tell whether the table needs only one weight for each column, and no long sum."""
        return outputs == self.batch_size == 1 and not (
            self.auto or self.average or self.penalty.l1
        )

    def rule(self, columns: int, outputs: int, sparse: bool) -> ModuleType:
        """Return the kernel's rule for such rows."""
        if self.auto:
            return ftrl if sparse and columns > FEW_COLUMNS else standardised
        return look_ahead if self.is_plain(outputs) and not sparse else textbook

    def planes(self, rule: ModuleType, outputs: int) -> dict[str, int]:
        """Return the parts of that rule's table, and the number of planes in each."""
        if rule is ftrl:
            return {"weights": outputs, "stiffness": 1}  # it holds its weights as their pulls
        if rule is standardised:
            return dict.fromkeys(rule.OUTPUT_PARTS, outputs) | dict.fromkeys(rule.SHARED_PARTS, 1)
        uses = {"weights": True, "average": self.average, "gradient": self.batch_size != 1}
        return {name: outputs for name in uses if uses[name]}

    def schedule(self, columns: int, rule: ModuleType) -> tuple[float, float, float]:
        """Return the constants of eta_t = step / (delay + t)^power, for t = 1, 2, ..."""
        if rule is ftrl:  # each column has a step of its own
            return 1.0, 0.0, 0.0
        if rule is standardised:
            # A standardised row has a squared length of about columns + 1. The step must fall
            # once noise dominates, which a batch puts off.
            delay = 8.0 * (columns + 1) * (self.batch_size or 1e9)
            return delay**0.5 / (LOSSES[self.loss].typical_curvature * (columns + 1)), delay, 0.5
        if self.learning_rate == "optimal":
            # Bottou's: the first step takes a weight to its typical size, alpha^(-1/4).
            alpha = sum(self.penalty)
            return 1 / alpha, alpha**-0.75 - 1, 1.0
        return self.eta0, 0.0, self.power_t if self.learning_rate == "invscaling" else 0.0

    def scalars(self, columns: int, rule: ModuleType) -> dict[str, float]:
        """Return those of the kernel's `SCALARS` that these settings fix."""
        step, delay, power = self.schedule(columns, rule)
        ramp = LOSSES[self.loss].ramp
        _, softness, cap = ramp.given(self.epsilon) if ramp else (0, 0, 0)
        averages = self.auto and not (self.average or self.penalty.l1)  # averages have no zeros
        return {
            "step": step,
            "delay": delay,
            "power": power,
            "stretch": 1,
            "floor": 0,
            "max_slope": cap if cap < math.inf else 0,
            "softness": softness,
            "epsilon": self.epsilon,
            **self.penalty._asdict(),
            "intercept": self.fit_intercept,
            "batch": self.batch_size or 2**53,
            "average_from": 1 if averages else self.average or math.inf,
            "average_power": _AUTO_AVERAGE_POWER if averages else 1,
        }
