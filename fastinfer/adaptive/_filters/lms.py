"""`LMS` and `NLMS`: each checks its numbers and names its rule in `update_rules`."""

from typing import Any

from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._kernels.adaptive.memory_layout import Parameters
from fastinfer._kernels.adaptive.update_rules import (
    UpdateRule,
    lms_gain,
    nlms_gain,
    sign_error_gain,
)
from fastinfer._kernels.core import complex_lanes
from fastinfer.adaptive._filters.base import DIVERGENCE_RATIO, AdaptiveFilter
from fastinfer.adaptive._filters.memory import Structure

MAX_BLOCK = 1 << 24  # float32 counts exactly up to here

_SIGN_RULES = {
    None: UpdateRule(lms_gain),
    "error": UpdateRule(sign_error_gain),
    "data": UpdateRule(lms_gain, complex_lanes.sign),
    "both": UpdateRule(sign_error_gain, complex_lanes.sign),
}


def _leakage(value: float) -> float:
    return _checks.number(value, "leakage", at_least=0, below=1)


class LMS(AdaptiveFilter):
    """The least-mean-squares filter.

    With the window v = (x[n], x[n-1], ..., x[n-taps+1]), each sample does::

        y = w . v,    e = d[n] - y,    w <- (1 - leakage) w + step e conj(v)

    Parameters
    ----------
    taps : int
        The number of weights for each input.
    step : float
        The step size mu. Above about 2 / (taps x input power) the filter diverges, and `process`
        raises `DivergenceError`.
    leakage : float, default 0
        The share of the weights that each update takes away, from 0 to below 1.
    sign : {None, "error", "data", "both"}, default None
        Replace e, v or both by their signs. A complex sign is sign(re) + j sign(im).
    block : int, default 1
        Update once in this many adapting samples, by the mean of their gradients.
    weights : array_like, optional
        The start weights, newest tap first, of shape (taps,), with further axes for `inputs` and
        `bank` where those exceed 1. They are zero by default.
    inputs : int, default 1
        The number of signals that feed one filter.
    bank : int, default 1
        The number of independent filters.

    References
    ----------
    .. [1] S. Haykin, *Adaptive Filter Theory*, 5th ed., Pearson, 2014.
    .. [2] A. H. Sayed, *Adaptive Filters*, Wiley, 2008.

    Examples
    --------
    >>> from fastinfer.adaptive import LMS
    >>> f = LMS(2, 0.25)
    >>> y, e = f.process([1, 2, 3], [1, 0, 2])
    >>> y.tolist(), f.weights.tolist()
    ([0.0, 0.5, -0.25], [1.6875, 1.0])
    """

    __slots__ = "_sign", "_step"

    def __init__(
        self,
        taps: int,
        step: float,
        *,
        leakage: float = 0.0,
        sign: str | None = None,
        block: int = 1,
        weights: ArrayLike | None = None,
        inputs: int = 1,
        bank: int = 1,
    ) -> None:
        self._sign = _checks.choice(sign, "sign", _SIGN_RULES)
        leakage = _leakage(leakage)
        block = _checks.integer(block, "block", 1, MAX_BLOCK)
        rule = _SIGN_RULES[sign]._replace(leaky=leakage > 0, blockwise=block > 1)
        # A signed error bounds each update, so those rules may be noisy but cannot blow up.
        divergence_scale = 1 / DIVERGENCE_RATIO if rule.gain is lms_gain else 0.0
        params = Parameters(leakage=leakage, block=block, divergence_scale=divergence_scale)
        super().__init__(Structure(taps, inputs, bank, rule), params, weights)
        self.step = step

    @property
    def step(self) -> float:
        """The step size. It may be changed between blocks."""
        return self._step

    @step.setter
    def step(self, value: float) -> None:
        self._step = _checks.number(value, "step", above=0)
        self._set_parameters(step=self._step / self.block)

    @property
    def leakage(self) -> float:
        """The share of the weights that each update takes away."""
        return self._params.leakage

    @property
    def sign(self) -> str | None:
        """Which of the error and the data are replaced by their signs."""
        return self._sign

    @property
    def block(self) -> int:
        """The number of adapting samples to an update."""
        return int(self._params.block)

    def _remedy(self, max_energy: float) -> str:
        # No update lengthens the weight error while step (v . direction) stays under 2.
        # For signed data, Cauchy-Schwarz bounds v . sign(v) by sqrt(weights |v|^2).
        signed_data = self.sign == "data"
        max_product = (max_energy * self.taps * self.inputs) ** 0.5 if signed_data else max_energy
        if self._params.divergence_scale and self.step * max_product > 1:
            return f"a step of {1 / max_product:.2g} would be stable"
        if signed_data:
            return 'sign="data" is unstable on some inputs at any step; try sign=None'
        return super()._remedy(max_energy)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "step": self.step,
            "leakage": self.leakage,
            "sign": self.sign,
            "block": self.block,
        }

    def _init_from(self, settings: dict[str, Any]) -> None:
        LMS.__init__(self, **settings)

    def __repr__(self) -> str:
        block = self.block if self.block > 1 else None
        return self._format(self.step, leakage=self.leakage or None, sign=self.sign, block=block)


