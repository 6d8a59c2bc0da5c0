"""`Equalizer`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.equalizer.evidence import FIT, MAX_DOUBT
from fastinfer._kernels.equalizer.layout import ALGORITHMS, BLOCK, FRONT
from fastinfer._stored import State, Stored
from fastinfer.adaptive._equalizer.arguments import from_rows, input_scale, with_training
from fastinfer.adaptive._equalizer.receiver import Receiver, Settings
from fastinfer.adaptive._equalizer.signals import describe
from fastinfer.constellations import Constellation

MAX_TAPS, MAX_RLS_TAPS = 1 << 16, 1 << 10
MAX_CARRIER = 0.05
MAX_DELAY = 1 << 20
MAX_SAMPLES_PER_SYMBOL = 1 << 10


class Equalizer(Stored):
    """A channel equaliser that trains on known symbols and then follows its own decisions.

    Output n is y = w . v, where v holds the last `taps` samples up to the end of symbol period n,
    newest first, and then the last `feedback` symbols. It estimates symbol n - `delay`. The error e
    is the training symbol, or else the signal of `c` nearest to y, less y.

    =========  ===========================================  ====================================
    algorithm  update                                       `step`
    =========  ===========================================  ====================================
    "nlms"     w += step e conj(v) / (eps + |v|^2)          below 2
    "lms"      w += step e conj(v)                          depends on the input's power
    "rls"      that of `RLS`                                forgetting (or 1 - forgetting)
    "cma"      w += step y (E|s|^4 / Es - |y|^2) conj(v)    depends on the input's power
    =========  ===========================================  ====================================

    The default step suits any input scale. With it, and with RLS, the equaliser keeps the filter
    that last did well, and so recovers from impulses, dropouts, idle symbols and changes of level.
    When training shows a new channel, a new filter takes over. A number for `step` gives the
    textbook recursion.

    Training starts from zero weights. Without training, the start is one weight that brings the
    input's power to Es. CMA needs no training, and turns its output onto the constellation, up to
    the rotations that leave that unchanged. It measures y and s from the constellation's mean.

    Parameters
    ----------
    c : Constellation
        The signals that are sent, on a line or in the plane.
    taps : int
        The length of the filter, in samples.
    feedback : int, default 0
        The number of past decisions that are fed back. They undo a channel with a deep notch.
    carrier : float, default 0
        The natural frequency of a second-order phase loop, in cycles a symbol, or 0 for none.
        0.005 suits most links. Training takes up a frequency offset of a few times that.
    delay : int, optional
        The decision delay, in symbols. The default is ``taps // (2 * samples_per_symbol)``.
    samples_per_symbol : int, default 1
        Above 1, the equaliser is fractionally spaced.
    algorithm : {"nlms", "lms", "rls", "cma"}, default "nlms"
        The update, as in the table.
    step : float, optional
        A constant step, or the forgetting factor of RLS, in place of the default.

    References
    ----------
    .. [1] S. U. H. Qureshi, "Adaptive equalization", Proc. IEEE 73(9), 1985.
    .. [2] D. N. Godard, "Self-recovering equalization and carrier tracking in two-dimensional
       data communication systems", IEEE Trans. Commun. 28(11), 1980.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer.adaptive import Equalizer
    >>> from fastinfer.constellations import qam
    >>> c, sent = qam(16), np.random.default_rng(0).integers(16, size=3000)
    >>> z = np.convolve(c.points[sent], [1, 0.4j, -0.2])[: len(sent)]
    >>> eq = Equalizer(c, 11)
    >>> soft, indices = eq.process(z, training=sent[:300])
    >>> eq.delay, bool((indices[305:] == sent[300:-5]).all())
    (5, True)
    """

    def __init__(
        self,
        c: Constellation,
        taps: int,
        *,
        feedback: int = 0,
        carrier: float = 0.0,
        delay: int | None = None,
        samples_per_symbol: int = 1,
        algorithm: str = "nlms",
        step: float | None = None,
    ) -> None:
        describe(_checks.instance(c, "c", Constellation))
        algorithm = _checks.choice(algorithm, "algorithm", ALGORITHMS)
        most = MAX_RLS_TAPS if algorithm == "rls" else MAX_TAPS
        taps = _checks.integer(taps, "taps", 1, most)
        feedback = _checks.integer(feedback, "feedback", 0, most - taps)
        carrier = _checks.number(carrier, "carrier", at_least=0, at_most=MAX_CARRIER)
        hop = _checks.integer(samples_per_symbol, "samples_per_symbol", 1, MAX_SAMPLES_PER_SYMBOL)
        delay = _checks.integer(
            taps // (2 * hop) if delay is None else delay, "delay", 0, MAX_DELAY
        )
        limits = {"nlms": {"below": 2}, "rls": {"at_most": 1}}.get(algorithm, {})
        step = None if step is None else _checks.number(step, "step", above=0, **limits)
        self._settings = Settings(c, taps, feedback, carrier, delay, hop, algorithm, step)
        self._receiver: Receiver | None = None

    @property
    def taps(self) -> int:
        """The length of the filter, in samples."""
        return self._settings.taps

    @property
    def feedback(self) -> int:
        """The number of past decisions that are fed back."""
        return self._settings.feedback

    @property
    def carrier(self) -> float:
        """The natural frequency of the phase loop, in cycles a symbol."""
        return self._settings.carrier

    @property
    def delay(self) -> int:
        """Output n estimates symbol n - delay."""
        return self._settings.delay

    @property
    def samples_per_symbol(self) -> int:
        """The number of input samples to an output."""
        return self._settings.samples_per_symbol

    @property
    def weights(self) -> Array:
        """A copy of the forward weights, newest tap first, as `scipy.signal.lfilter` takes them.

        They leave out the phase of the `carrier` loop.
        """
        if (receiver := self._receiver) is None:
            return np.zeros(self.taps)
        gain = complex(receiver.filters["gain"][FRONT])
        factor = abs(gain) if self.carrier or receiver.dtype.kind == "f" else gain
        return np.asarray(receiver.views()["weights"][FRONT] * factor / (receiver.unit or 1.0))

    @property
    def feedback_weights(self) -> Array:
        """A copy of the weights by which past symbols are added to the output, newest first."""
        if (receiver := self._receiver) is None:
            return np.zeros(self.feedback)
        return np.array(receiver.views()["feedback_weights"][FRONT])

    @property
    def locked(self) -> bool:
        """Whether the last 128 or so outputs lay close enough to the signals to be trusted.

        It is false if they missed most of the last few training symbols. Decisions alone cannot
        show a rotation that maps the constellation onto itself.
        """
        if (receiver := self._receiver) is None:
            return False
        front, limit = receiver.filters[FRONT], FIT * BLOCK * receiver.status["chance_error"][0]
        return bool(front["fits"] > 1 and front["error"] < limit and front["doubt"] < MAX_DOUBT)

    @property
    def frequency(self) -> float:
        """The input's frequency offset as the `carrier` loop finds it, in cycles a symbol."""
        if (receiver := self._receiver) is None or not self.carrier:
            return 0.0
        front = receiver.filters[FRONT]
        turn = receiver.status["mean_frequency"][0] if front["sound"] else front["frequency"]
        return -math.atan(turn / 2) / math.pi

    def reset(self) -> None:
        """Forget the weights, the input and any training. The next block sets the precision."""
        self._receiver = None

    def process(
        self, z: ArrayLike, *, training: ArrayLike | None = None, adapt: bool = True
    ) -> tuple[Array, Array]:
        """Equalise a block of any length; return each symbol's estimate and the nearest signal.

        A symbol period that is split between blocks belongs to the block in which it ends.

        Parameters
        ----------
        z : array_like
            The received samples, of shape (N,), or (N, 2) for a constellation given as pairs.
        training : array_like of int, optional
            The indices of the first symbols sent during this block, not shifted by the delay.
            Those that no output has used yet carry over.
        adapt : bool, default True
            False freezes the weights. The `carrier` loop and `locked` go on.

        Returns
        -------
        soft : ndarray
            The filter's output, one for each symbol period that ends in this block.
        indices : ndarray of int64
            The index of the signal nearest to each output.

        Raises
        ------
        fastinfer.DivergenceError
            If a constant LMS or CMA step is too large. The equaliser is left as it was.
        """
        z = _checks.array(z, "z", ndim=(1, 2), allow_complex=True)
        if not isinstance(adapt, bool | np.bool_):
            raise TypeError(f"adapt must be True or False, not {type(adapt).__name__}")
        c, shape = self._settings.c, z.shape[1:]
        if shape:
            z = from_rows(c, z)
        receiver = self._receiver_for(z)
        known = receiver.known
        if training is not None:
            known = with_training(c, known, training, self.delay)
        is_news = len(z) or len(known) > len(receiver.known)
        soft, indices = receiver.run(z, known, receiver.unit or input_scale(z), adapt)
        if is_news:
            self._receiver = receiver
        if shape == (2,):
            return soft.view(soft.real.dtype).reshape(-1, 2), indices
        return soft.reshape(len(soft), *shape), indices

    def _receiver_for(self, z: Array) -> Receiver:
        """Return the receiver, or a new one. A real one turns complex when its input does."""
        old = self._receiver
        if old is None:
            is_planar = self._settings.c.coordinates.shape[1] == 2
            return Receiver(self._settings, np.promote_types(z.dtype, "F" if is_planar else "f"))
        if z.dtype.kind == "c" and old.dtype.kind == "f":
            dtype = np.promote_types(old.dtype, np.complex64)
            return Receiver(self._settings, dtype).load(old.logical_state())
        return old

    def _to_state(self) -> State:
        state = super()._to_state()
        del state["_settings"], state["_receiver"]
        running = None if self._receiver is None else self._receiver.logical_state()
        return state | {"equalizer_settings": self._settings._asdict(), "equalizer_state": running}

    def _from_state(self, state: State) -> None:
        settings, running = state.pop("equalizer_settings"), state.pop("equalizer_state")
        super()._from_state(state)
        Equalizer.__init__(self, **settings)
        if running is not None:
            dtype = np.dtype(running["delay_line"].dtype.char)
            self._receiver = Receiver(self._settings, dtype).load(running)

    def __repr__(self) -> str:
        c, taps, feedback, carrier, delay, hop, algorithm, step = self._settings
        options = {"feedback": feedback, "carrier": carrier}
        given = "".join(f"{name}={value}, " for name, value in options.items() if value)
        return (
            f"Equalizer({c!r}, {taps}, {given}delay={delay}, "
            f"samples_per_symbol={hop}, algorithm={algorithm!r}, step={step})"
        )
