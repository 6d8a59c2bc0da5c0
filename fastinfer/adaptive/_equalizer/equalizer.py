"""`Equalizer`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import DivergenceError, _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.levels import recent_decay
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.core.workspace import aligned_copy
from fastinfer._kernels.equalizer import stream as kernel
from fastinfer._stored import State, Stored
from fastinfer.adaptive._equalizer.signals import describe
from fastinfer.adaptive._equalizer.state import StreamState, load, logical_state
from fastinfer.constellations import Constellation

MAX_TAPS, MAX_RLS_TAPS = 1 << 16, 1 << 10
MAX_DELAY = 1 << 20
MAX_SAMPLES_PER_SYMBOL = 1 << 10
_SLICE_PRODUCTS = 1 << 24  # some 20 ms
_SLICE_SAMPLES = 1 << 15  # few enough to stay in the cache
_FORGETTING = 0.999
_IMPULSE, _IMPULSE_PEAKS = 30.0, 5.0  # an impulse outweighs this many mean, and greatest, signals
_PLAIN_EXPONENT = 20  # input within 2^-20 to 2^20 is taken as it is
_OWN_ATTRIBUTES = (
    "_c",
    "_algorithm",
    "_recursive",
    "_taps",
    "_hop",
    "_delay",
    "_step",
    "_signals",
    "_slice",
    "_state",
)


class Equalizer(Stored):
    """A linear channel equaliser that trains on known symbols and then follows its own decisions.

    Output n is y = w . v, where v holds the last `taps` samples up to the end of symbol period n,
    newest first. It estimates symbol n - `delay`; the default delay is half the filter's span. The
    error e is the training symbol, or else the signal of `c` nearest to y, less y.

    =========  ===========================================  ====================================
    algorithm  update                                       `step`
    =========  ===========================================  ====================================
    "nlms"     w += step e conj(v) / (eps + |v|^2)          below 2
    "lms"      w += step e conj(v)                          depends on the input's power
    "rls"      that of `RLS`                                forgetting (or 1 - forgetting)
    "cma"      w += step y (E|s|^4 / Es - |y|^2) conj(v)    depends on the input's power
    =========  ===========================================  ====================================

    The default step suits any input scale, starts large, and falls as the weights settle; it rises
    again when training shows that the channel has changed. The default forgetting is 0.999.
    With the default step, and with RLS, an impulse teaches nothing while it is in the window, and
    the weights are rescaled when a sudden change of level has led the decisions astray.
    Training starts from zero weights. Without training, the start is one weight that brings the
    input's power to Es. CMA needs no training, and turns its output onto the constellation, up to
    the rotations that leave that unchanged. It measures y and s from the constellation's mean.

    Parameters
    ----------
    c : Constellation
        The signals that are sent, on a line or in the plane.
    taps : int
        The length of the filter, in samples.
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
        delay: int | None = None,
        samples_per_symbol: int = 1,
        algorithm: str = "nlms",
        step: float | None = None,
    ) -> None:
        self._c = _checks.instance(c, "c", Constellation)
        self._algorithm = _checks.choice(algorithm, "algorithm", kernel.ALGORITHMS)
        self._recursive = algorithm == "rls"
        self._taps = _checks.integer(taps, "taps", 1, MAX_RLS_TAPS if self._recursive else MAX_TAPS)
        hop = _checks.integer(samples_per_symbol, "samples_per_symbol", 1, MAX_SAMPLES_PER_SYMBOL)
        delay = self._taps // (2 * hop) if delay is None else delay
        self._hop, self._delay = hop, _checks.integer(delay, "delay", 0, MAX_DELAY)
        limits = {"nlms": {"below": 2}, "rls": {"at_most": 1}}.get(algorithm, {})
        self._step = None if step is None else _checks.number(step, "step", above=0, **limits)
        self._signals = describe(c)
        work = self._taps ** (1 + self._recursive) + (0 if self._signals.columns else len(c))
        self._slice = max(1, min(_SLICE_PRODUCTS // work, _SLICE_SAMPLES // hop))
        self._state = None

    @property
    def taps(self) -> int:
        """The length of the filter, in samples."""
        return self._taps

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
        """A copy of the weights, newest tap first, as `scipy.signal.lfilter` takes them."""
        if (state := self._state) is None:
            return np.zeros(self._taps)
        start = SLOTS * kernel.vector_lanes(state.held.dtype)
        weights = state.record[start:][: 2 * self._taps].view(state.held.dtype)[::-1]
        weights = weights * complex(state.status["turn"][0]) / (state.unit or 1.0)
        return np.array(weights if state.is_complex else weights.real)

    def reset(self) -> None:
        """Forget the weights, the input and any training. The next block sets the precision."""
        self._state = None

    def process(self, z: ArrayLike, *, training: ArrayLike | None = None) -> tuple[Array, Array]:
        """Equalise a block of any length; return each symbol's estimate and the nearest signal.

        A symbol period that is split between blocks belongs to the block in which it ends.

        Parameters
        ----------
        z : array_like
            The received samples, of shape (N,), or (N, 2) for a constellation given as pairs.
        training : array_like of int, optional
            The indices of the first symbols sent during this block, not shifted by the delay.
            Those that no output has used yet carry over.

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
        shape = z.shape[1:]
        if shape:
            z = self._from_rows(z)
        state = self._state or self._start(np.promote_types(z.dtype, np.complex64))
        is_complex, unit = state.is_complex or z.dtype.kind == "c", state.unit or _unit(z)
        known = state.known if training is None else self._merged(state.known, training)
        status, record = state.status.copy(), aligned_copy(state.record)
        soft, indices, held = self._run(
            StreamState(status, record, state.held, known, unit, True), z
        )
        if len(z) or len(known) > len(state.known) or self._state:
            self._state = StreamState(status, record, held, known[len(soft) :], unit, is_complex)
        if shape == (2,):
            return soft.view(soft.real.dtype).reshape(-1, 2), indices
        return (soft if is_complex else soft.real.copy()).reshape(len(soft), *shape), indices

    def _run(self, state: StreamState, z: Array) -> tuple[Array, Array, Array]:
        """Run the kernel a slice at a time; return its results and the samples to hold."""
        dtype, hop, held = state.held.dtype, self._hop, state.held
        reach = max(self._taps - hop, 0)  # how far a window starts before its symbol period
        skip, margin = max(hop - self._taps, 0), kernel.vector_lanes(dtype) // 2
        count = (len(held) - reach + len(z)) // hop
        soft, indices = np.empty(count, dtype), np.empty(count, np.int64)
        if self._step and self._algorithm in ("lms", "cma"):
            state.status["step"] = self._step * state.unit * state.unit
        equalize, signals = kernel.equalizer(dtype, self._recursive), self._signals
        tables = signals.constants.astype(dtype), signals.table.astype(state.record.dtype)
        done = 0
        for span in _parallel.spans(len(z), self._slice * hop):
            x = np.zeros(len(held) + span.stop - span.start + 2 * margin, dtype)
            x[margin : margin + len(held)] = held
            with np.errstate(over="ignore"):  # the kernel refuses what has become infinite
                new = z[span] if state.unit in (0, 1) else z[span] / np.float64(state.unit)
                x[margin + len(held) : -margin] = new
            ready = (len(x) - 2 * margin - reach) // hop
            now = slice(done, done + ready)
            results = state.known[now], soft[now], indices[now]
            good = equalize(state.status, state.record, *tables, signals.labels, x[skip:], *results)
            if good < ready:
                raise self._failure(z, done + good, len(state.held) - reach, x, state.unit)
            held, done = x[margin + ready * hop : -margin].copy(), done + ready
        return soft, indices, held

    def _start(self, dtype: np.dtype[Any]) -> StreamState:
        signals, taps, hop = self._signals, self._taps, self._hop
        if dtype == np.complex64 and not 1e-12 < self._c.energy < 1e12:
            raise ValueError(f"c has the energy {self._c.energy:g}, which needs z in float64")
        step = self._step or 0.0
        if self._recursive:
            step = max(step, 1 - step) if step else _FORGETTING
        crest = (self._c.coordinates**2).sum(axis=1).max() / self._c.energy
        scatter = self._c.coordinates.shape[1] * self._c.min_distance**2 / 12  # of random outputs
        settings = {
            "algorithm": kernel.ALGORITHMS.index(self._algorithm),
            "taps": taps,
            "hop": hop,
            "spike": max(taps - (self._delay + 1) * hop, 0),
            "columns": signals.columns,
            "order": signals.order,
            "step": step,
            "recent_decay": recent_decay(taps),
            "energy": self._c.energy,
            "modulus": signals.modulus,
            # CMA and decisions on a ring recover from a real fall in level, so they go on.
            # A short window is often quiet by chance.
            "bridges": self._algorithm != "cma" and not signals.on_a_ring and taps >= 4 * hop,
            "impulse": max(_IMPULSE, _IMPULSE_PEAKS * crest),
            "turn": 1,
            "clear_miss": 0 if signals.on_a_ring else min(scatter * 0.6, self._c.energy / 4),
            "stray_miss": scatter * 7,
        }
        status = np.zeros(1, kernel.STATUS)
        for name, value in settings.items():
            status[name] = value
        record = np.zeros(kernel.record_length(taps, dtype, self._recursive), np.finfo(dtype).dtype)
        held, known = np.zeros(max(taps - hop, 0), dtype), np.full(self._delay, kernel.UNSENT)
        is_complex = self._c.coordinates.shape[1] == 2
        return StreamState(status, record, held, known, 0.0, is_complex)

    def _from_rows(self, z: Array) -> Array:
        if z.shape[1] == 1:
            return z[:, 0]
        if z.shape[1:] != self._c.points.shape[1:] or z.dtype.kind == "c":
            pairs = " or real of shape (N, 2)" if self._c.points.shape[1:] == (2,) else ""
            raise ValueError(f"z must be 1-D{pairs}, not {z.dtype} of shape {z.shape}")
        return z.view(np.promote_types(z.dtype, np.complex64))[:, 0]

    def _merged(self, known: Array, training: ArrayLike) -> Array:
        """Put `training` among the symbols already known, `delay` outputs ahead."""
        symbols = _checks.unmasked(training, "training")
        wanted = f"training must hold indices into the constellation, 0 to {len(self._c) - 1}"
        if symbols.dtype.kind == "c":
            raise TypeError(f"{wanted}, not {symbols.dtype} signals")
        if symbols.dtype.kind not in "iu" or symbols.ndim != 1:
            symbols = _checks.array(symbols, "training", ndim=1)
        bad = (symbols < 0) | (symbols >= len(self._c))
        if symbols.dtype.kind == "f":
            bad |= symbols != np.rint(symbols)
        if bad.any():
            at = _checks.first_index(bad)
            raise ValueError(f"{wanted}: index {at} is {symbols[at]}")
        stop = self._delay + len(symbols)
        merged = np.full(max(stop, len(known)), kernel.UNKNOWN)
        merged[: len(known)] = known
        merged[self._delay : stop] = symbols
        return merged

    def _failure(self, z: Array, output: int, waiting: int, x: Array, unit: float) -> Exception:
        """Say why the kernel stopped at `output`; `x` is the slice that it was given."""
        sample = (output + 1) * self._hop - waiting - 1
        if self._step is None or self._algorithm not in ("lms", "cma") or not np.isfinite(x).all():
            return ValueError(
                f"z near index {sample} is so loud, after its start, that it overflows"
            )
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
            self._state = load(self._start(np.dtype(running["weights"].dtype.char)), running)

    def __repr__(self) -> str:
        return (
            f"Equalizer({self._c!r}, {self._taps}, delay={self._delay}, "
            f"samples_per_symbol={self._hop}, algorithm={self._algorithm!r}, step={self._step})"
        )


def _unit(z: Array) -> float:
    """Return a power of two that brings the first signal near 1, or 0 if there is none."""
    start = int(np.argmax(z != 0)) if len(z) and not z[0] else 0
    first = z[start : start + _SLICE_SAMPLES]
    peak = float(np.maximum(abs(first.real), abs(first.imag)).max(initial=0))
    exponent = math.frexp(peak)[1] - 1
    return 0.0 if not peak else 1.0 if abs(exponent) < _PLAIN_EXPONENT else 2.0**exponent
