"""Direct sampling of symbols decided one at a time, over AWGN or flat fading, on a CPU or a GPU."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _extras
from fastinfer._checks import Array
from fastinfer._fading import GainLaw
from fastinfer._kernels.montecarlo import direct, gains, screened, slicers
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.signal_tables import SignalTables

_MAX_TASK_SYMBOLS = {"cpu": 1 << 28, "cuda": 1 << 34}  # a task's sums then cannot overflow
_CHECK_SYMBOLS = 4096  # between stopping checks: fewer overshoot less, and cost more in Python
_GPU_SPEED_UP = 100  # a guess, which only sizes the first task
_GPU_TASK_SECONDS = 0.1  # hides the copies and the wait that each task brings
_PLANAR_SLICERS = slicers.on_grid, slicers.on_ring, slicers.in_plane


class Fading(NamedTuple):
    """The gain to draw, and for importance sampling the terms of `fading.TiltedSampler`."""

    law: GainLaw
    block: int  # symbols that share a gain
    tilt: float = 0.0  # t
    fade_exponent: float = 0.0  # t a times the mean gain
    prior_exponent: float = 0.0  # t b


def gain_parameters(law: GainLaw) -> dict[str, Any]:
    """Return the fields of `LinkParameters` that draw this law, scaled to a mean of 1."""
    return {
        "line_of_sight": np.float32(math.sqrt(law.line_of_sight / law.mean)),
        "scatter_sigma": np.float32(math.sqrt(law.scale / law.mean / 2)),
        "gamma_shape": np.float32(law.shape),
    }


class DirectSampler(Sampler):
    """Draws every symbol and counts the errors, in one kernel."""

    method = "direct"
    min_task_trials = 128  # two for each lane of the widest kernel

    def __init__(
        self,
        tables: SignalTables,
        key: np.uint64,
        sigma: float,
        device: str,
        fading: Fading | None = None,
    ) -> None:
        if fading:
            # Kernels draw gains of mean 1, so the mean goes into the noise, as does its tilt.
            sigma /= math.sqrt(fading.law.mean * (1 - fading.tilt))
            slicer = tables.slicer_at(sigma, fading=True, believed=1 - fading.tilt)
        else:
            slicer = tables.slicer_at(sigma)
        self._device = device
        self._scratch_per_lane = slicer.scratch_per_lane
        self._parameters = slicer.parameters._replace(key=key)
        self._error_bound = 1.0
        if fading:
            self.trial_length = fading.block
            self._parameters = self._parameters._replace(
                **gain_parameters(fading.law),
                dimensions=np.uint32(tables.dimensions),
                noise_exponent=np.float32(fading.tilt / (1 - fading.tilt) / 2),
                fade_exponent=np.float32(fading.fade_exponent),
                prior_exponent=np.float32(fading.prior_exponent),
            )
        elif slicer.function in _PLANAR_SLICERS:
            self._error_bound = tables.planar_error_bound(sigma)
        length = self.trial_length
        self._variant = direct.Variant(
            slicer=slicer.function,
            source=tables.source,
            labelled=len(self._parameters.labels) > 0,
            fading=fading is not None,
            blocks=length > 1,
            draw_gains=gains.gamma if fading and fading.law.shape != 1 else gains.rician,
            tilted=bool(fading and fading.tilt),
        )
        self.full_scale = {"ser": length, "ber": length * tables.label_bits}
        self.check_interval = max(self.min_task_trials, _CHECK_SYMBOLS // length)
        self.max_task_trials = max(self.min_task_trials, _MAX_TASK_SYMBOLS[device] // length)
        self.seconds_per_trial = length * slicer.nanoseconds * 1e-9
        if device == "cuda":
            self.seconds_per_trial /= _GPU_SPEED_UP
            self.task_seconds = _GPU_TASK_SECONDS

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        return tallies_of(self._count_errors(np.array(bounds), length), bounds, length)

    def _count_errors(self, bounds: Array, length: int) -> Array:
        variant, parameters = self._variant, self._parameters
        if self._device == "cuda":
            on_gpu = require_gpu().run(variant, parameters, bounds, length, self._scratch_per_lane)
            return np.asarray(on_gpu)
        sums = np.empty((len(bounds) - 1, 4), np.int64)
        if self._error_bound < screened.MAX_QUEUED_SHARE:
            queue = np.zeros(screened.QUEUE_WORDS, np.uint32)  # idle lanes read it too
            screened.compiled(variant)(parameters, bounds, self._error_bound, queue, sums)
        else:
            scratch = np.empty(self._scratch_per_lane * direct.LANES, variant.scratch_dtype)
            direct.compiled(variant)(parameters, bounds, length, scratch, sums)
        return sums


def tallies_of(rows: Array, bounds: Sequence[int], length: int) -> list[Tally]:
    """Return what `Sampler.run` does, from a kernel's rows of sums of e, e^2, b and b^2."""
    tallies = []
    for (start, stop), row in zip(itertools.pairwise(bounds), rows.tolist(), strict=True):
        errors, error_squares, bits, bit_squares = row
        sums = {"ser": Sums(errors, errors, error_squares), "ber": Sums(bits, bits, bit_squares)}
        tallies.append(Tally((stop - start) * length, sums))
    return tallies


def require_gpu() -> Any:
    """Return the module of CUDA kernels, or say what is missing."""
    _extras.require("numba_cuda", "cuda")
    from fastinfer._kernels.montecarlo import cuda

    if not cuda.is_available():
        raise RuntimeError('device="cuda" needs an NVIDIA GPU and its driver, and none was found')
    return cuda
