"""`EchoCanceller` and its limits. The recursion is in `fastinfer._kernels.echo.kalman`."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.echo import logical_state, stream
from fastinfer._kernels.echo import state as kernel_state
from fastinfer._stored import State, Stored

SAMPLE_RATES = 8_000, 192_000
MAX_TAIL_MS = 4_000
MAX_INPUTS = 8
# Rounded to a power of two samples. Shorter blocks adapt sooner, and need more partitions.
_BLOCK_SECONDS = 0.0035
_PRE_EMPHASIS_DECAY = 4000.0  # per second: the filter 1 - 0.78 / z at 16 kHz
_WORK_PER_CALL = 1 << 24  # samples times partitions; Ctrl-C is heard between calls, every 30 ms
_OVERHEAD_PARTITIONS = 8  # the work that a sample costs apart from the partitions


class EchoCanceller(Stored):
    """Remove from a microphone signal the echo of what a loudspeaker plays.

    ``cleaned = mic - h * far``, where the echo path h is learned on the way. Nothing is gated or
    suppressed, ``cleaned[n]`` uses no sample after n, and the signals may have any levels.

    Parameters
    ----------
    sample_rate : float
        Of both signals, from 8,000 to 192,000 Hz.
    tail_ms : float, default 128
        The length of h, up to 4,000 ms. It must cover the delay from `far` to `mic` as well as
        the room's reverberation.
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
    `fastinfer.reference.echo` has the whole algorithm in NumPy.

    References
    ----------
    .. [1] G. Enzner and P. Vary, "Frequency-domain adaptive Kalman filter for acoustic echo
       control in hands-free telephones", Signal Processing 86(6), 2006.
    .. [2] F. Kuech, E. Mabande and G. Enzner, "State-space architecture of the
       partitioned-block-based acoustic echo controller", ICASSP, 2014.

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
    """

    _state: kernel_state.KernelState
    _dtype: np.dtype[Any] | None

    def __init__(self, sample_rate: float, *, tail_ms: float = 128, inputs: int = 1) -> None:
        low, high = SAMPLE_RATES
        self._rate = _checks.number(sample_rate, "sample_rate", at_least=low, at_most=high)
        self._tail_ms = _checks.number(tail_ms, "tail_ms", above=0, at_most=MAX_TAIL_MS)
        self._inputs = _checks.integer(inputs, "inputs", 1, MAX_INPUTS)
        self.reset()

    @property
    def sample_rate(self) -> float:
        """The sample rate in Hz."""
        return self._rate

    @property
    def tail_ms(self) -> float:
        """The longest echo that is removed, in milliseconds."""
        return self._tail_ms

    @property
    def weights(self) -> Array:
        """The echo path in use, newest tap first: (taps,), or (taps, K) for K loudspeakers."""
        taps = logical_state.impulse_response(self._state)
        return taps[:, 0] if self._inputs == 1 else taps

    @property
    def drift_ppm(self) -> float:
        """The clock drift in parts per million: positive where the echo's delay shrinks."""
        return 1e6 * float(self._state.scalars["drift"][0])

    def process(self, far: ArrayLike, mic: ArrayLike) -> Array:
        """Cancel the echo in the next N samples, and adapt to them.

        Any split into blocks gives the same result. A call that raises leaves the canceller as it
        was.

        Parameters
        ----------
        far : array_like, shape (N,) or (N, K)
            What the loudspeakers play, with a column for each.
        mic : array_like, shape (N,)
            What the microphone records at the same time.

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
        state, dtype = self._state, self._dtype
        # A short block of a live stream costs less to cancel than to put through the full checks.
        if not (
            type(far) is type(mic) is np.ndarray
            and far.dtype is mic.dtype is dtype
            and far.flags.carray
            and mic.flags.carray
            and far.ndim == mic.ndim == 1
        ):
            far = _checks.array(far, "far", ndim=(1, 2), dtype=dtype, scan=False)
            mic = _checks.array(mic, "mic", ndim=1, dtype=dtype, scan=False)
            dtype = np.result_type(far, mic)
            far, mic = far.astype(dtype, copy=False), mic.astype(dtype, copy=False)
        if len(far) != len(mic) or far.size != len(far) * self._inputs:
            _checks.same_length(far=far, mic=mic)
            raise ValueError(
                f"far must have a column for each of inputs={self._inputs} loudspeakers, "
                f"not the shape {far.shape}"
            )
        cancel, cleaned = stream.cancel_kernel(dtype), np.empty(len(mic), dtype)
        samples_per_call = _WORK_PER_CALL // (len(state.filters) + _OVERHEAD_PARTITIONS)
        if len(mic) <= samples_per_call:
            finite = cancel(*state, far.ravel(), mic, cleaned)
        else:
            state = kernel_state.copied(state)  # so that an error or Ctrl-C leaves no trace
            spans = _parallel.spans(len(mic), samples_per_call)
            finite = all(cancel(*state, far[s].ravel(), mic[s], cleaned[s]) for s in spans)
        if not finite:
            _checks.finite(far, "far")
            _checks.finite(mic, "mic")
        if len(mic):
            self._state, self._dtype = state, mic.dtype
        return cleaned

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
        EchoCanceller(self._rate, tail_ms=1).process(np.zeros(1, dtype), np.zeros(1, dtype))
        return self

    def reset(self) -> None:
        """Forget the echo path, the signals and their dtype.

        Examples
        --------
        >>> from fastinfer.adaptive import EchoCanceller
        >>> aec = EchoCanceller(16_000)
        >>> aec.reset()
        >>> bool(aec.weights.any())
        False
        """
        block_size = 1 << round(math.log2(self._rate * _BLOCK_SECONDS))
        partitions = max(1, math.ceil(self._rate * self._tail_ms / 1000 / block_size))
        pre_emphasis = math.exp(-_PRE_EMPHASIS_DECAY / self._rate)
        self._state = kernel_state.initial(block_size, partitions, self._inputs, pre_emphasis)
        self._dtype = None

    def _to_state(self) -> State:
        state = super()._to_state()
        for name in "_rate", "_tail_ms", "_inputs", "_dtype", "_state":
            del state[name]
        state["echo_canceller"] = {
            "sample_rate": self._rate,
            "tail_ms": self._tail_ms,
            "dtype": None if self._dtype is None else self._dtype.name,
            **logical_state.export(self._state),
        }
        return state

    def _from_state(self, state: State) -> None:
        own = state.pop("echo_canceller")
        self._rate, self._tail_ms = own["sample_rate"], own["tail_ms"]
        self._inputs = len(own["far"])
        self._dtype = None if own["dtype"] is None else np.dtype(own["dtype"])
        self._state = logical_state.restore(own)
        super()._from_state(state)

    def __repr__(self) -> str:
        inputs = f", inputs={self._inputs}" if self._inputs > 1 else ""
        return f"EchoCanceller({self._rate:g}, tail_ms={self._tail_ms:g}{inputs})"
