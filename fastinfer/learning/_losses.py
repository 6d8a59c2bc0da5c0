"""The objective's terms, as SGD and the solvers share them: a loss's name, and a `Penalty`.

The formula of each loss is in `fastinfer._kernels.learning.losses`, under the same name.
"""

from typing import NamedTuple, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES

REGRESSION_LOSSES = tuple(name for name, loss in LOSSES.items() if not loss.classifies)
CLASSIFICATION_LOSSES = tuple(name for name in LOSSES if name != "softmax")  # any, on signs


def output_count(classes: Array) -> int:
    """Return the number of scores of a classifier: one for two classes, else one for each."""
    return 1 if len(classes) == 2 else len(classes)


def class_signs(codes: Array, classes: Array) -> Array:
    """Return (rows, outputs): +1 where a row is of the class that an output scores, else -1."""
    return np.where(codes[:, None] == np.arange(len(classes))[-output_count(classes) :], 1.0, -1.0)


def loss_for_outputs(loss: str, outputs: int) -> str:
    """Return the kernels' name for a loss: over several scores, the log loss is a softmax."""
    return "softmax" if loss == "log_loss" and outputs > 1 else loss


class Penalty(NamedTuple):
    """The elastic net, l1 |w|_1 + l2 |w|^2 / 2."""

    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def elastic(cls, strength: float, l1_ratio: float) -> Self:
        return cls(strength * l1_ratio, strength * (1 - l1_ratio))

    def __call__(self, coef: Array) -> float:
        value = self.l2 / 2 * float(np.vdot(coef, coef)) if self.l2 else 0.0
        return value + self.l1 * float(np.abs(coef).sum()) if self.l1 else value
