"""`EchoCanceller` and its limits. The recursion is in `fastinfer._kernels.echo.kalman`."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
from numpy import empty, ndarray  # each `np.` would cost a short block 30 ns
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.echo import logical_state, stream, suppressor, tuning
from fastinfer._kernels.echo import state as kernel_state
from fastinfer._stored import State, Stored

SAMPLE_RATES = 8_000, 192_000
MAX_TAIL_MS = 4_000
MAX_DELAY_MS = 10_000
MAX_INPUTS = 8
_WORK_PER_CALL = 1 << 24  # samples times partitions; Ctrl-C is heard between calls, every 30 ms
_OVERHEAD_PARTITIONS = 16  # the work that a sample costs apart from the partitions

_Run: TypeAlias = Callable[[Array, Array, Array], bool]  # (far, mic, cleaned) -> all were finite


class EchoCanceller(Stored):
    """Remove from a microphone signal the echo of what a loudspeaker plays.

    ``cleaned = mic - h * far``, where the echo path h and its delay are learned on the way. Unless
    `suppress` is set, ``cleaned[n]`` uses no sample after n. The signals may have any levels.

    Parameters
    ----------
    sample_rate : float
        Of both signals, from 8,000 to 192,000 Hz.
    tail_ms : float, default 128
        How much of the room's reverberation is removed, up to 4,000 ms. The tail starts just
        before the delay that the canceller finds.
    max_delay_ms : float, default 1000
        The longest delay from `far` to `mic` that is looked for, up to 10,000 ms. With 0 the tail
        stays at lag 0, and must cover the delay too.
    suppress : bool, default False
        Whether to turn down, in each frequency band, the echo that the filter leaves. The output
        is then `latency` samples late.
    inputs : int, default 1
        The number of loudspeakers K, up to 8.

    Notes
    -----
    Two partitioned-block frequency-domain Kalman filters [1]_ [2]_ learn h from blocks of about
    4 ms: a slow one that holds through double talk, and a fast one that follows a changing room.
    In each partition and bin, with the far end X, the error E, the weight W and its variance V::

        S = sum V |X|^2 + a * (smoothed |E|^2)
        W <- A W + V conj(X) E / S
        V <- V (1 - b V |X|^2 / S) + Q

    The filters differ in a, b and the process noise Q. The transition A applies the estimated
    change of gain and the drift between the two sample clocks. The output mixes the filters by
    their recent errors, and takes nothing from `mic` until they have been seen to explain it.

    A phase-only cross-correlation [3]_ looks for the delay. Where it finds an echo that the filters
    do not explain, a fresh pair learns from the recent past, and takes over if it does better.
    `fastinfer.reference.echo` has the whole algorithm in NumPy.

    References
    ----------
    .. [1] G. Enzner and P. Vary, "Frequency-domain adaptive Kalman filter for acoustic echo
       control in hands-free telephones", Signal Processing 86(6), 2006.
    .. [2] F. Kuech, E. Mabande and G. Enzner, "State-space architecture of the
       partitioned-block-based acoustic echo controller", ICASSP, 2014.
    .. [3] C. Knapp and G. Carter, "The generalized correlation method for estimation of time
       delay", IEEE Transactions on Acoustics, Speech, and Signal Processing 24(4), 1976.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer.adaptive import EchoCanceller
    >>> far = np.random.default_rng(0).normal(size=32_000)
    >>> mic = np.convolve(far, [0, 0, 0.5, -0.25])[: len(far)]
    >>> aec = EchoCanceller(16_000, tail_ms=32)
    >>> cleaned = aec.process(far, mic)
    >>> bool(cleaned[-1000:].std() < 1e-3), aec.weights[2:4].round(2)
    (True, array([ 0.5 , -0.25]))
    >>> _ = aec.process(far, np.roll(mic, 4798))
    >>> aec.delay_ms
    300.0
    """

    _state: kernel_state.KernelState
    _suppressor: suppressor.SuppressorState | None
    _dtype: np.dtype[Any] | None
    _run: _Run | None

    def __init__(
        self,
        sample_rate: float,
        *,
        tail_ms: float = 128,
        max_delay_ms: float = 1000,
        suppress: bool = False,
        inputs: int = 1,
    ) -> None:
        low, high = SAMPLE_RATES
        self._rate = _checks.number(sample_rate, "sample_rate", at_least=low, at_most=high)
        self._tail_ms = _checks.number(tail_ms, "tail_ms", above=0, at_most=MAX_TAIL_MS)
        self._max_delay_ms = _checks.number(
            max_delay_ms, "max_delay_ms", at_least=0, at_most=MAX_DELAY_MS
        )
        self._suppress = bool(_checks.choice(suppress, "suppress", (False, True)))
        self._inputs = _checks.integer(inputs, "inputs", 1, MAX_INPUTS)
        self._start()

    @property
    def sample_rate(self) -> float:
        """The sample rate in Hz."""
        return self._rate

    @property
    def tail_ms(self) -> float:
        """How much reverberation is removed, in milliseconds."""
        return self._tail_ms

    @property
    def max_delay_ms(self) -> float:
        """The longest delay that is looked for, in milliseconds."""
        return self._max_delay_ms

    @property
    def suppress(self) -> bool:
        """Whether the echo that the filter leaves is suppressed."""
        return self._suppress

    @property
    def latency(self) -> int:
        """By how many samples the output is late: 0, or 10 to 20 ms with `suppress`."""
        return 0 if self._suppressor is None else int(self._suppressor.samples.shape[1])

    @property
    def delay_ms(self) -> float | None:
        """The delay of the echo's first strong arrival, or None while no echo is found."""
        start, taps = logical_state.tail(self._state)
        # Only the band of speech counts, since weights that no sound excites may be anything.
        width = self._state.mic_history.shape[1] // tuning.SEARCH_BLOCK
        powers = np.max([np.convolve(x, np.ones(width)) ** 2 for x in taps.T], axis=0)
        if not powers.any():
            return None
        first = int(np.argmax(powers >= tuning.ONSET_ENERGY * powers.max()))
        return 1000 * (start + first) / self._rate

    @property
    def weights(self) -> Array:
        """The echo path in use, from lag 0 to the tail's end: (taps,), or (taps, K)."""
        start, taps = logical_state.tail(self._state)
        if taps.any():
            taps *= self._state.scalars["mic"]["scale"] / self._state.scalars["far"]["scale"]
        taps = np.pad(taps, ((start, 0), (0, 0)))
        return taps[:, 0] if self._inputs == 1 else taps

    @property
    def drift_ppm(self) -> float:
        """The clock drift in parts per million: positive where the echo's delay shrinks."""
        return 1e6 * float(self._state.path_scalars["drift"][self._state.scalars["in_use"][0]])

    def process(self, far: ArrayLike, mic: ArrayLike, *, out: Array | None = None) -> Array:
        """Cancel the echo in the next N samples, and adapt to them.

        Any split into blocks gives the same result. A call that raises leaves the canceller as it
        was.

        Parameters
        ----------
        far : array_like, shape (N,) or (N, K)
            What the loudspeakers play, with a column for each.
        mic : array_like, shape (N,)
            What the microphone records at the same time.
        out : ndarray, shape (N,), optional
            Where to put the result, in its dtype. It may be `mic` itself.

        Returns
        -------
        ndarray, shape (N,)
            `mic` without the echo. The first samples set the dtype until `reset`: float32 if both
            signals are, else float64.

        Examples
        --------
        >>> from fastinfer.adaptive import EchoCanceller
        >>> EchoCanceller(16_000).process([0, 0, 0], [0.5, -0.25, 1])  # no far end, so no echo
        array([ 0.5 , -0.25,  1.  ])
        """
        dtype = self._dtype
        # A short block of a live stream costs less to cancel than to put through the full checks.
        if not (
            type(far) is type(mic) is ndarray
            and far.dtype is mic.dtype is dtype
            and far.strides == mic.strides == (mic.itemsize,)  # so 1-D, and contiguous
        ):
            far = _checks.array(far, "far", ndim=(1, 2), dtype=dtype, scan=False)
            mic = _checks.array(mic, "mic", ndim=1, dtype=dtype, scan=False)
            dtype = np.result_type(far, mic)
            far, mic = far.astype(dtype, copy=False), mic.astype(dtype, copy=False)
        count = len(mic)
        if len(far) != count or far.size != count * self._inputs:
            _checks.same_length(far=far, mic=mic)
            raise ValueError(
                f"far must have a column for each of inputs={self._inputs} loudspeakers, "
                f"not the shape {far.shape}"
            )
        cleaned = empty(count, dtype) if out is None else _target(out, far, mic)
        state, residual_state = self._state, self._suppressor
        if count <= self._samples_per_call:
            run = self._run or _bind_kernels(state, residual_state, mic.dtype)
            finite = run(far if far.ndim == 1 else far.ravel(), mic, cleaned)
        else:
            state = kernel_state.copied(state)  # so that an error or Ctrl-C leaves no trace
            residual_state = residual_state and kernel_state.copied(residual_state)
            run = _bind_kernels(state, residual_state, mic.dtype)
            finite = True
            for span in _parallel.spans(count, self._samples_per_call):
                finite = finite and run(far[span].ravel(), mic[span], cleaned[span])
        if not finite:
            _checks.finite(far, "far")
            _checks.finite(mic, "mic")
        if run is not self._run and count:
            self._state, self._suppressor = state, residual_state
            self._dtype, self._run = mic.dtype, run
        if out is None or out is cleaned:
            return cleaned
        out[:] = cleaned
        return out

    def compile(self, dtype: DTypeLike = np.float64) -> Self:
        """Compile the kernel now, so that the first block does not wait. No state changes.

        Parameters
        ----------
        dtype : dtype, default float64
            That of the blocks to come.

        Returns
        -------
        EchoCanceller
            This canceller.

        Examples
        --------
        >>> from fastinfer.adaptive import EchoCanceller
        >>> EchoCanceller(48_000).compile()
        EchoCanceller(48000, tail_ms=128)
        """
        smallest = EchoCanceller(self._rate, tail_ms=1, max_delay_ms=0, suppress=self._suppress)
        smallest.process(np.zeros(1, dtype), np.zeros(1, dtype))
        return self

    def reset(self) -> None:
        """Forget the echo path, its delay, the signals and their dtype.

        Examples
        --------
        >>> from fastinfer.adaptive import EchoCanceller
        >>> aec = EchoCanceller(16_000)
        >>> aec.reset()
        >>> bool(aec.weights.any())
        False
        """
        self._start()

    def _start(self) -> None:
        self._state = kernel_state.initial(
            self._rate, self._tail_ms, self._max_delay_ms, self._inputs
        )
        entries = self._state.path_filters.shape[1]
        self._samples_per_call = _WORK_PER_CALL // (entries + _OVERHEAD_PARTITIONS)
        block_size = kernel_state.block_size_at(self._rate)
        self._suppressor = suppressor.initial(block_size) if self._suppress else None
        self._dtype = self._run = None

    def _to_state(self) -> State:
        state = super()._to_state()
        settings = "_rate", "_tail_ms", "_max_delay_ms", "_suppress", "_inputs"
        for name in *settings, "_dtype", "_state", "_suppressor", "_run", "_samples_per_call":
            del state[name]
        state["echo_canceller"] = {
            "sample_rate": self._rate,
            "tail_ms": self._tail_ms,
            "max_delay_ms": self._max_delay_ms,
            "dtype": None if self._dtype is None else self._dtype.name,
            "suppressor": self._suppressor and logical_state.export_suppressor(self._suppressor),
            **logical_state.export(self._state),
        }
        return state

    def _from_state(self, state: State) -> None:
        own = state.pop("echo_canceller")
        self._rate, self._tail_ms = own["sample_rate"], own["tail_ms"]
        self._max_delay_ms, self._suppress = own["max_delay_ms"], own["suppressor"] is not None
        self._inputs = len(own["far"])
        self._start()
        self._dtype = None if own["dtype"] is None else np.dtype(own["dtype"])
        logical_state.restore(self._state, own)
        if self._suppressor:
            logical_state.restore_suppressor(self._suppressor, own["suppressor"])
        super()._from_state(state)

    def __repr__(self) -> str:
        options = f", max_delay_ms={self._max_delay_ms:g}" if self._max_delay_ms != 1000 else ""
        options += ", suppress=True" if self._suppress else ""
        options += f", inputs={self._inputs}" if self._inputs > 1 else ""
        return f"EchoCanceller({self._rate:g}, tail_ms={self._tail_ms:g}{options})"


