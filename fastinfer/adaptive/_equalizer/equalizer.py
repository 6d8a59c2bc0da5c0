"""`Equalizer`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import DivergenceError, _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.levels import recent_decay
from fastinfer._kernels.adaptive.rls_matrix import max_inflation
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.equalizer import layout
from fastinfer._kernels.equalizer.decisions import POINTS
from fastinfer._kernels.equalizer.layout import BLOCK, FRONT
from fastinfer._kernels.equalizer.stream import equalizer
from fastinfer._stored import State, Stored
from fastinfer.adaptive._equalizer.arguments import from_rows, input_scale, with_training
from fastinfer.adaptive._equalizer.signals import describe
from fastinfer.adaptive._equalizer.state import StreamState, load, logical_state
from fastinfer.constellations import Constellation

MAX_TAPS, MAX_RLS_TAPS = 1 << 16, 1 << 10
MAX_CARRIER = 0.05
MAX_DELAY = 1 << 20
MAX_SAMPLES_PER_SYMBOL = 1 << 10
_SLICE_PRODUCTS = 1 << 24  # some 20 ms
_SLICE_SAMPLES = 1 << 14  # few enough to stay in the cache
_FORGETTING = 0.999
_OWN_ATTRIBUTES = (
    "_c",
    "_algorithm",
    "_recursive",
    "_taps",
    "_feedback",
    "_carrier",
    "_hop",
    "_delay",
    "_step",
    "_signals",
    "_slice",
    "_state",
)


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
        0.005 suits most links, and takes up a frequency offset of that size.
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

    _state: StreamState | None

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
        self._c = _checks.instance(c, "c", Constellation)
        self._algorithm = _checks.choice(algorithm, "algorithm", layout.ALGORITHMS)
        self._recursive = algorithm == "rls"
        most = MAX_RLS_TAPS if self._recursive else MAX_TAPS
        self._taps = _checks.integer(taps, "taps", 1, most)
        self._feedback = _checks.integer(feedback, "feedback", 0, most - self._taps)
        self._carrier = _checks.number(carrier, "carrier", at_least=0, at_most=MAX_CARRIER)
        hop = _checks.integer(samples_per_symbol, "samples_per_symbol", 1, MAX_SAMPLES_PER_SYMBOL)
        delay = self._taps // (2 * hop) if delay is None else delay
        self._hop, self._delay = hop, _checks.integer(delay, "delay", 0, MAX_DELAY)
        limits = {"nlms": {"below": 2}, "rls": {"at_most": 1}}.get(algorithm, {})
        self._step = None if step is None else _checks.number(step, "step", above=0, **limits)
        self._signals = describe(c)
        size = self._taps + self._feedback
        work = size ** (1 + self._recursive) + (0 if self._signals.is_grid else len(c))
        self._slice = max(1, min(_SLICE_PRODUCTS // work, _SLICE_SAMPLES // hop))
        self._state = None

    @property
    def taps(self) -> int:
        """The length of the filter, in samples."""
        return self._taps

    @property
    def feedback(self) -> int:
        """The number of past decisions that are fed back."""
        return self._feedback

    @property
    def carrier(self) -> float:
        """The natural frequency of the phase loop, in cycles a symbol."""
        return self._carrier

    @property
    def delay(self) -> int:
        """Output n estimates symbol n - delay."""
        return self._delay

    @property
    def samples_per_symbol(self) -> int:
        """The number of input samples to an output."""
        return self._hop

    @property
    def weights(self) -> Array:
        """A copy of the forward weights, newest tap first, as `scipy.signal.lfilter` takes them.

        They leave out the phase of the `carrier` loop.
        """
        if (state := self._state) is None:
            return np.zeros(self._taps)
        gain = complex(state.filters["gain"][FRONT])
        weights = state.weights(FRONT)[0] * (abs(gain) if self._carrier else gain)
        weights = weights / (state.unit or 1.0)
        return np.array(weights if state.is_complex else weights.real)

    @property
    def feedback_weights(self) -> Array:
        """A copy of the weights by which past symbols are added to the output, newest first."""
        if (state := self._state) is None:
            return np.zeros(self._feedback)
        weights = state.weights(FRONT)[1]
        return np.array(weights if state.is_complex else weights.real)

    @property
    def locked(self) -> bool:
        """Whether the last 128 or so outputs lay close enough to the signals to be trusted.

        Decisions cannot show a rotation that maps the constellation onto itself.
        """
        if (state := self._state) is None:
            return False
        has_failed = not state.filters["error"][FRONT] < BLOCK * self._signals.lock_error
        return bool(state.status["fits"][0] > 1) and not has_failed

    @property
    def frequency(self) -> float:
        """The input's frequency offset as the `carrier` loop finds it, in cycles a symbol."""
        if (state := self._state) is None or not self._carrier:
            return 0.0
        has_mean = self.locked and state.status["frequency_count"][0]
        turn = state.status["mean_frequency"][0] if has_mean else state.filters["frequency"][FRONT]
        return -math.atan(turn / 2) / math.pi

    def reset(self) -> None:
        """Forget the weights, the input and any training. The next block sets the precision."""
        self._state = None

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
        shape = z.shape[1:]
        if shape:
            z = from_rows(self._c, z)
        state = self._state or self._start(np.promote_types(z.dtype, np.complex64))
        is_complex, unit = state.is_complex or z.dtype.kind == "c", state.unit or input_scale(z)
        known = state.known
        if training is not None:
            known = with_training(self._c, known, training, self._delay)
        is_news = len(z) or len(known) > len(state.known)
        arrays = state.working_arrays()
        soft, indices, held = self._run(
            StreamState(*arrays, state.held, known, unit, True), z, adapt
        )
        if is_news:
            self._state = StreamState(*arrays, held, known[len(soft) :], unit, is_complex)
        if shape == (2,):
            return soft.view(soft.real.dtype).reshape(-1, 2), indices
        return (soft if is_complex else soft.real.copy()).reshape(len(soft), *shape), indices

    @property
    def _history(self) -> int:
        """The samples kept from before a symbol period: for its window, and a block's before it."""
        return max(self._taps - self._hop, 0) + BLOCK * self._hop

    def _run(self, state: StreamState, z: Array, adapt: bool) -> tuple[Array, Array, Array]:
        """Run the kernel a slice at a time; return its results and the samples to hold."""
        dtype, real, hop, held = state.held.dtype, state.records.dtype, self._hop, state.held
        history, skip, lanes = self._history, max(hop - self._taps, 0), layout.vector_lanes(dtype)
        count = (len(held) - history + len(z)) // hop
        soft, indices = np.empty(count, dtype), np.empty(count, np.int64)
        if self._step and not self._recursive and state.unit not in (0, 1):
            self._rescale_step(state, self._step)
        kernel, signals = equalizer(dtype, self._recursive), self._signals
        window_size = 3 * lanes + 2 * layout.padded_size(self._taps + self._feedback, dtype)
        window = aligned_zeros(window_size, real) if self._recursive else np.empty(0, real)
        reals = signals.constants.view(float), signals.table, signals.clearances
        tables = *(table.astype(real) for table in reals), signals.labels
        spares = np.empty(BLOCK, dtype), np.empty(BLOCK, np.int64)
        fixed = *state[:4], window, *tables, *spares
        buffer = np.empty(history + hop + min(len(z), self._slice * hop) + lanes, dtype)
        done = unsent = 0
        if len(state.known) and state.known[0] == layout.UNSENT:
            unsent = int((state.known[:count] == layout.UNSENT).sum())
            soft[:unsent], indices[:unsent] = 0, np.argmin(abs(signals.constants[POINTS:]))
        for span in _parallel.spans(len(z), self._slice * hop):
            end = len(held) + span.stop - span.start
            x = buffer[: end + lanes]
            x[: len(held)], x[end:] = held, 0
            with np.errstate(over="ignore"):  # the kernel refuses what has become infinite
                new = z[span] if state.unit in (0, 1) else z[span] / np.float64(state.unit)
                x[len(held) : end] = new
            ready = (end - history) // hop
            now = slice(min(max(done, unsent), done + ready), done + ready)
            samples = x[skip + (now.start - done) * hop :]
            good = now.start + kernel(
                *fixed, samples, state.known[now], adapt, soft[now], indices[now]
            )
            if good < now.stop:
                raise self._failure(z, soft, good, state, x)
            held, done = x[ready * hop : end].copy(), now.stop
        return soft, indices, held

    def _rescale_step(self, state: StreamState, step: float) -> None:
        """Make a constant step act on z / unit as it would on z."""
        state.status["balance"] = min(1 / state.unit / state.unit, np.finfo(state.held.dtype).max)
        if self._algorithm != "nlms":
            state.status["step"] = step * state.unit * state.unit

    def _start(self, dtype: np.dtype[Any]) -> StreamState:
        taps, feedback, hop = self._taps, self._feedback, self._hop
        if dtype == np.complex64 and not 1e-12 < self._c.energy < 1e12:
            raise ValueError(f"c has the energy {self._c.energy:g}, which needs z in float64")
        step = self._step or 0.0
        if self._recursive:
            step = max(step, 1 - step) if step else _FORGETTING
        settings = {
            "algorithm": layout.ALGORITHMS.index(self._algorithm),
            "taps": taps,
            "feedback": feedback,
            "feedback_offset": 2 * taps if self._recursive else layout.padded_size(taps, dtype),
            "hop": hop,
            "spike": max(taps - (self._delay + 1) * hop, 0),
            "step": step,
            "balance": self._step is not None,
            "recent_decay": recent_decay(taps + feedback),
            "max_inflation": max_inflation(dtype),
            "bandwidth": math.tau * self._carrier,
            "recovers": self._step is None,
            "usual_error": math.inf,
        }
        status = np.zeros(1, layout.STATUS)
        for name, value in (self._signals._asdict() | settings).items():
            if name in (layout.STATUS.fields or ()):
                status[name] = value
        filters = np.zeros(layout.PROBE + 1, layout.FILTER)
        filters["gain"], filters["high"], filters["least"] = 1, math.inf, math.inf
        real = np.finfo(dtype).dtype
        length = layout.record_length(taps, feedback, dtype, self._recursive)
        records = np.zeros((len(filters), length), real)
        lines = np.zeros((len(filters), 2 * feedback), real)
        held, known = np.zeros(self._history, dtype), np.full(self._delay, layout.UNSENT)
        is_complex = self._c.coordinates.shape[1] == 2
        return StreamState(status, filters, records, lines, held, known, 0.0, is_complex)

    def _failure(self, z: Array, soft: Array, good: int, state: StreamState, x: Array) -> Exception:
        """Say why the kernel stopped after `good` outputs; `x` is the slice that it was given."""
        unit, can_diverge = state.unit, self._step and self._algorithm in ("lms", "cma")
        if not (can_diverge and math.isfinite(state.filters["energy"][FRONT])):
            loudest = np.argmax(np.maximum(abs(z.real), abs(z.imag)))
            return ValueError(
                f"z near index {loudest} is so loud, after its start, that it overflows"
            )
        is_sane = abs(soft[good : good + BLOCK]) < 100 * math.sqrt(self._c.energy)
        waiting = len(state.held) - self._history
        sample = (good + int(np.argmin(is_sane)) + 1) * self._hop - waiting - 1
        powers = np.cumsum(abs(x.astype(np.complex128)) ** 2)
        energy = np.max(powers - np.pad(powers, (self._taps, 0))[: len(x)]) * unit * unit
        stable = 1 / energy if self._algorithm == "lms" else 0.02 / energy / self._signals.modulus
        return DivergenceError(
            f"{self!r} diverged at sample {sample} of this block; "
            f"a step of {stable:.2g} would be stable, as would the default"
        )

    def _to_state(self) -> State:
        others = {k: v for k, v in super()._to_state().items() if k not in _OWN_ATTRIBUTES}
        settings = {
            "c": self._c,
            "taps": self._taps,
            "feedback": self._feedback,
            "carrier": self._carrier,
            "delay": self._delay,
            "samples_per_symbol": self._hop,
            "algorithm": self._algorithm,
            "step": self._step,
        }
        running = None if self._state is None else logical_state(self._state)
        return others | {"equalizer_settings": settings, "equalizer_state": running}

    def _from_state(self, state: State) -> None:
        settings = state.pop("equalizer_settings")
        running = state.pop("equalizer_state")
        super()._from_state(state)
        Equalizer.__init__(self, **settings)
        if running is not None:
            self._state = load(self._start(np.dtype(running["delay_line"].dtype.char)), running)

    def __repr__(self) -> str:
        options = {"feedback": self._feedback, "carrier": self._carrier}
        given = "".join(f"{name}={value}, " for name, value in options.items() if value)
        return (
            f"Equalizer({self._c!r}, {self._taps}, {given}delay={self._delay}, "
            f"samples_per_symbol={self._hop}, algorithm={self._algorithm!r}, step={self._step})"
        )
