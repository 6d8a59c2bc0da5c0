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
from fastinfer._kernels.codes.check_nodes import Run
from fastinfer._kernels.codes.parity_checks import Indices, Rows
from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import LINE

_NONE, _ONE = np.uint64(0), np.uint64(1)
_NO_INDICES = np.empty(0, np.uint32)


class Graph(NamedTuple):
    """A Tanner graph. Node j is the j-th bit sent; the bits that are never sent follow."""

    checks: Rows = Rows(_NO_INDICES, _NO_INDICES)
    runs: Any = np.empty((0, 3), np.int64)  # of checks of one degree: first edge, end, degree
    repeats: Any = np.empty((0, 2), np.uint32)  # a bit's node, and a node that sends it again
    leaves: Indices = _NO_INDICES  # the nodes with just one check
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
def _unfinished(
    graph: Graph, places: Indices, posterior: NDArray[Any], signed: Any, lanes: np.uint64
) -> np.uint64:
    """Return those of `lanes` in which a check fails or an information bit is a tie."""
    starts, failing = graph.checks.starts, _NONE
    for check in range(len(starts) - 1):
        signs = simd.splat(signed(0))
        for edge in range(np.uint64(starts[check]), np.uint64(starts[check + 1])):
            signs ^= simd.reinterpret(simd.load(posterior, places[edge]), signed)
        failing |= _as_word(signs < 0)
        if failing & lanes == lanes:
            return lanes
    for node in graph.information:
        failing |= _as_word(simd.load(posterior, node * simd.lanes(posterior)) == 0)
    return failing & lanes


@jit.borrowing
def _keep_decisions(posterior: NDArray[Any], lanes: np.uint64, fresh: Words, kept: Words) -> None:
    """Copy the decisions in `lanes` to `kept`."""
    for node in range(len(kept)):
        fresh[node] = _as_word(simd.load(posterior, node * simd.lanes(posterior)) < 0)
    for node in range(len(kept)):
        kept[node] ^= (kept[node] ^ fresh[node]) & lanes


@jit.borrowing
def _complete_inputs(graph: Graph, posterior: NDArray[Any], certain: Any, known: Words) -> None:
    """Add up the repeated bits, and note in `known` which are certainly 1 and certainly 0."""
    width = simd.lanes(posterior)
    for repeat in range(len(graph.repeats)):
        once, again = graph.repeats[repeat, 0] * width, graph.repeats[repeat, 1] * width
        total = check_nodes.add(simd.load(posterior, once), simd.load(posterior, again))
        simd.store(posterior, once, total)
    for node in range(graph.nodes):
        x = simd.load(posterior, node * width)
        known[0, node], known[1, node] = _as_word(x <= -certain), _as_word(x >= certain)


@jit.borrowing
def _limit_leaves(graph: Graph, posterior: NDArray[Any]) -> None:
    """Keep the bits that have one check within reach of its message, or they could never yield."""
    bound = check_nodes.MAX_BYTE_MESSAGE - 1
    for leaf in graph.leaves:
        at = leaf * simd.lanes(posterior)
        x = simd.load(posterior, at)
        simd.store(posterior, at, simd.maximum(simd.minimum(x, bound), -bound))


@jit.inline
def _vectors(count: int, dtype: Any) -> NDArray[Any]:
    """Return room for so many vectors, from the start of a cache line."""
    room = np.empty((count + 1) * LINE, np.uint8)
    start = -np.intp(room.ctypes.data) % LINE
    return room[start : start + count * LINE].view(dtype)


def lanes(dtype: Any) -> int:
    """Return how many frames are decoded side by side."""
    return simd.VECTOR_BITS // (8 * np.dtype(dtype).itemsize)


@functools.cache
def decoder(step: Callable[..., None], dtype: Any) -> Callable[..., None]:
    """Return the kernel that decodes rows from `quantize`, by a `step` from `check_nodes`.

    It marks a frame as `solved` if it found a codeword that agrees with every certain input.
    """
    narrow, width = dtype is np.int8, lanes(dtype)
    signed, certain = np.int8 if narrow else np.int32, dtype(quantize.CERTAIN[dtype])
    to_lanes = quantize.bytes_to_lanes if narrow else quantize.floats_to_lanes

    @jit.kernel(
        jit.type_of(Graph()),
        jit.array(np.uint32),
        jit.array(np.uint16 if narrow else np.float32, 2),
        jit.scalar(np.int64),
        jit.array(dtype, 2),
        jit.array(np.uint8, 2, writable=True),
        jit.array(np.bool_, writable=True),
    )
    def decode(
        graph: Graph,
        places: Indices,  # each edge's node, times the number of lanes
        scalings: NDArray[Any],  # a row for each run, from `check_nodes`
        iterations: int,
        llr: NDArray[Any],
        bits: Bits,  # out: (frames, k)
        solved: NDArray[np.bool_],  # out
    ) -> None:
        machine.align_frame()
        posterior, messages = _vectors(graph.nodes, dtype), _vectors(len(places), dtype)
        scratch, zeros = _vectors(3 * graph.max_degree, dtype), _vectors(graph.max_degree, dtype)
        zeros[:] = 0
        words = np.empty((4, graph.nodes), np.uint64)
        fresh, kept, known = words[0], words[1], words[2:]
        # Under a third of a batch is set aside. Lanes past the tail idle on the last frame.
        queue = np.empty(2 * len(llr) + width, np.int64)
        for at in range(len(queue)):
            queue[at] = min(at, len(llr) - 1)

        head, tail = 0, len(llr)
        while head < tail:
            frames = queue[head : min(head + width, tail)]
            to_lanes(llr, queue[head:], posterior)
            head += len(frames)
            posterior[llr.shape[1] * width :] = 0
            _complete_inputs(graph, posterior, certain, known)
            if narrow:
                _limit_leaves(graph, posterior)

            running = failing = ~_NONE >> np.uint64(64 - len(frames))
            for iteration in range(1, iterations + 1):
                old = (zeros, 0) if iteration == 1 else (messages, width)
                for row in range(len(graph.runs)):
                    degree = graph.runs[row, 2]
                    edges = range(graph.runs[row, 0], graph.runs[row, 1], degree)
                    scaling = scalings[row, 0], scalings[row, 1], scalings[row, 2]
                    step(Run(edges, scaling, places, posterior, messages, *old, scratch), degree)
                failing = _unfinished(graph, places, posterior, signed, running)
                if ended := running if iteration == iterations else running & ~failing:
                    _keep_decisions(posterior, ended, fresh, kept)
                    running &= ~ended
                # Set frames aside once that wastes less than one more pass over all the lanes.
                wasted_passes = simd.popcount(running) * (iteration + 2)
                if not running or (head < tail and wasted_passes <= width):
                    break

            for node in range(graph.nodes):
                failing |= (known[0, node] & ~kept[node]) | (known[1, node] & kept[node])
            for bit in range(len(graph.information)):
                fresh[bit] = kept[graph.information[bit]]
            write_frames(fresh, frames, bits)
            for lane, frame in enumerate(frames):
                solved[frame] = not failing >> np.uint64(lane) & _ONE
                if running >> np.uint64(lane) & _ONE:
                    queue[tail] = frame
                    tail += 1

    return jit.unchecked(decode)  # to find the type of a `Graph` takes as long as a frame
