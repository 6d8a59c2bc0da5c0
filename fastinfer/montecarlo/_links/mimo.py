"""Several sending antennas, z = H s + w, with a Rayleigh H that the receiver knows."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fastinfer._checks import Array
from fastinfer._fading import MIMO
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.mimo import workspace
from fastinfer._kernels.mimo.linear import MAX_REGULARISER, SINGULAR_SHARE
from fastinfer._kernels.montecarlo import mimo
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import spacing
from fastinfer.detection.antennas import RULES, MimoReceiver, stoppably
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Tally
from fastinfer.montecarlo._links.direct import require_gpu, tallies_of
from fastinfer.montecarlo._links.fading import FadingLink
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.signal_tables import SignalTables
from fastinfer.theory import ErrorRates

_MAX_TASK_SYMBOLS = 1 << 28  # a task's sums then cannot overflow
_CHECK_SYMBOLS = 4096  # between stopping checks: fewer overshoot less, and cost more in Python
_CHECK_TRIALS = 128  # the fewest whose spread can be judged
_SHARED_BLOCK = 256  # the lanes share a block this long, so that a short run wastes none of them
_MAX_GPU_SEARCH = 1 << 16  # vectors to choose among; nothing can interrupt a GPU's search
_GPU_TRIALS = 1 << 15  # a launch has at least so many threads
_MAX_SIGMA = 1e13  # more noise, beside points of size 1, gives the same counts
# Single precision serves while the noise, the regulariser's root and d_min lie in this range,
# beside points of size 1. Its rounding then moves a boundary by about a thousandth of either.
_FLOAT32_RANGE = 1e-4, 1e2


class MimoLink(Link):
    """Vectors of symbols, decided together. A trial is a block of vectors that share an H."""

    title = "MIMO"
    python_forms = ("MIMO(transmit, receive)",)
    command_forms = ("mimo:TxR",)
    rules = RULES
    methods: ClassVar[Mapping[str, tuple[str, ...]]] = {"cpu": ("direct",), "cuda": ("direct",)}

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        self.channel: MIMO = settings.channel
        self.frame_symbols = self.channel.transmit
        self.receiver = MimoReceiver(c, settings.rule, self.channel.transmit, self.channel.receive)
        choices = len(c) ** self.channel.transmit
        if settings.device == "cuda" and self.receiver.searches and choices > _MAX_GPU_SEARCH:
            raise ValueError(
                f"on a GPU an exact search takes at most {_MAX_GPU_SEARCH} vectors, not {choices}; "
                'use device="cpu"'
            )

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return isinstance(settings.channel, MIMO)

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> MIMO:
        counts = re.fullmatch(r"\s*(\d+)\s*[xX,]\s*(\d+)\s*", argument)
        if not counts:
            raise ValueError(f"give the sending and receiving antennas, as 2x4, not {argument!r}")
        return MIMO(int(counts[1]), int(counts[2]), block=block)

    def describe(self) -> dict[str, Any]:
        return dataclasses.asdict(self.channel)

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        return MimoSampler(self, stream_key(seed, noise, method), noise.sigma)

    def exact_rates(self, **snr: Array) -> ErrorRates | None:
        if self.settings.rule != "zf":
            return None
        combining = MIMO(1, self.channel.receive - self.channel.transmit + 1)
        flat = FadingLink(self.c, self.settings._replace(channel=combining, rule="ml"))
        return flat.exact_rates(**snr)

    @functools.cached_property
    def tables(self) -> SignalTables:
        return SignalTables(self.c, self.settings.rule)


class MimoSampler(Sampler):
    """Draws every channel and vector, detects and counts the errors, in one kernel."""

    method = "direct"

    def __init__(self, link: MimoLink, key: np.uint64, sigma: float) -> None:
        receiver, tables = link.receiver, link.tables
        transmit, receive, block = link.channel.transmit, link.channel.receive, link.channel.block
        unit = abs(receiver.plane.unit)
        sigma = min(math.sqrt(2) * sigma / unit, _MAX_SIGMA)  # the kernel's H is sqrt(2) H
        regulariser = 2 * sigma**2 * receiver.regulariser
        if receiver.regulariser:
            regulariser = min(max(regulariser, SINGULAR_SHARE), MAX_REGULARISER)
        low, high = _FLOAT32_RANGE
        lengths = sigma, math.sqrt(regulariser) or 1, spacing(link.c) / unit
        dtype = np.float32 if low <= min(lengths) and max(lengths) <= high else np.float64

        self._variant = mimo.Variant(receiver.detector, tables.source, dtype)
        self._parameters = (
            tables.labelled(receiver.labels)._replace(key=key),
            mimo.MimoParameters(transmit, receive, block, dtype(sigma), dtype(regulariser)),
            receiver.alphabet(dtype),
        )
        self._transmit = transmit
        self._lane_size = workspace.size(transmit, min(transmit, receive))
        self._on_gpu = link.settings.device == "cuda"
        self._shared = block >= _SHARED_BLOCK
        self._operations = receiver.operations
        self._stop = np.zeros(1, np.uint8)

        length = self.trial_length = transmit * block
        self.full_scale = {"ser": length, "ber": length * tables.label_bits}
        self.check_interval = max(_CHECK_TRIALS, _CHECK_SYMBOLS // length)
        self.min_task_trials = 1 if self._shared else self._variant.lanes
        self.max_task_trials = _MAX_TASK_SYMBOLS // length
        # Only a guess, which sizes the first task.
        nanoseconds = (20 if receiver.searches else 1) * transmit + 0.1 * receiver.scanned_points
        self.seconds_per_trial = length * nanoseconds * 1e-9
        if self._on_gpu:
            self.min_task_trials = max(min(_GPU_TRIALS, self.max_task_trials), 1)

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        vectors = length // self._transmit
        if self._on_gpu:
            require_gpu()
            from fastinfer._kernels.montecarlo import mimo_cuda

            sums = mimo_cuda.run(self._variant, self._parameters, bounds, vectors, self._lane_size)
            return tallies_of(sums, bounds, length)
        memory = aligned_zeros(self._variant.lanes * self._lane_size, self._variant.dtype)
        sums = np.empty((len(bounds) - 1, 4), np.uint64)
        kernel, trials = mimo.compiled(self._variant), (np.array(bounds), vectors, self._shared)
        stoppably(
            lambda: kernel(*self._parameters, *trials, self._stop, memory, sums),
            (bounds[-1] - bounds[0]) * vectors * self._operations,
            self._stop,
        )
        return tallies_of(sums, bounds, length)

    def cancel(self) -> None:
        self._stop[0] = 1
