"""The Viterbi algorithm on the trellis of a shift register, with one sequence in each lane.

A state is the last m inputs, as digits in base M with the newest lowest. Branch ``state * M +
input`` leads to that number modulo M^m. The caller gives the branches' costs.

The add-compare-select loop records no decisions. Instead the low bits of each path metric are a
*tag*, which holds the digits that have left the path's state during the current block of steps. The
minimum of two metrics carries the winner's tag along, as in register exchange, and breaks ties. The
tags are saved once a block, so the traceback also moves a block at a time.

Metrics are stored as integers. Floating-point ones are never negative, and so compare as their bits
do. Arrays of metrics have the shape (states, lanes), flattened.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, local, simd, target
from fastinfer._kernels.core.simd import Lanes, load_like, minimum, reinterpret, store

MAX_RADIX = 256  # a tag is saved in one byte
GAP = 8  # bytes that the traceback writes at a time, and so needs before the first input
TAG_BITS = 6  # more would save less often, and leave fewer bits to the metric
INTEGER_BLOCKS = 4  # between normalisations; floats need one a block, to keep their digits
_MAX_GROUP = 8  # metrics that stay in registers, beside the sums and costs


class Trellis(NamedTuple):
    """What the loop is compiled for. The number of states is not part of it."""

    dtype: Any  # of the costs: int32, whose tag bits must be zero, float32 or float64
    radix: int  # M
    depth: int  # the steps that a group of M^depth states takes without leaving the registers
    lanes: int

    @classmethod
    def of(cls, dtype: Any, radix: int, memory: int) -> "Trellis":
        """Choose the loop for this machine. Results depend on neither `depth` nor `lanes`."""
        lanes = max(target.REGISTER_BITS // (8 * np.dtype(dtype).itemsize), 4)
        return cls(dtype, radix, min(memory, _digits_within(_MAX_GROUP, radix)), lanes)

    @property
    def block_steps(self) -> int:
        return _digits_within(1 << TAG_BITS, self.radix)

    @property
    def tag_bits(self) -> int:
        return max(TAG_BITS, (self.radix - 1).bit_length())

    @property
    def storage(self) -> Any:
        """The integer dtype that holds a metric."""
        return np.int64 if self.dtype is np.float64 else np.int32

    def branch_order(self, states: int) -> np.ndarray:
        """Return the branches as the loop visits them, in the shape (butterflies, M, M).

        The last two axes are the input that enters and the digit that leaves. With a `depth` above
        1, each branch appears once for each stage.
        """
        radix, size = self.radix, self.radix**self.depth
        groups = states // size
        group, stage, butterfly, entering, leaving = np.ogrid[
            :groups, : self.depth, : size // radix, :radix, :radix
        ]
        # Within a group, a state is numbered by its oldest digits and those that have entered.
        oldest, entered = np.divmod(leaving * (size // radix) + butterfly, radix**stage)
        state = (oldest * groups + group) * radix**stage + entered
        return np.reshape(state * radix + entering, (-1, radix, radix))


@functools.cache
def _digits_within(limit: int, radix: int) -> int:
    """Return the most digits that have at most `limit` values together, but at least one."""
    return max(digits for digits in range(1, limit) if digits == 1 or radix**digits <= limit)


@functools.cache
def _arithmetic(trellis: Trellis) -> tuple[Callable[..., Lanes], Callable[..., None]]:
    """Return ``add(metric, cost)``, which keeps the tag, and ``normalise(metrics, start)``."""
    dtype, _, _, lanes = trellis
    storage, floating = trellis.storage, trellis.dtype is not trellis.storage
    tag_mask = (1 << trellis.tag_bits) - 1

    @jit.inline
    @jit.specialised
    def add(metric: Lanes, cost: Lanes) -> Lanes:
        total = reinterpret(reinterpret(metric, dtype) + cost, storage)
        return (total & ~tag_mask) | (metric & tag_mask) if floating else total

    @jit.borrowing
    @jit.specialised
    def normalise(metrics: Any, start: int) -> None:
        """Put the half at `start` first, without tags and less a common offset in each lane.

        Floats lose their least, so that the best paths keep the most digits. Any will do for
        integers.
        """
        width = len(metrics) // 2
        least = load_like(simd.iota(storage, lanes), metrics, start)
        if floating:
            for at in range(lanes, width, lanes):
                least = minimum(load_like(least, metrics, start + at), least)
        offset = reinterpret(least & ~tag_mask, dtype)
        for at in range(0, width, lanes):
            value = reinterpret(load_like(least, metrics, start + at) & ~tag_mask, dtype)
            store(metrics, at, reinterpret(value - offset, storage) & ~tag_mask)

    return add, normalise


def _add_compare_select(trellis: Trellis, cost: Callable[..., Lanes]) -> Callable[..., None]:
    """Return the recursion, which takes the metrics of one group of states through one step."""
    _, radix, depth, lanes = trellis
    size, storage = radix**depth, trellis.storage
    butterflies, highest = size // radix, np.iinfo(storage).max
    add, _ = _arithmetic(trellis)

    @jit.borrowing
    @jit.specialised
    def take_step(source: Any, step: int, stage: int, group: int, held: Any) -> None:
        worst = simd.splat_like(simd.iota(storage, lanes), storage(highest))
        chosen = local.vectors(worst, size)
        for k in range(butterflies):
            butterfly = (group * depth + stage) * butterflies + k
            for entering in range(radix):
                best = worst
                for leaving in range(radix):
                    metric = load_like(worst, held, (leaving * butterflies + k) * lanes)
                    branch = cost(source, step, stage, butterfly, entering, leaving)
                    best = minimum(add(metric, branch), best)
                store(chosen, (k * radix + entering) * lanes, best)
        for k in range(size):
            store(held, k * lanes, load_like(worst, chosen, k * lanes))

    return take_step


def _block_loop(
    trellis: Trellis, prepare: Callable[..., None], cost: Callable[..., Lanes]
) -> Callable[..., None]:
    """Return the loop, which takes the first half of `metrics` through some blocks of steps."""
    dtype, radix, depth, lanes = trellis
    storage, block_steps = trellis.storage, trellis.block_steps
    size = radix**depth  # of a group: the states that differ in their `depth` oldest digits
    sweeps, tag_mask = block_steps // depth, (1 << trellis.tag_bits) - 1
    tags_are_fields = radix.bit_count() == 1  # then one instruction clears and sets a tag
    period = INTEGER_BLOCKS if dtype is storage else 1
    take_step, normalise = _add_compare_select(trellis, cost), _arithmetic(trellis)[1]

    @jit.borrowing
    @jit.specialised
    def advance(source: Any, metrics: Any, survivors: Any, first: int, last: int) -> None:
        like = simd.iota(storage, lanes)
        held = local.vectors(like, size)
        width = len(metrics) // 2
        groups = width // (size * lanes)
        old, new = 0, width
        for block in range(first, last):
            tag_weight, kept_bits = size**sweeps, ~tag_mask
            for sweep in range(sweeps):
                step = block * block_steps + sweep * depth
                prepare(source, step)
                tag_weight //= size
                for group in range(groups):
                    for k in range(size):  # k is the digits that are about to leave
                        at = old + (k * groups + group) * lanes
                        kept, tag = load_like(like, metrics, at) & kept_bits, k * tag_weight
                        store(held, k * lanes, kept | tag if tags_are_fields else kept + tag)
                    for stage in range(depth):
                        take_step(source, step, stage, group, held)
                    for k in range(size):
                        at, metric = (group * size + k) * lanes, load_like(like, held, k * lanes)
                        store(metrics, new + at, metric)
                        if sweep == sweeps - 1:
                            store(survivors, block * width + at, simd.convert(metric, np.uint8))
                old, new, kept_bits = new, old, -1
            if (last - 1 - block) % period == 0:
                normalise(metrics, old)
                old, new = 0, width

    return advance


@functools.cache
def forward_pass(
    trellis: Trellis, prepare: Callable[..., None], cost: Callable[..., Lanes]
) -> Callable[..., None]:
    """Return ``forward(source, starts, metrics, survivors, blocks, warm_up)``, for use in kernels.

    It runs `blocks` blocks of steps from the metrics `starts`. `metrics` is twice as long, and its
    first half ends as the final metrics, less a constant. `survivors` gets a byte for each
    block, state and lane.

    ``prepare(source, step)`` is called before each `depth` steps. Then ``cost(source, step, stage,
    butterfly, entering, leaving)`` gives the cost at ``step + stage`` of the branch that
    `Trellis.branch_order` holds at the last three indices.

    With a `warm_up` of 0 the lanes are independent. Otherwise they are consecutive segments of one
    sequence, and only lane 0 of `starts` is known. Survivors soon merge, after which the metrics
    no longer depend on where they began. So each lane's start is guessed from the last `warm_up`
    blocks of the lane before, and the pass is repeated until every lane has started exactly as the
    one before it ended. The result is that of one long run (Maleki, Musuvathi and Mytkowicz,
    "Parallelizing dynamic programming through rank convergence", 2014). Each repeat settles at
    least one more lane, and one is rarely needed.
    """
    advance = _block_loop(trellis, prepare, cost)
    lanes, storage = trellis.lanes, trellis.storage

    @jit.borrowing
    @jit.specialised
    def forward(
        source: Any, starts: Any, metrics: Any, survivors: Any, blocks: int, warm_up: int
    ) -> None:
        lane = simd.iota(storage, lanes)
        first = max(blocks - warm_up, 0) if warm_up else 0
        while True:
            for at in range(0, len(starts), lanes):
                store(metrics, at, load_like(lane, starts, at))
            advance(source, metrics, survivors, first, blocks)
            if not warm_up:
                return
            settled = first == 0
            for at in range(0, len(starts), lanes):
                assumed = load_like(lane, starts, at)
                handed_on = local.shift_up(load_like(lane, metrics, at))
                found = simd.select(lane == 0, assumed, handed_on)
                settled &= not simd.any_lane(found != assumed)
                store(starts, at, found)
            if settled:
                return
            first = 0

    return forward


@functools.cache
def traceback(trellis: Trellis) -> Callable[..., int]:
    """Return ``trace(survivors, states, blocks, split, end, inputs)``, for use in kernels.

    It follows the survivors that finish in the state `end`, and writes their inputs as bytes. Each
    independent lane writes `GAP` bytes of no meaning and then its inputs. Lanes that are the
    segments of a `split` sequence write one gap in all, and its first state is returned.
    """
    lanes, radix, block_steps = trellis.lanes, trellis.radix, trellis.block_steps
    tag_mask, paths = (1 << trellis.tag_bits) - 1, np.uint32(radix**block_steps)
    places = radix ** np.arange(GAP, dtype=object)[::-1]
    digits = (np.arange(paths)[:, None] // places % radix).astype(np.uint8).reshape(-1)

    @jit.borrowing
    @jit.specialised
    def back(tags: Any, states: int, at: int, state: Any, inputs: Any, to: int) -> Any:
        """Return the state a block earlier. Its inputs are the last of `GAP` bytes written."""
        tag = tags[np.uint64(at + state * lanes)] & tag_mask
        history = np.uint32(tag * states + state)  # that state's digits, and then the inputs
        store(inputs, to, load_like(simd.iota(np.uint8, GAP), digits, history % paths * GAP))
        return np.uint32(history // paths)

    @jit.borrowing
    @jit.specialised
    def trace(survivors: Any, states: int, blocks: int, split: bool, end: int, inputs: Any) -> int:
        steps, width, state = blocks * block_steps, states * lanes, np.uint32(end)
        if split:
            for lane in range(lanes - 1, -1, -1):
                for block in range(blocks - 1, -1, -1):
                    to = lane * steps + (block + 1) * block_steps
                    state = back(survivors, states, block * width + lane, state, inputs, to)
            return int(state)
        for lane in range(0, lanes, 4):  # four at a time, since each waits for its own loads
            a = b = c = d = state
            pitch = GAP + steps
            for block in range(blocks - 1, -1, -1):
                at, to = block * width + lane, lane * pitch + (block + 1) * block_steps
                a = back(survivors, states, at, a, inputs, to)
                b = back(survivors, states, at + 1, b, inputs, to + pitch)
                c = back(survivors, states, at + 2, c, inputs, to + 2 * pitch)
                d = back(survivors, states, at + 3, d, inputs, to + 3 * pitch)
        return 0

    return trace
