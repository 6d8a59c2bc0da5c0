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

_WARM_UP_PER_MEMORY = 20  # steps; survivors merge within about five constraint lengths


class Decoder(NamedTuple):
    """What the kernel is compiled for."""

    trellis: viterbi.Trellis
    outputs: int  # n
    antipodal: bool  # a butterfly's branches cost c, -c, -c and c


class Tables(NamedTuple):
    """What the kernel knows of one code."""

    memory: int
    cost_places: Any  # uint32: for each branch in the loop's order, where its cost is prepared
    sent_places: Any  # int32: each sent bit's place among all outputs; empty if all are sent
    leading_output: int  # one that depends on the newest input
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
    spread = 2 * memory * outputs + 1
    drift = viterbi.INTEGER_BLOCKS * trellis.block_steps // 2
    levels = (1 << 31 - viterbi.TAG_BITS) // (spread * (memory + 2 + drift))
    impossible = spread * levels << viterbi.TAG_BITS if dtype is np.int32 else soft_bits.IMPOSSIBLE
    tables = Tables(
        memory=memory,
        cost_places=(places[:, 0, 0] if antipodal else places).astype(np.uint32).reshape(-1),
        sent_places=sent_places,
        leading_output=generators.index(max(generators)),
        levels=levels,
        impossible=float(impossible),
    )
    return Decoder(trellis, outputs, antipodal), tables


def _branch_costs(
    decoder: Decoder, line_items: int
) -> tuple[Callable[..., None], Callable[..., Lanes]]:
    """Return `prepare` and `cost` for a source of (LLRs by lane, costs, `cost_places`)."""
    (dtype, _, depth, lanes), outputs, antipodal = decoder

    @jit.borrowing
    @jit.specialised
    def prepare(source: Any, step: int) -> None:
        """Sum the cost of each of the 2^n outputs, doubling the table for each bit."""
        llr, costs, _, upcoming = source
        for line in range(-(-depth * outputs * lanes // line_items)):
            simd.prefetch_far(upcoming, step * outputs * lanes + line * line_items)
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


@functools.cache
def compiled(decoder: Decoder, llr_dtype: np.dtype[Any]) -> Callable[..., int]:
    """Return the kernel ``decode(*tables, llr, split, bits, failed)``.

    `llr` is (frames, n) and `bits` is (frames, k). It lists in `failed` the frames that this form
    of `soft_bits` does not serve, and returns their number.
    """
    trellis, outputs, _ = decoder
    dtype, _, depth, lanes = trellis
    storage, block_steps = trellis.storage, trellis.block_steps
    convert_frame = soft_bits.as_integers if dtype is np.int32 else soft_bits.as_doubles
    forward = viterbi.forward_pass(trellis, *_branch_costs(decoder, LINE // llr_dtype.itemsize))
    trace, transpose = viterbi.traceback(trellis), local.transposer(dtype, lanes)
    index = jit.scalar(np.intp)
    tables = index, jit.array(np.uint32), jit.array(np.int32), index, index, jit.scalar(np.float64)
    results = jit.array(np.uint8, 2, writable=True), jit.array(np.intp, writable=True)

    @jit.kernel(*tables, jit.array(llr_dtype, 2), jit.scalar(np.bool_), *results)
    def decode(
        memory: int,
        cost_places: Any,
        sent_places: Any,
        leading_output: int,
        levels: int,
        impossible: float,
        llr: Any,
        split: bool,
        bits: Any,
        failed: Any,
    ) -> int:
        machine.align_frame()
        (frames, n), k, states = llr.shape, bits.shape[1], 1 << memory
        segments = lanes if split else 1
        blocks = -(-(k + memory) // (segments * block_steps))
        steps = blocks * block_steps  # in a lane
        padding = segments * steps - (k + memory)
        warm_up = _WARM_UP_PER_MEMORY * memory // block_steps if split else 0
        stride = steps * outputs if split else padded(steps * outputs + soft_bits.WINDOW)
        compact = lanes * stride + soft_bits.WINDOW  # where a punctured frame waits to be spread

        rows = aligned_zeros(compact + len(sent_places) + soft_bits.WINDOW, dtype)
        columns = aligned_zeros(padded(stride) * lanes, dtype)
        costs = aligned_zeros((depth << outputs) * lanes, dtype)
        starts = aligned_zeros(states * lanes, storage)
        metrics = aligned_zeros(2 * states * lanes, storage)
        survivors = aligned_zeros(blocks * states * lanes, np.uint8)
        pitch = viterbi.GAP + steps
        inputs = aligned_zeros(pitch * lanes, np.uint8)
        like = simd.iota(dtype, lanes)
        barred = simd.reinterpret(simd.splat_like(like, dtype(impossible)), storage)
        all_llr, all_bits = machine.reals(llr, 0), machine.reals(bits, 0)
        for row in range(lanes // segments):
            for step in range(padding):
                rows[row * stride + step * outputs + leading_output] = -dtype(impossible / 128) * 64

        failures = 0
        for first in range(0, frames, lanes // segments):
            count = min(lanes // segments, frames - first)
            for row in range(count):
                start, to = (first + row) * n, row * stride + padding * outputs
                target = compact if len(sent_places) else to
                if not convert_frame(all_llr, start, start + n, levels, rows, target):
                    failed[failures] = first + row
                    failures += 1
                    if split:
                        count = 0
                for i in range(len(sent_places)):
                    rows[np.uint64(to + sent_places[i])] = rows[np.uint64(compact + i)]
            if not count:
                continue
            for at in range(0, steps * outputs, lanes):
                transpose(rows, at, stride, columns, at * lanes, lanes)

            # Every frame starts in state 0. Later segments may start anywhere.
            others = simd.select(like < lanes // segments, barred, 0)
            for state in range(states):
                store(starts, state * lanes, others if state else others ^ others)
            source = columns, costs, cost_places, machine.reals(llr, (first + count) * n)
            forward(source, starts, metrics, survivors, blocks, warm_up)

            trace(survivors, states, blocks, split, 0, inputs)
            for row in range(count):
                for i in range(k):
                    all_bits[np.uint64((first + row) * k + i)] = inputs[
                        np.uint64(viterbi.GAP + row * pitch + padding + i)
                    ]
        return failures

    return decode
