"""The parameters that the two SGD estimators share, and their checks."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from fastinfer import _checks
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearModel
from fastinfer.learning._losses import Penalty, loss_for_outputs
from fastinfer.learning._sgd.settings import Settings
from fastinfer.learning._sgd.training import Stopping

_RATES = "auto", "constant", "invscaling", "optimal", "adaptive"


@dataclass(eq=False, repr=False)
class Parameters(LinearModel):
    """`SGDRegressor` describes them, and these are its defaults."""

    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    random_state: Any = None
    learning_rate: str = "auto"
    eta0: float = 0.01
    power_t: float = 0.25
    batch_size: int | None = 1
    average: bool | int = False
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    progress: bool | None = None
    verbose: int = 0
    epsilon: float = 0.1

    _losses: ClassVar[tuple[str, ...]]

    def _settings(self, outputs: int) -> Settings:
        rate = _checks.choice(self.learning_rate, "learning_rate", _RATES)
        loss = _checks.choice(self.loss, "loss", self._losses)
        if loss == "perceptron" and rate == "auto":  # without a margin, zero weights are best
            loss = "hinge"
        kind = _checks.choice(self.penalty, "penalty", ("l2", "l1", "elasticnet", None))
        alpha = _checks.number(self.alpha, "alpha", at_least=0) * (kind is not None)
        if rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' needs a penalty, and alpha above 0")
        l1_ratio = float(kind == "l1")
        if kind == "elasticnet":
            l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        batch, average = self.batch_size, self.average
        if not isinstance(average, bool | np.bool_):
            average = _checks.integer(average, "average", 0)
        return Settings(
            loss_for_outputs(loss, outputs),
            Penalty.elastic(alpha, l1_ratio),
            _inputs.flag(self.fit_intercept, "fit_intercept"),
            rate,
            _checks.number(self.eta0, "eta0", above=0),
            _checks.number(self.power_t, "power_t", at_least=0),
            None if batch is None else min(_checks.integer(batch, "batch_size", 1), 2**53),
            int(average),
            _inputs.flag(self.shuffle, "shuffle"),
            _checks.number(self.epsilon, "epsilon", at_least=0),
        )

    def _stopping(self) -> Stopping:
        return Stopping(
            _checks.integer(self.max_iter, "max_iter", 1),
            None if self.tol is None else _checks.number(self.tol, "tol", at_least=0),
            _checks.integer(self.n_iter_no_change, "n_iter_no_change", 1),
            _inputs.flag(self.early_stopping, "early_stopping"),
        )
