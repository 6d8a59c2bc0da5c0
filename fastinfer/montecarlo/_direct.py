"""Direct sampling over AWGN or fading: choose the kernel's rule and fill in its link."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastinfer import _extras
from fastinfer._checks import Array
from fastinfer._kernels import direct
from fastinfer._kernels.direct import Link
from fastinfer.constellations import Constellation
from fastinfer.constellations._geometry import geometry, gray_mask, plane_table
from fastinfer.montecarlo._channels import Rician
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Tally

# Noise beyond these multiples of d_min gives the same counts, and float32 cannot hold its square.
_SIGMA_RANGE = 1e-13, 1e13
_BOUNDARY_ERROR = 1e-3  # in sigmas: how far float32 rounding may move a decision boundary
_ALIAS_BITS = 48


class DirectSampler(Sampler):
    """Draws and decides every symbol in the fused kernel."""

    method = "direct"
    batch = 128

    def __init__(self, plan: "DirectPlan", key: np.uint64, sigma: float) -> None:
        self._rule, link = plan.link(sigma)
        self._link = link._replace(key=key)
        self._fading, self._device = plan.fading is not None, plan.device
        self.bits = plan.bits
        self.length = self.unit = plan.fading.block if plan.fading else 1
        self.stride = max(self.batch, 4096 // self.length)
        self.seconds_a_trial = self.length * plan.nanoseconds(sigma) * 1e-9
        self.most_trials = max(
            self.stride, (1 << (28 if plan.device == "cpu" else 31)) // self.length
        )

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        link = self._link
        tabled = len(link.labels) + len(link.aliases) > 0
        variant = self._rule, self._fading, tabled, self.length > 1
        lane_scratch = 2 * len(link.points) // int(link.size)
        edges, sums = np.array(bounds), np.empty((len(bounds) - 1, 4), np.int64)
        if self._device == "cuda":
            gpu().compiled(*variant)(link, edges, length, lane_scratch, sums)
        else:
            direct.compiled(*variant)(
                link, edges, length, np.empty(lane_scratch * direct.LANES), sums
            )
        return [
            Tally((stop - start) * length, errors, bits, errors, squares, bits, bit_squares)
            for start, stop, (errors, squares, bits, bit_squares) in zip(
                bounds, bounds[1:], sums.tolist(), strict=False
            )
        ]


def gpu() -> Any:
    """Return the CUDA module, or say what is missing."""
    _extras.require("numba_cuda", "cuda")
    module = _extras.require("fastinfer._kernels.cuda", "cuda")
    if not module.is_available():
        raise RuntimeError('device="cuda" needs an NVIDIA GPU and its driver, and none was found')
    return module


class DirectPlan:
    """What all SNR points of one constellation share."""

    def __init__(self, c: Constellation, rule: str, fading: Rician | None, device: str) -> None:
        self.fading, self.device = fading, device
        self.bits = (len(c) - 1).bit_length()
        self._shape, self._min_distance = geometry(c), c.min_distance
        self._points = self._shape.points / c.min_distance
        self._penalties = self._shape.penalties * (rule == "map")
        self._extent_squared = float(np.square(self._points).sum(axis=1).max())
        k = fading.k if fading else 0.0
        self._link = direct.BLANK_LINK._replace(
            size=np.uint32(len(c)),
            position_mask=np.uint32((1 << self.bits) - 1),
            line_of_sight=np.float32(math.sqrt(k / (k + 1))),
            scatter=np.float32(math.sqrt(0.5 / (k + 1))),
        )
        self._c = c
        self._regular = None if self._penalties.any() else self._regular_link()
        self.source = self._link._replace(aliases=self._aliases(np.arange(len(c))))

    def link(self, sigma: float) -> tuple[Callable[..., Any], Link]:
        """Return the fastest rule that is accurate at this noise level, and its link."""
        rule, sigma = self._rule(sigma), self._relative(sigma)
        if self._regular:
            link = self._regular[1]
            across, up = (np.float32(sigma * float(x)) for x in (link.sigma, link.row_sigma))
            return rule, link._replace(sigma=across, row_sigma=up)
        link = self.source._replace(sigma=np.float32(sigma))
        if rule is direct.in_space:
            return rule, link._replace(points=self._points.reshape(-1), penalties=self._penalties)
        table = plane_table(self._points, 2 * sigma**2 * self._penalties)
        if not self.fading:
            table[:, 2] += table[:, 3]
        places = self._points.astype(np.float32).view(np.uint64).reshape(-1)
        return rule, link._replace(places=places, table=table.astype(np.float32))

    def nanoseconds(self, sigma: float) -> float:
        """A model of what a symbol costs on a CPU."""
        if self._regular:
            return 0.7
        if self._rule(sigma) is direct.in_plane:
            return 1 + 0.03 * len(self._points)
        return 1 + (0.05 * len(self._points) + 1) * self._shape.rank

    def _relative(self, sigma: float) -> float:
        return min(max(sigma / self._min_distance, _SIGMA_RANGE[0]), _SIGMA_RANGE[1])

    def _rule(self, sigma: float) -> Callable[..., Any]:
        if self._regular:
            return self._regular[0]
        # Errors need a deviation of d_min / 2, so weaker noise than this makes none to misjudge.
        rounding = 2.0**-24 * self._extent_squared / max(self._relative(sigma), 0.05)
        return (
            direct.in_plane
            if self._shape.rank <= 2 and rounding < _BOUNDARY_ERROR
            else direct.in_space
        )

    def _regular_link(self) -> tuple[Callable[..., Any], Link] | None:
        """The rule and link of a grid or ring, where sigma is d_min."""
        grid, ring = self._shape.grid, self._shape.ring
        if grid and self._c.bits_per_symbol:
            spacings = np.hypot(*grid.steps.T)
            across, up = self._min_distance / np.where(spacings > 0, spacings, np.inf)
            return direct.on_grid, self._labelled(grid.labels)._replace(
                sigma=np.float32(across),
                row_sigma=np.float32(up),
                column_bits=np.uint32(grid.labels.shape[1].bit_length() - 1),
            )
        if ring:
            link = self._labelled(ring.labels) if self._c.bits_per_symbol else self._link
            return direct.on_ring, link._replace(
                sigma=np.float32(self._min_distance / abs(ring.first))
            )
        return None

    def _labelled(self, labels: Array) -> Link:
        link = self._link._replace(aliases=self._aliases(labels.reshape(-1)))
        if (mask := gray_mask(labels)) is None:
            return link._replace(labels=labels.reshape(-1).astype(np.uint32))
        return link._replace(gray_mask=np.uint32(mask))

    def _aliases(self, order: Array) -> Array:
        if self._c.equiprobable and self._c.bits_per_symbol:
            return np.empty(0, np.uint64)
        return alias_table(np.pad(self._c.priors[order], (0, (1 << self.bits) - len(order))))


def alias_table(priors: Array) -> Array:
    """Build Walker's table, in whole numbers: each slot's chance of being kept, then its alias."""
    full = 1 << _ALIAS_BITS
    mass = [round(prior * len(priors) * full) for prior in priors.tolist()]
    mass[int(priors.argmax())] += len(priors) * full - sum(mass)
    entries = list(range(len(priors)))  # a slot that ends up full is its own alias
    short = [slot for slot in entries if mass[slot] < full]
    ample = [slot for slot in entries if mass[slot] > full]
    while short:
        slot, donor = short.pop(), ample.pop()
        entries[slot] = mass[slot] << 16 | donor
        mass[donor] -= full - mass[slot]
        if mass[donor] != full:
            (short if mass[donor] < full else ample).append(donor)
    return np.array(entries, np.uint64)
