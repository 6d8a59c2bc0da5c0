"""Decode a terminated convolutional code of rate 1 / n: the branch costs, and frames into lanes.

Many frames take a lane each. A lone or long frame is *split* into a segment for each lane. A frame
is padded in front to whole blocks, with steps whose outputs are certainly zero.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, local, machine, simd
from fastinfer._kernels.core.simd import Lanes, load_like, store
from fastinfer._kernels.core.workspace import LINE, aligned_zeros, padded
from fastinfer._kernels.trellis import soft_bits, viterbi

WARM_UP_PER_MEMORY = 20  # steps, within which survivors nearly always merge


class Decoder(NamedTuple):
    """What the kernel is compiled for."""

    trellis: viterbi.Trellis
    outputs: int  # n
    antipodal: bool  # a butterfly's branches cost c, -c, -c and c


class Tables(NamedTuple):
    """What the kernel knows of one code."""

    generators: Any  # int32
    memory: int
    cost_places: Any  # uint32: for each branch in the loop's order, where its cost is prepared
    sent_places: Any  # int32: each sent bit's place among all outputs; empty if all are sent
    levels: int  # the integer to which the largest LLR is rounded
    impossible: float  # a cost that no sum of LLRs can outweigh


def plan(generators: tuple[int, ...], sent_places: Any, dtype: Any) -> tuple[Decoder, Tables]:
    """Describe a code to the kernel whose metrics are int32 or float64."""
    memory, outputs = max(generators).bit_length() - 1, len(generators)
    trellis = viterbi.Trellis.of(dtype, 2, memory)
    antipodal = dtype is np.int32 and all(g >> memory & g & 1 for g in generators)

    branches = trellis.branch_order(1 << memory)
    # A branch has the newest input in its lowest bit, and a generator in its highest.
    taps = [int(f"{g:0{memory + 1}b}"[::-1], 2) for g in generators]
    labels = sum((np.bitwise_count(branches & t).astype(int) & 1) << j for j, t in enumerate(taps))
    stages = np.arange(len(branches)) // (1 << trellis.depth - 1) % trellis.depth
    places = ((stages[:, None, None] << outputs) + labels) * trellis.lanes

    # Two states' metrics differ by at most 2 m n levels, since m steps lead anywhere. Within the
    # padding they differ by m + 1 times as much, and drift by half as much in each step.
    spread = 2 * memory * outputs + 2  # even, so that half of `impossible` has no tag
    drift = viterbi.INTEGER_BLOCKS * trellis.block_steps // 2
    levels = (1 << 31 - viterbi.TAG_BITS) // (spread * (memory + 2 + drift))
    impossible = spread * levels << viterbi.TAG_BITS if dtype is np.int32 else soft_bits.IMPOSSIBLE
    tables = Tables(
        generators=np.array(generators, np.int32),
        memory=memory,
        cost_places=(places[:, 0, 0] if antipodal else places).astype(np.uint32).reshape(-1),
        sent_places=sent_places,
        levels=levels,
        impossible=float(impossible),
    )
    return Decoder(trellis, outputs, antipodal), tables


def _branch_costs(
    decoder: Decoder, line_items: int
) -> tuple[Callable[..., None], Callable[..., Lanes]]:
    """Return `prepare` and `cost` for a source of (LLRs by lane, costs, `cost_places`, next LLRs).

    The next frames' LLRs, of which a cache line holds `line_items`, are fetched meanwhile.
    """
    (dtype, _, depth, lanes), outputs, antipodal = decoder

    @jit.borrowing
    @jit.specialised
    def prepare(source: Any, step: int) -> None:
        """Sum the cost of each of the 2^n outputs, doubling the table for each bit."""
        llr, costs, _, upcoming = source
        for line in range(-(-depth * outputs * lanes // line_items)):
            simd.prefetch(upcoming, step * outputs * lanes + line * line_items)
        zero = simd.splat_like(simd.iota(dtype, lanes), dtype(0))
        for stage in range(depth):
            first = (stage << outputs) * lanes
            store(costs, first, zero)
            for bit in range(outputs):
                x = load_like(zero, llr, ((step + stage) * outputs + bit) * lanes)
                if_zero, if_one = x, -x
                if not antipodal:  # only a bit that disagrees with its LLR then costs anything
                    if_zero, if_one = simd.maximum(if_zero, zero), simd.maximum(if_one, zero)
                for label in range(1 << bit):
                    earlier = load_like(zero, costs, first + label * lanes)
                    store(costs, first + label * lanes, earlier + if_zero)
                    store(costs, first + (label + (1 << bit)) * lanes, earlier + if_one)

    @jit.borrowing
    @jit.specialised
    def cost(source: Any, _: int, __: int, butterfly: int, entering: int, leaving: int) -> Lanes:
        branch = butterfly if antipodal else 4 * butterfly + 2 * entering + leaving
        price = load_like(simd.iota(dtype, lanes), source[1], source[2][np.uint64(branch)])
        return -price if antipodal and entering != leaving else price

    return prepare, cost


class _Layout(NamedTuple):
    """Where the frames that share the lanes lie, in an array with a row of LLRs for each lane."""

    frames: int  # at a time: 1, or one for each lane
    padding: int  # steps before a frame's first
    length: int  # a frame's LLRs, with the padding's and the punctured ones
    stride: int  # from one row to the next


def _frame_loader(decoder: Decoder) -> Callable[..., bool]:
    dtype, outputs = decoder.trellis.dtype, decoder.outputs
    convert = soft_bits.as_integers if dtype is np.int32 else soft_bits.as_doubles

    @jit.borrowing
    @jit.specialised
    def load(code: Tables, layout: _Layout, llr: Any, frame: int, rows: Any, row: int) -> bool:
        """Convert a frame into a row, after its padding and with zeros for punctured bits."""
        n, places, start = llr.shape[1], code.sent_places, row * layout.stride
        to = start + layout.padding * outputs
        for i in range(start, start + layout.length if len(places) else to):
            rows[np.uint64(i)] = 0
        leading_output = 0  # one that depends on the newest input
        while not code.generators[leading_output] >> code.memory:
            leading_output += 1
        for i in range(start + leading_output, to, outputs):
            rows[np.uint64(i)] = -code.impossible / 2
        spare = len(rows) - len(places) - soft_bits.WINDOW  # a punctured frame waits here
        fits, crowded = convert(llr, frame * n, n, code.levels, rows, spare if len(places) else to)
        for i in range(len(places)):
            rows[np.uint64(to + places[i])] = rows[np.uint64(spare + i)]
        if fits and crowded:
            steps = layout.length // outputs - layout.padding
            return not soft_bits.weak_path(code.generators, outputs, code.memory, rows, to, steps)
        return fits

    return load


@functools.cache
def compiled(decoder: Decoder, llr_dtype: np.dtype[Any]) -> Callable[..., int]:
    """Return the kernel ``decode(*tables, llr, split, bits, failed)``.

    `llr` is (frames, n) and `bits` is (frames, k). It lists in `failed` the frames that this form
    of `soft_bits` does not serve, and returns their number.
    """
    trellis, outputs, _ = decoder
    dtype, _, depth, lanes = trellis
    storage, block_steps, itemsize = trellis.storage, trellis.block_steps, np.dtype(dtype).itemsize
    load, transpose = _frame_loader(decoder), local.transposer(dtype, lanes)
    forward = viterbi.forward_pass(trellis, *_branch_costs(decoder, LINE // llr_dtype.itemsize))
    trace = viterbi.traceback(trellis)
    index, integers = jit.scalar(np.intp), jit.array(np.int32)
    tables = integers, index, jit.array(np.uint32), integers, index, jit.scalar(np.float64)
    results = jit.array(np.uint8, 2, writable=True), jit.array(np.intp, writable=True)

    # `Tables` is passed item by item, since Numba takes microseconds to recognise a named tuple.
    @jit.kernel(*tables, jit.array(llr_dtype, 2), jit.scalar(np.bool_), *results)
    def decode(
        generators: Any,
        memory: int,
        cost_places: Any,
        sent_places: Any,
        levels: int,
        impossible: float,
        llr: Any,
        split: bool,
        bits: Any,
        failed: Any,
    ) -> int:
        machine.align_frame()
        code = Tables(generators, memory, cost_places, sent_places, levels, impossible)
        k, states, segments = bits.shape[1], 1 << memory, lanes if split else 1
        blocks = -(-(k + memory) // (segments * block_steps))
        steps, warm_up = blocks * block_steps, WARM_UP_PER_MEMORY * memory // block_steps * split
        stride = steps * outputs if split else padded(steps * outputs + soft_bits.WINDOW)
        padding = segments * steps - (k + memory)
        layout = _Layout(lanes // segments, padding, segments * steps * outputs, stride)

        # The survivors overwrite the rows, to fit the cache. With the columns they are allocated
        # at once, since the C library would hand two such arrays back to the system on each call.
        size = padded(stride + soft_bits.WINDOW) * lanes
        shared = max(
            size + len(sent_places) + soft_bits.WINDOW, blocks * states * lanes // itemsize
        )
        space = aligned_zeros(size + shared, dtype)
        columns, rows = space[:size], space[size:]
        survivors = machine.retyped(rows, 0, np.uint8)
        costs = aligned_zeros((depth << outputs) * lanes, dtype)
        starts = aligned_zeros(states * lanes, storage)
        metrics = aligned_zeros(2 * states * lanes, storage)
        inputs = aligned_zeros((viterbi.GAP + steps) * lanes, np.uint8)

        # A frame starts in state 0, and stays there through its padding. Segments start anywhere.
        lane = simd.iota(dtype, lanes)
        barred = simd.reinterpret(simd.select(lane < layout.frames, dtype(impossible), 0), storage)

        failures = 0
        for first in range(0, len(llr), layout.frames):
            count, failed_before = min(layout.frames, len(llr) - first), failures
            for row in range(count):
                if not load(code, layout, llr, first + row, rows, row):
                    failed[failures] = first + row
                    failures += 1
            if failures - failed_before == count:
                continue
            for at in range(0, steps * outputs, lanes):
                transpose(rows, at, stride, columns, at * lanes, lanes)
            for state in range(states):
                store(starts, state * lanes, barred if state else barred ^ barred)
            upcoming = machine.reals(llr, (first + count) * llr.shape[1])
            source = columns, costs, cost_places, upcoming
            forward(source, starts, metrics, survivors, blocks, warm_up)
            trace(survivors, states, blocks, split, 0, inputs)
            for row in range(count):
                start = row * (viterbi.GAP + steps) + viterbi.GAP + padding
                for i in range(k):
                    bits[np.uint64(first + row), np.uint64(i)] = inputs[np.uint64(start + i)]
        return failures

    return decode
