"""Maximum-likelihood sequence estimation over a channel with memory (Forney, 1972).

A branch is the last L symbols, and costs |z - y|^2 + the penalty of the newest, where y is their
output without noise. Samples have the shape (parts, rows, length), with a real and perhaps an
imaginary part. Rows are taken `lanes` at a time, as frames or as the segments of one sequence.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, local, machine, simd
from fastinfer._kernels.core.simd import Lanes, fma, load_like
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.trellis import viterbi


@functools.cache
def sample_converter(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return ``convert(z, limit, factor, offsets, start, out)``, which splits samples into parts.

    Sample n is clipped, multiplied by `factor`, and loses ``offsets[start + n]`` or else the last
    offset. `out` is (parts, count), and ends in zeros.
    """
    scalars = jit.scalar(np.float64), jit.scalar(np.complex128)
    others = jit.array(np.complex128), jit.scalar(np.intp), jit.array(np.float64, 2, writable=True)

    @jit.kernel(jit.array(dtype), *scalars, *others, borrows=True)
    def convert(z: Any, limit: float, factor: complex, offsets: Any, start: int, out: Any) -> None:
        for part in range(len(out)):
            turn = -1j if part else 1 + 0j  # makes this part the real one
            weight, offset = turn * factor, (turn * offsets[-1]).real
            for n in range(len(z)):
                x, y = min(max(z[n].real, -limit), limit), min(max(z[n].imag, -limit), limit)
                out[part, n] = x * weight.real - y * weight.imag - offset
            for n in range(min(len(offsets) - 1 - start, len(z))):
                out[part, n] += offset - (turn * offsets[start + n]).real
            for n in range(len(z), out.shape[1]):
                out[part, n] = 0

    return convert


@jit.borrowing
def _prepare_nothing(source: Any, step: int) -> None:
    pass


def _branch_cost(trellis: viterbi.Trellis, parts: int) -> Callable[..., Lanes]:
    radix, lanes = trellis.radix, trellis.lanes

    @jit.borrowing
    @jit.specialised
    def cost(
        source: Any, step: int, stage: int, butterfly: int, entering: int, leaving: int
    ) -> Any:
        columns, lengths, outputs, penalties = source
        # Past a lane's length z is 0, and so is the y that it is compared with.
        zero = lengths - lengths
        sign = simd.select(lengths > step + stage, zero - 1, zero)
        branch = (butterfly * radix + entering) * radix + leaving
        total = simd.splat_like(sign, penalties[np.uint64(entering)])
        for part in range(parts):
            z = load_like(sign, columns, ((step + stage) * parts + part) * lanes)
            error = fma(sign, outputs[np.uint64(branch * parts + part)], z)
            total = fma(error, error, total)
        return total

    return cost


@functools.cache
def searcher(trellis: viterbi.Trellis, parts: int) -> Callable[..., None]:
    """Return the kernel that runs the forward pass over rows of `samples`.

    It takes `steps` samples of each row from `first` on: whole blocks, and no fewer than `lanes`.
    Of each `lanes` rows in turn, the first `count` samples are real, and the others zero. `outputs`
    is (branches, parts), flattened, in `Trellis.branch_order`.

    `ends` holds each state's metric at the start. With a `warm_up` the rows are one sequence, as in
    `viterbi.forward_pass`, and `ends` is replaced by its final metrics. `survivors` has a row for
    each `lanes` rows.
    """
    dtype, _, _, lanes = trellis
    storage, block_steps = trellis.storage, trellis.block_steps
    forward = viterbi.forward_pass(trellis, _prepare_nothing, _branch_cost(trellis, parts))
    transpose = local.transposer(dtype, lanes)
    index, table = jit.scalar(np.intp), jit.array(dtype)
    results = jit.array(dtype, writable=True), jit.array(np.uint8, 2, writable=True)

    @jit.kernel(jit.array(dtype, 3), index, index, index, table, table, index, *results)
    def search(
        samples: Any,
        first: int,
        steps: int,
        count: int,
        outputs: Any,
        penalties: Any,
        warm_up: int,
        ends: Any,
        survivors: Any,
    ) -> None:
        machine.align_frame()
        _, rows, length = samples.shape
        columns = aligned_zeros(steps * parts * lanes, dtype)
        starts = aligned_zeros(len(ends) * lanes, storage)
        metrics = aligned_zeros(2 * len(starts), storage)
        lane = simd.iota(dtype, lanes)
        source = columns, count - lane * steps, outputs, penalties
        end_bits = machine.retyped(ends, 0, storage)
        for state in range(len(ends)):
            for k in range(1 if warm_up else lanes):
                starts[state * lanes + k] = end_bits[state]
        for group in range(len(survivors)):
            for tile in range(0, steps, lanes):
                at = min(tile, steps - lanes)  # the last tile overlaps the one before
                for part in range(parts):
                    start = (part * rows + group * lanes) * length + first + at
                    to = (at * parts + part) * lanes
                    transpose(samples, start, length, columns, to, parts * lanes)
            tags = machine.reals(survivors, group * survivors.shape[1])
            forward(source, starts, metrics, tags, steps // block_steps, warm_up)
        if warm_up:
            for state in range(len(ends)):
                end_bits[state] = metrics[state * lanes + lanes - 1]

    return search


@functools.cache
def tracer(trellis: viterbi.Trellis) -> Callable[..., int]:
    """Return ``trace(survivors, states, split, end, symbols)``: `viterbi.traceback` of each row."""
    trace_lanes, lanes = viterbi.traceback(trellis), trellis.lanes
    index, symbols_type = jit.scalar(np.intp), jit.array(np.uint8, 2, writable=True)

    @jit.kernel(jit.array(np.uint8, 2), index, jit.scalar(np.bool_), index, symbols_type)
    def trace(survivors: Any, states: int, split: bool, end: int, symbols: Any) -> int:
        start, blocks = 0, survivors.shape[1] // (states * lanes)
        for group in range(len(survivors)):
            tags = machine.reals(survivors, group * survivors.shape[1])
            inputs = machine.reals(symbols, group * lanes * symbols.shape[1])
            start = trace_lanes(tags, states, blocks, split, end, inputs)
        return start

    return trace
