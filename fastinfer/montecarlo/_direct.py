"""Direct sampling over AWGN or fading, on a CPU or a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer import _extras
from fastinfer._kernels.montecarlo import direct, rules, screened
from fastinfer.montecarlo._links import Links
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Tally

_MOST_SYMBOLS = {"cpu": 1 << 28, "cuda": 1 << 34}  # a task's sums then cannot overflow


class DirectSampler(Sampler):
    """Draws every symbol, and counts the errors, in one kernel."""

    method = "direct"
    batch = 128

    def __init__(self, links: Links, key: np.uint64, sigma: float, device: str) -> None:
        rule, link, nanoseconds, self._lane_scratch = links.setup(sigma)
        self._link, self._device, self.bits = link._replace(key=key), device, links.bits
        self.length = self.unit = links.fading.block if links.fading else 1
        flags = len(link.labels) > 0, links.fading is not None, self.length > 1
        self._variant = direct.Variant(rule, links.source, *flags)
        is_planar = rule in (rules.on_grid, rules.on_ring, rules.in_plane) and not links.fading
        self._risky = links.risky_share(sigma) if is_planar else 1.0
        self.stride = max(self.batch, 4096 // self.length)
        self.seconds_a_trial = self.length * nanoseconds * 1e-9
        if device == "cuda":
            self.seconds_a_trial /= 100
            self.task_seconds = 0.1  # hides the copies and the wait that each task brings
        self.most_trials = max(self.batch, _MOST_SYMBOLS[device] // self.length)

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        edges, sums = np.array(bounds), np.empty((len(bounds) - 1, 4), np.int64)
        if self._device == "cuda":
            sums = gpu().run(self._variant, self._link, edges, length, self._lane_scratch)
        elif self._risky < screened.MOST_RISKY:
            queue = np.zeros(screened.QUEUE, np.uint32)  # unused lanes must hold valid words too
            screened.compiled(self._variant)(self._link, edges, self._risky, queue, sums)
        else:
            scratch = np.empty(self._lane_scratch * direct.LANES, self._variant.scratch)
            direct.compiled(self._variant)(self._link, edges, length, scratch, sums)
        return [
            Tally((bounds[k + 1] - bounds[k]) * length, errors, bits, errors, squares, bits, more)
            for k, (errors, squares, bits, more) in enumerate(sums.tolist())
        ]


def gpu() -> Any:
    """Return the CUDA module, or say what is missing."""
    _extras.require("numba_cuda", "cuda")
    from fastinfer._kernels.montecarlo import cuda

    if not cuda.is_available():
        raise RuntimeError('device="cuda" needs an NVIDIA GPU and its driver, and none was found')
    return cuda
