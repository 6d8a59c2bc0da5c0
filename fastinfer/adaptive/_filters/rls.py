"""`RLS`. Its recursion is `_kernels.adaptive.rls`."""

from typing import Any

from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._kernels.adaptive.memory_layout import Parameters
from fastinfer.adaptive._filters.base import AdaptiveFilter
from fastinfer.adaptive._filters.memory import Structure


class RLS(AdaptiveFilter):
    """The recursive least-squares filter, which minimises the sum of forgetting^age |e|^2.

    With v, y and e as in `LMS`, and P = I / delta at the start, each sample does::

        k = P conj(v) / (forgetting + v . P conj(v)),    w <- w + k e,
        P <- (P - k (P conj(v))^H) / forgetting

    P is bounded against the input's level, so silence or a steady tone cannot wind it up.

    Parameters
    ----------
    taps : int
        The number of weights for each input.
    forgetting : float, default 0.999
        The forgetting factor lambda, above 0 and at most 1. The filter remembers about
        1 / (1 - forgetting) samples.
    delta : float, optional
        The regulariser. By default it is a thousandth of the power of the first input that is not
        zero, and each of several inputs has a level of its own.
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
    >>> from fastinfer.adaptive import RLS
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
        regulariser = 0.0 if delta is None else _checks.number(delta, "delta", above=0)
        structure = Structure(taps, inputs, bank, rule=None, auto_regularised=delta is None)
        super().__init__(structure, Parameters(regulariser=regulariser), weights)
        self._structure = self._structure._replace(scales_inputs=delta is None and self.inputs > 1)
        self.forgetting = forgetting

    @property
    def forgetting(self) -> float:
        """The forgetting factor. It may be changed between blocks."""
        return self._params.forgetting

    @forgetting.setter
    def forgetting(self, value: float) -> None:
        self._set_parameters(forgetting=_checks.number(value, "forgetting", above=0, at_most=1))

    @property
    def delta(self) -> float | None:
        """The regulariser, or None if the input's level sets it."""
        return self._params.regulariser or None

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"forgetting": self.forgetting, "delta": self.delta}

    def _init_from(self, settings: dict[str, Any]) -> None:
        RLS.__init__(self, **settings)

    def __repr__(self) -> str:
        return self._format(self.forgetting, delta=self.delta)
