"""Run a detector over a user's vectors, in double precision."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, maximum, minimum, select
from fastinfer._kernels.mimo.alphabet import Alphabet
from fastinfer._kernels.mimo.detectors import Detector
from fastinfer._kernels.mimo.linear import MAX_REGULARISER, SINGULAR_SHARE, variance
from fastinfer._kernels.mimo.workspace import (
    CHANNEL,
    DECIDED,
    INVERSES,
    Complex,
    Workspace,
    column,
    get,
    get_real,
    height,
    less_product,
    put,
    received,
    scaled,
    squared_norm,
    subtract,
)

LANES = 16
DONE, OUT_OF_RANGE, SINGULAR = range(3)

# These bounds hold once H is scaled so that its entries' magnitudes sum to about 1.
_MAX_SAMPLE = 1e100  # its square leaves room for the sums
_MAX_N0 = 1e250


class Frame(NamedTuple):
    """How a user's signal s stands to a point p of the alphabet: s / unit = offset + p."""

    inverse_unit: complex
    offset: complex
    regulariser: float  # over N0 in the alphabet's unit; 0 for a rule that has none
    needs_inverse: bool  # a singular H is a fault


@borrowing
def _entry(array: Any, rows: Lanes, index: int) -> Complex:
    """Return the complex items `index` places after the real numbers at `rows`."""
    real, imaginary = machine.reals(array, 2 * index), machine.reals(array, 2 * index + 1)
    return simd.gather(real, rows), simd.gather(imaginary, rows)


@borrowing
def _load_channel(w: Workspace, H: Any, vectors: Lanes) -> Lanes:
    """Load the channels of `vectors`, scaled so that no square overflows, and return the scales."""
    rows = minimum(vectors, len(H) - 1) * (2 * w.rows * w.transmit)
    size = w.zero
    for i in range(w.rows):
        for j in range(w.transmit):
            x, y = _entry(H, rows, i * w.transmit + j)
            put(w, column(w, CHANNEL, j), i, (x, y))
            size += abs(x) + abs(y)
    scale = select(size == 0, 1, 1 / size)
    for j in range(w.transmit):
        for i in range(height(w, j)):
            put(w, column(w, CHANNEL, j), i, scaled(get(w, column(w, CHANNEL, j), i), scale))
    return scale


@borrowing
def _load_received(w: Workspace, z: Any, vectors: Lanes, frame: Frame, scale: Lanes) -> Lanes:
    """Load `vectors` as the alphabet's points would give them, and tell which are in range."""
    rows = minimum(vectors, len(z) - 1) * (2 * w.rows)
    factor = w.zero - frame.inverse_unit.real, w.zero - frame.inverse_unit.imag
    for i in range(w.rows):
        sample = scaled(_entry(z, rows, i), scale)
        put(w, received(w), i, less_product((w.zero, w.zero), factor, sample))
    if frame.offset != 0:
        offset = w.zero + frame.offset.real, w.zero + frame.offset.imag
        for j in range(w.transmit):
            subtract(w, received(w), offset, column(w, CHANNEL, j), height(w, j))
    return (squared_norm(w, received(w), w.rows) < _MAX_SAMPLE**2) & (scale > 0)


@borrowing
def _least_regulariser(w: Workspace) -> Lanes:
    """Return one that outweighs the rounding in the weakest column, and changes nothing else."""
    weakest = w.zero + 1
    for j in range(w.transmit):
        power = squared_norm(w, column(w, CHANNEL, j), height(w, j))
        weakest = select(power > 0, minimum(power, weakest), weakest)
    return maximum(weakest * SINGULAR_SHARE, 1 / _MAX_N0)


@borrowing
def _is_invertible(w: Workspace) -> Lanes:
    """Tell whether zero forcing leaves each antenna more than rounding error of its power."""
    invertible = w.zero == 0
    for j in range(w.transmit):
        loss = variance(w, j) * squared_norm(w, column(w, CHANNEL, j), height(w, j))
        invertible &= (loss < 1 / SINGULAR_SHARE) & (get_real(w, INVERSES, j) > 0)
    return invertible


@jit.inline
def _first_false(mask: Lanes) -> int:
    """Return the first lane where `mask` fails, or `LANES`."""
    if not simd.any_lane(~mask):
        return LANES
    lane = 0
    while simd.lane(mask, lane):
        lane += 1
    return lane


@functools.cache
def compiled(detector: Detector) -> Callable[..., tuple[int, int]]:
    """Return the kernel that fills `out` and returns `DONE`, or a fault and its vector's index."""
    prepare, decide = detector
    vector = np.empty(0)

    @jit.kernel(
        jit.array(np.complex128, 2),
        jit.array(np.complex128, 3),
        jit.array(np.float64),
        jit.scalar(np.bool_),
        jit.type_of(Frame(0j, 0j, 0.0, False)),
        jit.type_of(Alphabet(vector, vector, vector, np.empty((0, 3)))),
        jit.array(np.int64),
        jit.array(np.float64, writable=True),
        jit.array(np.uint8),
        jit.array(np.int64, 2, writable=True),
        borrows=True,
    )
    def detect(
        z: Any,  # (N, R)
        H: Any,  # (N, R, T), or (1, R, T) for all vectors
        n0: Any,  # (N,), or (1,) for all vectors
        triangular: bool,  # H is zero below its diagonal
        frame: Frame,
        alphabet: Alphabet,
        labels: Any,  # (M,): the constellation's index at each position
        memory: Any,  # `LANES` times the workspace's size
        stop: Any,
        out: Any,  # out: (N, T)
    ) -> tuple[int, int]:
        machine.align_frame()
        lane = simd.iota(np.int64, LANES)
        zero = simd.splat_like(lane, 0.0)
        w = Workspace(memory, 0, LANES, zero, H.shape[2], H.shape[1], triangular)
        scale = noise = zero
        for start in range(0, len(z), LANES):
            vectors = lane + start
            if start == 0 or len(H) > 1 or len(n0) > 1:
                scale = _load_channel(w, H, vectors)
                gain = scale * abs(frame.inverse_unit)
                noise = simd.gather(n0, minimum(vectors, len(n0) - 1))
                noise = minimum(noise * gain * gain, _MAX_N0)
                regulariser = minimum(noise * frame.regulariser, MAX_REGULARISER)
                if frame.regulariser:
                    regulariser = maximum(regulariser, _least_regulariser(w))
                prepare(w, regulariser)
                k = _first_false(_is_invertible(w)) if frame.needs_inverse else LANES
                if k < LANES:
                    return SINGULAR, start + k
            k = _first_false(_load_received(w, z, vectors, frame, scale))
            if k < LANES:
                return OUT_OF_RANGE, start + k
            decide(w, alphabet, noise, stop)
            for k in range(min(LANES, len(z) - start)):
                for j in range(w.transmit):
                    position = np.int64(memory[np.uint64((DECIDED + j) * LANES + k)])
                    out[np.uint64(start + k), np.uint64(j)] = labels[np.uint64(position)]
        return DONE, 0

    return detect
