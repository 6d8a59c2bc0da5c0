"""A channel with memory, z = lfilter(taps, 1, s) + w, whose taps the receiver knows."""

import copy
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import ConvergenceWarning, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import multipath as kernels
from fastinfer._stored import Stored
from fastinfer.constellations import Constellation
from fastinfer.detection import multipath
from fastinfer.montecarlo._engine.intervals import Estimate
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.link import OWN_LINK_HINT, Link, NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.signal_tables import SignalTables

_LANES = 16  # frames that a receiver takes side by side
_BLOCK_BYTES = 1 << 18  # of samples at a time: more hide Python's overhead, fewer stay in the cache
_FRAME = 2048  # symbols counted in a frame, where its guards are short and the trellis small
_FRAME_BRANCHES = 1 << 22  # a larger trellis gets shorter frames
_MAX_GUARD = 1 << 15
_PILOT_FRAMES = 64
_SIGMA_RANGE = 1e-13, 1e13  # beside the signal; past it no rate changes
_FLOAT32_SIGMAS = 2.0**-13, 2.0**5  # beside the largest output: rounding is 1e-3 of what decides


@dataclass(frozen=True, init=False)
class Multipath(Stored):
    """A fixed channel with memory, as a `channel` for `simulate`.

    The receiver sees ``z = scipy.signal.lfilter(taps, 1, s) + w`` and knows the taps. The rules are
    those of `fastinfer.detection.detect_sequence`, and the rates are those of an endless sequence.

    Parameters
    ----------
    taps : array_like, shape (L,)
        The impulse response, real or complex, with up to 1,024 taps at the symbol rate. It is never
        rescaled: Es is the energy of a symbol as sent.

    References
    ----------
    J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 9.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import Multipath, simulate
    >>> channel = Multipath([0.407, 0.815, 0.407])
    >>> r = simulate(psk(2), esn0_db=12, channel=channel, rule="mmse", rng=1)
    >>> print(f"{r.ser[0]:.3f}")
    0.039
    """

    taps: tuple[complex, ...]

    def __init__(self, taps: ArrayLike) -> None:
        object.__setattr__(self, "taps", tuple(multipath.checked_taps(taps).tolist()))


class MultipathLink(Link):
    """Frames of symbols, decided by the Viterbi algorithm or an equaliser. A trial is a frame."""

    title = "a multipath channel"
    python_forms = ("Multipath(taps)",)
    command_forms = ("multipath:TAPS",)
    rules = multipath.RULES

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        try:
            self._channel = multipath.Channel(c, np.array(settings.channel.taps))
        except ValueError as error:
            raise ValueError(f"{error}; {OWN_LINK_HINT}") from None
        self._tables = SignalTables(c, settings.rule)
        # Refuse now what cannot run, and not once other curves have.
        if settings.rule in ("map", "ml"):
            multipath.require_small_trellis(self._channel)
        elif settings.rule == "zf":
            multipath.WienerEqualizer(self._channel, "zf", 0.0)

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return isinstance(settings.channel, Multipath)

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> Multipath:
        if block != 1:
            raise ValueError("its taps do not fade, so --block does not apply")
        try:
            taps = [complex(word) for word in argument.replace("i", "j").split(",")]
        except ValueError:
            raise ValueError(f"give taps such as 1,0.5,0.2-0.1j, not {argument!r}") from None
        return Multipath(taps)

    def describe(self) -> dict[str, Any]:
        return {"taps": [[tap.real, tap.imag] for tap in self.settings.channel.taps]}

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        sigma = float(np.clip(noise.sigma / self._channel.unit, *_SIGMA_RANGE))
        key = stream_key(seed, noise, method)
        return MultipathSampler(self._channel, self._tables, self.settings.rule, key, sigma)


