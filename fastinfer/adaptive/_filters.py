"""The three filters: each checks its numbers and names its rule."""

from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._kernels.adaptive import rules
from fastinfer._kernels.adaptive.layout import Tuning
from fastinfer._kernels.core import complex_lanes
from fastinfer.adaptive._memory import Design
from fastinfer.adaptive._stream import DIVERGENCE, AdaptiveFilter

MAX_BLOCK = 1 << 24  # float32 counts exactly up to here

_SIGN_RULES = {
    None: rules.Rule(rules.lms_gain),
    "error": rules.Rule(rules.sign_error_gain),
    "data": rules.Rule(rules.lms_gain, complex_lanes.sign),
    "both": rules.Rule(rules.sign_error_gain, complex_lanes.sign),
}


def _leakage(value: float) -> float:
    return _checks.number(value, "leakage", at_least=0, below=1)


class LMS(AdaptiveFilter):
    """The least-mean-squares filter.

    With v = (x[n], x[n-1], ..., x[n-taps+1]), each sample does

        y = w . v,    e = d[n] - y,    w <- (1 - leakage) w + step e conj(v).

    `sign` replaces the "error" e, the "data" v or "both" by their signs, those of the real and
    imaginary parts taken apart. `block=B` updates once in B adapting samples, by the mean of their
    gradients. `weights` are the start values (zeros by default), `inputs` is the number of signals
    that feed one filter, and `bank` the number of independent filters.

    A step above about 2 / (taps x input power) diverges, and raises `DivergenceError`.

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
        leakage, block = _leakage(leakage), _checks.integer(block, "block", 1, MAX_BLOCK)
        rule = _SIGN_RULES[sign]._replace(leaky=leakage > 0, blockwise=block > 1)
        # A signed error bounds each update, so those rules may be noisy but cannot blow up.
        tolerance = 1 / DIVERGENCE if rule.gain is rules.lms_gain else 0.0
        tuning = Tuning(leakage=leakage, block=block, tolerance=tolerance)
        super().__init__(Design(taps, inputs, bank, rule, guarded=False), tuning, weights)
        self.step = step

    @property
    def step(self) -> float:
        """The step size. It may be changed between blocks."""
        return self._step

    @step.setter
    def step(self, value: float) -> None:
        self._step = _checks.number(value, "step", above=0)
        self._retune(step=self._step / self.block)

    @property
    def leakage(self) -> float:
        return self._tuning.leakage

    @property
    def sign(self) -> str | None:
        return self._sign

    @property
    def block(self) -> int:
        return int(self._tuning.block)

    def _remedy(self, energy: float) -> str:
        # No update lengthens the weight error while step x (v . direction) stays under 2.
        reach = (energy * self.taps * self.inputs) ** 0.5 if self.sign == "data" else energy
        if not self._tuning.tolerance or self.step * reach <= 1:
            if self.sign == "data":
                return 'sign="data" is unstable on some inputs at any step; try sign=None'
            return super()._remedy(energy)
        return f"a step of {1 / reach:.2g} would be stable"

    def __repr__(self) -> str:
        block = self.block if self.block > 1 else None
        return self._describe(self.step, leakage=self.leakage or None, sign=self.sign, block=block)


class NLMS(AdaptiveFilter):
    """The normalised LMS filter, stable for any step between 0 and 2 at any signal level.

        w <- (1 - leakage) w + step e conj(v) / (eps + |v|^2)

    By default eps is 1% of a slowly decaying peak of |v|^2, so near-silence cannot turn noise into
    weights; and should |y| pass four times any recent |d|, as after a start in near-silence, the
    weights are cleared. A number gives the plain recursion. The other arguments are as in `LMS`.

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
        floor = 0.0 if eps is None else _checks.number(eps, "eps", at_least=0)
        tuning = Tuning(leakage=_leakage(leakage), eps=floor)
        rule = rules.Rule(rules.nlms_gain, leaky=tuning.leakage > 0, guarded=eps is None)
        super().__init__(Design(taps, inputs, bank, rule, rule.guarded), tuning, weights)
        self.step = step

    @property
    def step(self) -> float:
        """The step size. It may be changed between blocks."""
        return self._tuning.step

    @step.setter
    def step(self, value: float) -> None:
        self._retune(step=_checks.number(value, "step", above=0, below=2))

    @property
    def eps(self) -> float | None:
        return None if self._design.guarded else self._tuning.eps

    @property
    def leakage(self) -> float:
        return self._tuning.leakage

    def __repr__(self) -> str:
        return self._describe(self.step, eps=self.eps, leakage=self.leakage or None)


class RLS(AdaptiveFilter):
    """The recursive least-squares filter, which minimises the sum of forgetting^age |e|^2.

        k = P conj(v) / (forgetting + v . P conj(v)),   w <- w + k e,
        P <- (P - k (P conj(v))^H) / forgetting,        P0 = I / delta.

    By default delta is a thousandth of the power of the first input that is not zero. P is bounded
    against the input's level, so silence or a steady tone cannot wind it up. With the default
    delta, each of several inputs has a level of its own. The other arguments are as in `LMS`.

    >>> f = RLS(2)
    >>> y, e = f.process([1, 2, 0, -1] * 5, [1, 3, 2, -1] + [0, 3, 2, -1] * 4)
    >>> f.weights.round(3).tolist()
    [1.0, 1.0]
    """

    __slots__ = ()

    def __init__(
        self,
        taps: int,
        forgetting: float = 0.999,
        *,
        delta: float | None = None,
        weights: ArrayLike | None = None,
        inputs: int = 1,
        bank: int = 1,
    ) -> None:
        tuning = Tuning(eps=0.0 if delta is None else _checks.number(delta, "delta", above=0))
        super().__init__(Design(taps, inputs, bank, None, delta is None), tuning, weights)
        self._design = self._design._replace(balanced=delta is None and self.inputs > 1)
        self.forgetting = forgetting

    @property
    def forgetting(self) -> float:
        """The forgetting factor. It may be changed between blocks."""
        return self._tuning.forgetting

    @forgetting.setter
    def forgetting(self, value: float) -> None:
        self._retune(forgetting=_checks.number(value, "forgetting", above=0, at_most=1))

    @property
    def delta(self) -> float | None:
        return self._tuning.eps or None

    def __repr__(self) -> str:
        return self._describe(self.forgetting, delta=self.delta)
