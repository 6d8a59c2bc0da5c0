"""Layered decoding of LDPC codes (Hocevar, 2004), with a frame in each lane.

A frame's decisions are kept from the first iteration after which they satisfy every check, so the
other lanes cannot change them. A batch would run as long as its slowest frame. So the last few are
set aside, and start again with other slow ones, which gives each the same result sooner.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastinfer._kernels.codes import check_nodes, quantize
from fastinfer._kernels.codes.bitslice import Bits, Words, write_frames
from fastinfer._kernels.codes.parity_checks import Indices, Rows, parity
from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import aligned_zeros

_NONE, _ONE = np.uint64(0), np.uint64(1)
_NO_INDICES = np.empty(0, np.uint32)


class Graph(NamedTuple):
    """A Tanner graph. Node j is the j-th bit sent; the bits that are never sent follow."""

    checks: Rows = Rows(_NO_INDICES, _NO_INDICES)
    scales: Any = np.empty(0, np.uint16)  # of each check's min-sum messages, in 256ths
    repeats: Any = np.empty((0, 2), np.uint32)  # a bit's node, and a node that sends it again
    information: Indices = _NO_INDICES  # the nodes to report
    nodes: int = 0
    max_degree: int = 0


@intrinsic
def _as_word(_: Any, mask: Any) -> Any:
    """Return a word whose bit f tells whether `mask` holds in lane f."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), emit


@jit.borrowing
def _unsatisfied(checks: Rows, decisions: Words, lanes: np.uint64) -> np.uint64:
    """Return those of `lanes` in which some check fails."""
    failing = _NONE
    for check in range(len(checks.starts) - 1):
        failing |= parity(checks, check, decisions) & lanes
        if failing == lanes:
            break
    return failing


def workspace(graph: Graph, dtype: Any) -> tuple[NDArray[Any], ...]:
    """Return the kernel's posteriors, messages, scratch and words."""
    width = 64 // np.dtype(dtype).itemsize
    vectors = graph.nodes, len(graph.checks.columns), 2 * graph.max_degree
    words = np.empty((4, graph.nodes), np.uint64)
    return (*(aligned_zeros(count * width, dtype) for count in vectors), words)


@functools.cache
def decoder(step: Callable[..., None], dtype: Any) -> Callable[..., None]:
    """Return the kernel that decodes rows from `quantize`, by a `step` from `check_nodes`.

    It marks a frame as `solved` if it found a codeword that agrees with every certain input.
    """
    to_lanes = quantize.bytes_to_lanes if dtype is np.int8 else quantize.floats_to_lanes
    certain = dtype(quantize.CERTAIN[dtype])
    values = jit.array(dtype, writable=True)

    @jit.kernel(
        jit.type_of(Graph()),
        jit.array(np.uint32),
        jit.array(dtype, 2),
        jit.scalar(np.int64),
        jit.array(np.int64, writable=True),
        *[values] * 3,
        jit.array(np.uint64, 2, writable=True),
        jit.array(np.uint8, 2, writable=True),
        jit.array(np.bool_, writable=True),
        borrows=True,
    )
    def decode(
        graph: Graph,
        places: Indices,  # each edge's node, times the number of lanes
        llr: NDArray[Any],
        iterations: int,
        queue: NDArray[np.int64],  # the frames' numbers, then as much room again and 64 more
        posterior: NDArray[Any],
        messages: NDArray[Any],
        scratch: NDArray[Any],
        words: Words,
        bits: Bits,  # out: (frames, k)
        solved: NDArray[np.bool_],  # out
    ) -> None:
        machine.align_frame()
        width, starts = simd.lanes(posterior), graph.checks.starts
        decisions, kept, ones, zeros = words[0], words[1], words[2], words[3]
        head, tail = 0, len(llr)
        while head < tail:
            frames = queue[head : min(head + width, tail)]
            to_lanes(llr, queue[head:], posterior)
            head += len(frames)
            posterior[llr.shape[1] * width :] = 0
            for repeat in range(len(graph.repeats)):
                first, again = graph.repeats[repeat, 0] * width, graph.repeats[repeat, 1] * width
                total = check_nodes.add(simd.load(posterior, first), simd.load(posterior, again))
                simd.store(posterior, first, total)
            for node in range(graph.nodes):
                x = simd.load(posterior, node * width)
                ones[node], zeros[node] = _as_word(x <= -certain), _as_word(x >= certain)
            messages[:] = 0

            running = ~_NONE >> np.uint64(64 - len(frames))
            failing = running
            for iteration in range(1, iterations + 1):
                for check in range(len(starts) - 1):
                    start, stop = np.uint64(starts[check]), np.uint64(starts[check + 1])
                    own = machine.retyped(messages, start * np.uint64(width), dtype)
                    step(posterior, own, places[start:stop], graph.scales[check], scratch)
                for node in range(graph.nodes):
                    decisions[node] = _as_word(simd.load(posterior, node * width) < 0)
                for node in range(graph.nodes):
                    kept[node] ^= (kept[node] ^ decisions[node]) & running
                failing = running = _unsatisfied(graph.checks, decisions, running)
                left = simd.popcount(running)
                if not left or (
                    head < tail and left * (iteration + 2) <= width and iteration < iterations
                ):
                    break
            else:
                running = _NONE

            for node in range(graph.nodes):
                failing |= (ones[node] & ~kept[node]) | (zeros[node] & kept[node])
            for bit in range(len(graph.information)):
                decisions[bit] = kept[graph.information[bit]]
            write_frames(decisions, frames, bits)
            for lane, frame in enumerate(frames):
                solved[frame] = not failing >> np.uint64(lane) & _ONE
                if running >> np.uint64(lane) & _ONE:
                    queue[tail] = frame
                    tail += 1

    return decode