class NLMS(AdaptiveFilter):
    """The normalised LMS filter, stable for any step between 0 and 2 at any signal level.

    With v, y and e as in `LMS`, each sample does::

        w <- (1 - leakage) w + step e conj(v) / (eps + |v|^2)

    Parameters
    ----------
    taps : int
        The number of weights for each input.
    step : float, default 0.5
        The normalised step size, above 0 and below 2. It converges fastest at 1.
    eps : float, optional
        The regulariser. By default it is 1% of a slowly decaying peak of |v|^2, so near-silence
        cannot turn noise into weights; and should |y| pass four times any recent |d|, as after a
        start in near-silence, the weights are cleared. A number gives the plain recursion.
    leakage : float, default 0
        The share of the weights that each update takes away, from 0 to below 1.
    weights : array_like, optional
        The start weights, newest tap first, of shape (taps,), with further axes for `inputs` and
        `bank` where those exceed 1. They are zero by default.
    inputs : int, default 1
        The number of signals that feed one filter.
    bank : int, default 1
        The number of independent filters.

    References
    ----------
    .. [1] S. Haykin, *Adaptive Filter Theory*, 5th ed., Pearson, 2014.
    .. [2] A. H. Sayed, *Adaptive Filters*, Wiley, 2008.

    Examples
    --------
    >>> from fastinfer.adaptive import NLMS
    >>> f = NLMS(1, 0.5, eps=0)
    >>> y, e = f.process([200, 200, 200], [100, 100, 100])
    >>> f.weights.round(6).tolist()
    [0.4375]
    """

    __slots__ = ()

    def __init__(
        self,
        taps: int,
        step: float = 0.5,
        *,
        eps: float | None = None,
        leakage: float = 0.0,
        weights: ArrayLike | None = None,
        inputs: int = 1,
        bank: int = 1,
    ) -> None:
        regulariser = 0.0 if eps is None else _checks.number(eps, "eps", at_least=0)
        params = Parameters(leakage=_leakage(leakage), regulariser=regulariser)
        rule = UpdateRule(nlms_gain, leaky=params.leakage > 0, auto_regularised=eps is None)
        super().__init__(
            Structure(taps, inputs, bank, rule, rule.auto_regularised), params, weights
        )
        self.step = step

    @property
    def step(self) -> float:
        """The step size. It may be changed between blocks."""
        return self._params.step

    @step.setter
    def step(self, value: float) -> None:
        self._set_parameters(step=_checks.number(value, "step", above=0, below=2))

    @property
    def eps(self) -> float | None:
        """The regulariser, or None if it follows the input's level."""
        return None if self._structure.auto_regularised else self._params.regulariser

    @property
    def leakage(self) -> float:
        """The share of the weights that each update takes away."""
        return self._params.leakage

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"step": self.step, "eps": self.eps, "leakage": self.leakage}

    def _init_from(self, settings: dict[str, Any]) -> None:
        NLMS.__init__(self, **settings)

    def __repr__(self) -> str:
        return self._format(self.step, eps=self.eps, leakage=self.leakage or None)
