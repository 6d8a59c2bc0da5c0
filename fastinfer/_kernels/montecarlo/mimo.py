"""The link z = H s + w between several antennas, in one loop for CPU and GPU.

Write H = Q R. Every rule decides the same from Q' z = R s + Q' w as from z, and Q' w is still white
noise. So the link draws R in place of H, by Bartlett's decomposition: its entries are independent,
CN(0, 1) above the diagonal, and R[j, j]^2 has the gamma law of shape `receive` - j. Here they are
all sqrt(2) times that, which gives each real part unit variance.

A trial is a block of vectors that share a channel. The channel follows from the trial's number, and
the symbols and noise from the vector's, so the lanes may hold trials or the vectors of one trial.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, machine, random, simd, target
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, select
from fastinfer._kernels.mimo.alphabet import Alphabet, point_at
from fastinfer._kernels.mimo.detectors import SPHERE, Detector
from fastinfer._kernels.mimo.workspace import (
    CHANNEL,
    DECIDED,
    SENT,
    Workspace,
    column,
    get_real,
    height,
    put,
    received,
    scaled,
    subtract,
)
from fastinfer._kernels.montecarlo import gains
from fastinfer._kernels.montecarlo.direct import wrong_bits
from fastinfer._kernels.montecarlo.parameters import FADING, MORE_NOISE, NOISE, LinkParameters

_ZERO = np.uint32(0)
_LEAST_GAMMA_SHAPE = 5  # a draw by rejection costs about as much as so many exponentials


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    detector: Detector
    source: Callable[..., Any]  # from `sources`
    dtype: Any  # np.float32 or np.float64

    @property
    def lanes(self) -> int:
        """More lanes hide more latency, but a search waits for the slowest of them."""
        return 32 if target.HAS_AVX512 and self.detector != SPHERE else 16


class MimoParameters(NamedTuple):
    """The link at one SNR, in the unit of the alphabet."""

    transmit: int
    receive: int
    block: int  # vectors in a whole trial
    sigma: Any  # of the noise, in the variant's dtype
    regulariser: Any


@borrowing
def _draw_above_diagonal(w: Workspace, key: np.uint64, trial: Lanes) -> None:
    dtype = w.memory.dtype.type
    a = b = c = d = simd.splat_like(trial, _ZERO)
    drawn = 0
    for j in range(1, w.transmit):
        for i in range(min(j, w.rows)):
            if drawn % 2 == 0:
                a, b, c, d = random.draw(key, trial, drawn // 2, FADING)
            drawn += 1
            x, y = random.gaussian_pair(random.uniform(a), b)
            put(w, column(w, CHANNEL, j), i, (convert(x, dtype), convert(y, dtype)))
            a, b = c, d


@borrowing
def _draw_diagonal(w: Workspace, key: np.uint64, receive: int, trial: Lanes) -> None:
    """A gamma variate of whole shape k is a sum of k exponentials, each of which takes a word.

    Where all the shapes are large, one draw by rejection stands for the part that they share.
    """
    shared = receive - w.rows + 1
    shared = shared if shared >= _LEAST_GAMMA_SHAPE else 0
    a = b = c = d = simd.splat_like(trial, _ZERO)
    gamma = next_gamma = convert(a, np.float32)
    drawn = 0
    for j in range(w.rows):
        gamma = next_gamma
        if shared and j % 2 == 0:
            gamma, next_gamma = gains.standard_gamma(key, trial, j // 2, np.float32(shared))
        square = gamma + gamma
        for _ in range(receive - j - shared):
            if drawn % 4 == 0:
                a, b, c, d = random.draw(key, trial, drawn // 4, MORE_NOISE)
            drawn += 1
            square = square + gains.squared_radius(random.uniform(a))
            a, b, c = b, c, d
        put(w, column(w, CHANNEL, j), j, (convert(simd.sqrt(square), w.memory.dtype.type), w.zero))


@borrowing
def _transmit(
    w: Workspace, link: LinkParameters, source: Any, alphabet: Alphabet, sigma: Any, vector: Lanes
) -> None:
    """Draw a vector of positions into `SENT`, and what the receiver sees of it."""
    dtype = w.memory.dtype.type
    for pair in range((w.transmit + 1) // 2):
        u, a, v, b = random.draw_polar(link.key, vector, pair, NOISE)
        (even, a), (odd, b) = source(link, vector, pair, a, b)
        put(w, SENT, pair, (convert(even, dtype), convert(odd, dtype)))
        x, y = random.gaussian_pair(u, a)
        put(w, received(w), 2 * pair, scaled((convert(x, dtype), convert(y, dtype)), sigma))
        x, y = random.gaussian_pair(v, b)
        put(w, received(w), 2 * pair + 1, scaled((convert(x, dtype), convert(y, dtype)), sigma))
    for j in range(w.transmit):
        x, y = point_at(w, alphabet, get_real(w, SENT, j))
        subtract(w, received(w), (-x, -y), column(w, CHANNEL, j), height(w, j))


@borrowing
def _vector_errors(w: Workspace, link: LinkParameters) -> tuple[Lanes, Lanes]:
    """Count the wrong symbols and the wrong bits of one vector."""
    symbols = bits = simd.splat_like(w.zero, _ZERO)
    for j in range(w.transmit):
        sent = convert(convert(get_real(w, SENT, j), np.int32), np.uint32)
        decided = convert(convert(get_real(w, DECIDED, j), np.int32), np.uint32)
        wrong = wrong_bits(link, len(link.labels) > 0, sent, decided)
        symbols = convert(symbols + simd.minimum(wrong, np.uint32(1)), np.uint32)
        bits = convert(bits + wrong, np.uint32)
    return symbols, bits


@inline
def _with_square(sums: tuple[Lanes, Lanes], count: Lanes) -> tuple[Lanes, Lanes]:
    wide = convert(count, np.uint64)
    return sums[0] + wide, sums[1] + wide * wide


@borrowing
def count_errors(
    parameters: tuple[LinkParameters, MimoParameters, Alphabet],
    functions: Any,
    trials: tuple[int, int, int, bool],
    lane: Lanes,
    scratch: Any,
    stop: Any,
) -> tuple[Lanes, ...]:
    """Sum e, e^2, b and b^2, a trial's symbol and bit errors, over a lane's share of the trials.

    `functions` is (prepare, decide, source). `trials` is (the first, their number, the vectors in
    each, whether the lanes share each trial). `lane` is each lane's index, as uint32. `scratch` is
    (memory, the index of this lane's first item, the number of lanes).
    """
    link, mimo, alphabet = parameters
    prepare, decide, source = functions
    first, count, length, shared = trials
    memory, own, lanes = scratch
    none = simd.splat_like(lane, _ZERO)
    zero = convert(none, memory.dtype.type)
    w = Workspace(memory, own, lanes, zero, mimo.transmit, min(mimo.transmit, mimo.receive), True)
    n0 = zero + (mimo.sigma + mimo.sigma) * mimo.sigma
    trial_lane, vector_lane = (none, lane) if shared else (lane, none)
    symbol_sums = bit_sums = convert(none, np.uint64), convert(none, np.uint64)
    for start in range(0, count, 1 if shared else lanes):
        trial = convert(trial_lane, np.uint64) + np.uint64(first + start)
        _draw_above_diagonal(w, link.key, trial)
        _draw_diagonal(w, link.key, mimo.receive, trial)
        prepare(w, zero + mimo.regulariser)
        first_vector = trial * np.uint64(mimo.block) + convert(vector_lane, np.uint64)
        symbols = bits = none
        for step in range(0, length, lanes if shared else 1):
            _transmit(w, link, source, alphabet, mimo.sigma, first_vector + np.uint64(step))
            decide(w, alphabet, n0, stop)
            if stop[0]:
                return symbol_sums + bit_sums
            found = _vector_errors(w, link)
            counts = lane < np.uint32(length - step if shared else count - start)
            symbols = convert(symbols + select(counts, found[0], none), np.uint32)
            bits = convert(bits + select(counts, found[1], none), np.uint32)
        if shared:  # the first lane takes the whole trial
            symbols = select(lane == _ZERO, simd.splat_like(lane, simd.total(symbols)), none)
            bits = select(lane == _ZERO, simd.splat_like(lane, simd.total(bits)), none)
        symbol_sums, bit_sums = _with_square(symbol_sums, symbols), _with_square(bit_sums, bits)
    return symbol_sums + bit_sums


def parameter_types(dtype: type[np.generic]) -> tuple[Any, Any, Any]:
    vector = np.empty(0, dtype)
    return (
        jit.type_of(LinkParameters()),
        jit.type_of(MimoParameters(0, 0, 0, dtype(), dtype())),
        jit.type_of(Alphabet(vector, vector, vector, np.empty((0, 3), dtype))),
    )


@functools.cache
def compiled(variant: Variant) -> Callable[..., None]:
    """Return the kernel that fills row k of `sums` for the trials from bounds[k] to bounds[k+1].

    A row holds the four sums of `count_errors`, over trials of `length` vectors. `memory` has
    `variant.lanes` times the size of a workspace. The sums mean nothing once `stop[0]` is set.
    """
    (prepare, decide), source, dtype = variant
    lanes = variant.lanes
    inputs = jit.array(np.int64), jit.scalar(np.int64), jit.scalar(np.bool_), jit.array(np.uint8)
    outputs = jit.array(dtype, writable=True), jit.array(np.uint64, 2, writable=True)

    @jit.kernel(*parameter_types(dtype), *inputs, *outputs, borrows=True)
    def simulate(
        link: LinkParameters,
        mimo: MimoParameters,
        alphabet: Alphabet,
        bounds: Any,
        length: int,
        shared: bool,
        stop: Any,
        memory: Any,
        sums: Any,
    ) -> None:
        machine.align_frame()
        lane = simd.iota(np.uint32, lanes)
        for row in range(len(sums)):
            found = count_errors(
                (link, mimo, alphabet),
                (prepare, decide, source),
                (bounds[row], bounds[row + 1] - bounds[row], length, shared),
                lane,
                (memory, 0, lanes),
                stop,
            )
            for k in range(4):
                sums[row, k] = simd.total(found[k])

    return simulate