class MultipathSampler(Sampler):
    """Sends frames that begin and end with known symbols, and counts errors only in their middles.

    Errors are rarer near a known symbol. So a `guard` of uncounted symbols lies on each side, long
    enough for the receiver to forget the edge.
    """

    method = "direct"
    min_task_trials = check_interval = _LANES
    _is_lower_bound = False  # frames cut short the bursts that an endless sequence would have

    def __init__(
        self,
        channel: multipath.Channel,
        tables: SignalTables,
        rule: str,
        key: np.uint64,
        sigma: float,
    ) -> None:
        self._channel = channel
        self._source, self._label_bits = tables.source, tables.label_bits
        self._parameters = tables.in_row_order._replace(key=key, sigma=np.float32(sigma))
        self._dtype: Any = np.float64
        self._receiver: multipath.ViterbiDetector | multipath.WienerEqualizer
        size, memory = len(channel.points), channel.memory
        if rule in ("map", "ml") and memory:
            peak = np.abs(channel.taps).sum() * np.abs(channel.points).max()
            if _FLOAT32_SIGMAS[0] < sigma / peak < _FLOAT32_SIGMAS[1]:
                self._dtype = np.float32
            penalties = channel.penalties(rule, sigma)
            self._receiver = multipath.ViterbiDetector(channel, penalties, self._dtype)
            # An error event lasts a few memories, or about as many symbols as there are levels.
            work, guard = size ** (memory + 1), 16 + 8 * memory + 2 * min(size, 32)
        else:
            self._receiver = multipath.WienerEqualizer(channel, rule, sigma)
            work, guard = 64 + 4 * memory, max(self._receiver.reach // 2, 16)
            if rule == "dfe":
                guard = self._guard_past_bursts(guard)
        self._lay_out(guard, max(4 * guard, min(_FRAME, _FRAME_BRANCHES // work)))
        self.seconds_per_trial = self._length * (2 + 0.05 * work) * 1e-9

    def _lay_out(self, guard: int, counted: int) -> None:
        """Size the frame: m known symbols, a guard, the counted ones, a guard, m known, m empty."""
        memory = self._channel.memory
        least = 3 * memory + 2 * guard + counted
        self._guard, self._length = guard, -(-least // kernels.GROUP) * kernels.GROUP
        self._symbols = memory + (self._length - 2 * memory) // 6 * 6
        self.trial_length = self._symbols - 2 * (memory + guard)
        self.full_scale = {"ser": self.trial_length, "ber": self.trial_length * self._label_bits}

    def _guard_past_bursts(self, guard: int) -> int:
        """Return twice the guard after which wrong decisions at the start leave no trace."""
        while (outlasts := self._burst_outlasts(guard)) and 2 * guard < _MAX_GUARD:
            guard *= 2
        if outlasts:
            self._is_lower_bound = True
            message = (
                f"bursts of wrong feedback last over {guard} symbols on this channel, so the rates "
                'of "dfe" are only lower bounds, with upper limits of 1'
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return 2 * guard

    def _burst_outlasts(self, guard: int) -> bool:
        """Tell whether pilot frames that start with wrong decisions err more after the guard."""
        pilot = copy.copy(self)
        pilot._parameters = self._parameters._replace(key=np.uint64(0))  # the same for every seed
        pilot._lay_out(guard, guard + 6)
        points, frames = self._channel.points, range(_PILOT_FRAMES)
        wrong_start = np.full(self._channel.memory, points[np.abs(points).argmax()])
        with_burst, without = (pilot._errors(frames, guard, h) for h in (wrong_start, None))
        excess = (with_burst - without)[:, 0]
        return bool(excess.sum() > 2 * np.linalg.norm(excess))  # two standard errors over none

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        errors = self._errors(range(bounds[0], bounds[-1]), length)
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            symbols, bits = errors[start - bounds[0] : stop - bounds[0]].T.tolist()
            sums = {"ser": Sums.of_counts(symbols), "ber": Sums.of_counts(bits)}
            tallies.append(Tally((stop - start) * length, sums))
        return tallies

    def estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        """Allow for a frame not yet seen: the worst so far, with a burst as long as the guard."""
        full_scale = self.full_scale[quantity]
        burst = self._guard * full_scale // self.trial_length
        worst = min(tally.sums[quantity].largest + burst, full_scale)
        estimate = self.sample(tally, quantity).estimate(tail, (0, worst))
        return estimate._replace(high=1.0) if self._is_lower_bound else estimate

    def _errors(self, frames: range, counted: int, history: Array | None = None) -> Array:
        """Return each frame's wrong symbols and wrong bits, among the first so many counted."""
        channel, receiver, dtype = self._channel, self._receiver, self._dtype
        transmit = kernels.transmitter(self._source, dtype, channel.parts)
        points, taps = (np.array([x.real, x.imag], dtype) for x in (channel.points, channel.taps))
        group_bytes = _LANES * self._length * channel.parts * points.itemsize
        start = channel.memory + self._guard
        errors = np.empty((len(frames), 2), np.int64)
        for block in _parallel.spans(len(frames), _LANES * -(-_BLOCK_BYTES // group_bytes)):
            rows = -(-len(frames[block]) // _LANES) * _LANES
            sent = np.empty((rows, self._length), np.uint32)
            samples = np.empty((channel.parts, *sent.shape), dtype)
            first = frames[block.start]
            transmit(self._parameters, first, self._symbols, points, taps, sent, samples)
            if isinstance(receiver, multipath.ViterbiDetector):
                decided, offset = receiver.decide_frames(samples, self._symbols)
            else:
                decided, offset = receiver.decide_frames(samples, history), 0
            count = kernels.error_counter(decided.dtype)
            count(sent, start, decided, offset + start, counted, errors[block])
        return errors
