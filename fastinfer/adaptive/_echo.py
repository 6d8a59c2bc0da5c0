"""`EchoCanceller`."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import aligned_copy
from fastinfer._kernels.echo import fourier, layout, stream

SAMPLE_RATES = 8_000, 192_000
MAX_TAIL_MS = 4_000
MAX_INPUTS = 8
_BLOCK_SECONDS = 0.0035  # rounded to a power of two samples
_EMPHASIS_DECAY = 4000.0  # a second: the filter 1 - 0.78 / z at 16 kHz
_SLICE_WORK = 1 << 24  # samples times partitions: some 30 ms


class EchoCanceller:
    """Remove from a microphone signal the echo of what a loudspeaker plays.

    ``cleaned = mic - h * far``, where the echo path h is `tail_ms` long and is learned on the way.
    The tail must cover the delay from `far` to `mic` as well as the room's reverberation. Nothing
    is gated or suppressed, and ``cleaned[n]`` uses no sample after n. With ``inputs=K``, `far`
    is (N, K), a column for each loudspeaker.

    Two partitioned frequency-domain Kalman filters learn h from blocks of about 4 ms: a slow one
    that holds through double talk, and a fast one that follows a changing room. They also track
    the drift between the two sample clocks. The output mixes them by their recent errors, and
    takes nothing from `mic` until they have been seen to explain it. No level matters.

    >>> far = np.random.default_rng(0).normal(size=32_000)
    >>> mic = np.convolve(far, [0, 0, 0.5, -0.25])[: len(far)]
    >>> aec = EchoCanceller(16_000, tail_ms=32)
    >>> cleaned = aec.process(far, mic)
    >>> bool(cleaned[-1000:].std() < 1e-3), aec.weights[2:4].round(2)
    (True, array([ 0.5 , -0.25]))
    """

    _state: layout.State
    _dtype: np.dtype[Any] | None

    def __init__(self, sample_rate: float, *, tail_ms: float = 128, inputs: int = 1) -> None:
        low, high = SAMPLE_RATES
        self._rate = _checks.number(sample_rate, "sample_rate", at_least=low, at_most=high)
        self._tail_ms = _checks.number(tail_ms, "tail_ms", above=0, at_most=MAX_TAIL_MS)
        self._inputs = _checks.integer(inputs, "inputs", 1, MAX_INPUTS)
        self._bins = 1 << round(math.log2(self._rate * _BLOCK_SECONDS))
        self._parts = max(1, math.ceil(self._rate * self._tail_ms / 1000 / self._bins))
        self._slice = _SLICE_WORK // (self._parts * self._inputs + 8)
        self.reset()

    @property
    def sample_rate(self) -> float:
        """In Hz."""
        return self._rate

    @property
    def tail_ms(self) -> float:
        """The longest echo that is removed."""
        return self._tail_ms

    @property
    def weights(self) -> Array:
        """The echo path in use, newest tap first: (taps,), or (taps, K) for K loudspeakers."""
        status, _, _, _, bank = self._state
        shares = np.append(status["slow_share"], status["fast_share"])
        rows = shares @ bank[:, layout.WEIGHTS : layout.WEIGHTS + 2]
        taps = fourier.first_halves(rows) * (status["mic_unit"] / status["far_unit"])
        taps = taps.reshape(self._parts, self._inputs, -1).swapaxes(1, 2)
        return np.asarray(taps.reshape(-1) if self._inputs == 1 else taps.reshape(-1, self._inputs))

    @property
    def drift_ppm(self) -> float:
        """How fast the echo's delay shrinks, in samples a million, as the two clocks part."""
        return 1e6 * float(self._state.status["drift"][0])

    def process(self, far: ArrayLike, mic: ArrayLike) -> Array:
        """Return `mic` without the echo of `far`. Any split into blocks gives the same result.

        The first samples set the dtype of the result: float32 if both signals are, else float64.
        A call that raises leaves the canceller as it was.
        """
        state, dtype = self._state, self._dtype
        # A short block of the usual kind costs less to cancel than to check in general.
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
        cancel, cleaned = stream.canceller(dtype), np.empty(len(mic), dtype)
        if len(mic) <= self._slice:
            finite = cancel(*state, far.ravel(), mic, cleaned)
        else:
            state = _copied(state)  # so that an error or Ctrl-C leaves no trace
            spans = _parallel.spans(len(mic), self._slice)
            finite = all(cancel(*state, far[s].ravel(), mic[s], cleaned[s]) for s in spans)
        if not finite:
            _checks.finite(far, "far")
            _checks.finite(mic, "mic")
        if len(mic):
            self._state, self._dtype = state, mic.dtype
        return cleaned

    def compile(self, dtype: DTypeLike = np.float64) -> Self:
        """Get ready for blocks of `dtype`, so that the first does not wait. Changes no state."""
        EchoCanceller(self._rate, tail_ms=1).process(np.zeros(1, dtype), np.zeros(1, dtype))
        return self

    def reset(self) -> None:
        """Forget the echo path, the signals and their dtype."""
        emphasis = math.exp(-_EMPHASIS_DECAY / self._rate)
        self._state = _copied(stream.start(self._bins, self._parts, self._inputs, emphasis))
        self._dtype = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        self._dtype = None if self._dtype is None else np.dtype(self._dtype.char)
        self._state = _copied(self._state)

    def __repr__(self) -> str:
        inputs = f", inputs={self._inputs}" if self._inputs > 1 else ""
        return f"EchoCanceller({self._rate:g}, tail_ms={self._tail_ms:g}{inputs})"


def _copied(state: layout.State) -> layout.State:
    return layout.State(state.status.copy(), *map(aligned_copy, state[1:]))