def _bind_kernels(
    state: kernel_state.KernelState,
    residual_state: suppressor.SuppressorState | None,
    dtype: np.dtype[Any],
) -> _Run:
    """Return `stream.cancel_kernel` on this state, followed by any suppressor."""
    cancel = functools.partial(stream.cancel_kernel(dtype), state)
    if residual_state is None:
        return cancel
    suppress = functools.partial(suppressor.suppress_kernel(dtype), residual_state)

    def cancel_and_suppress(far: Array, mic: Array, cleaned: Array) -> bool:
        finite = cancel(far, mic, cleaned)
        if finite:
            suppress(mic, cleaned)
        return finite

    return cancel_and_suppress


def _target(out: Array, far: Array, mic: Array) -> Array:
    """Check `out`. Return it if the kernels can write there, and otherwise a new array."""
    _checks.instance(out, "out", np.ndarray)
    if out.dtype != mic.dtype:
        raise TypeError(f"out must have the result's dtype, {mic.dtype}, not {out.dtype}")
    if out.shape != mic.shape:
        raise ValueError(f"out must have the shape of mic, {mic.shape}, not {out.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    overlaps = np.may_share_memory(out, mic) or np.may_share_memory(out, far)
    return out if out.flags.carray and not overlaps else np.empty(len(mic), mic.dtype)
