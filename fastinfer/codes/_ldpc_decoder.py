"""Decode LDPC frames: min-sum in bytes and then in floats where that fails, or sum-product."""

import math
from typing import Any

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.codes import check_nodes, layered, quantize
from fastinfer._kernels.codes.parity_checks import Rows

_BLOCK_LLRS = 1 << 21  # more give the slow frames more company; fewer stay in the cache
_BLOCK_UPDATES = 5e7  # vectors of messages in a block at worst: a fraction of a second
_SUM_PRODUCT_TYPICAL = 2.0**60  # LLRs on a larger scale are brought down to it; no decision changes


class Decoder:
    def __init__(
        self, H: Any, sent: Array, information: Array, iterations: int, method: str
    ) -> None:
        self._graph = _tanner_graph(H, sent, information)
        self._iterations = iterations
        self._method = method
        self._typical = max(26 * len(information) / len(sent), 5)

    def __call__(self, llr: Array, bits: Array, workers: int) -> bool:
        """Fill `bits`, and return False if an LLR is NaN."""
        if llr.shape[1] < quantize.TILE:
            llr = np.pad(llr, [(0, 0), (0, quantize.TILE - llr.shape[1])])
        if self._method == "sum-product":
            scaling = _SUM_PRODUCT_TYPICAL, 1.0
            return (
                self._run(check_nodes.sum_product, np.float32, scaling, llr, bits, workers)
                is not None
            )
        solved = self._run(
            check_nodes.byte_min_sum, np.int8, (self._typical, math.inf), llr, bits, workers
        )
        if solved is None:
            return False
        if len(again := np.flatnonzero(~solved)):
            better = bits[again]
            self._run(
                check_nodes.float_min_sum, np.float32, (1.0, math.inf), llr[again], better, workers
            )
            bits[again] = better
        return True

    def _run(
        self,
        step: Any,
        dtype: Any,
        scaling: tuple[float, float],
        llr: Array,
        bits: Array,
        workers: int,
    ) -> Array | None:
        graph, lanes = self._graph, 64 // np.dtype(dtype).itemsize
        places = graph.checks.columns * np.uint32(lanes)
        solved = np.empty(len(llr), bool)

        def decode_block(rows: slice) -> bool:
            scaled = np.empty(llr[rows].shape, dtype)
            if not quantize.quantizer(llr.dtype, dtype)(llr[rows], *scaling, scaled):
                return False
            queue = np.zeros(2 * len(scaled) + lanes, np.int64)
            queue[: len(scaled)] = np.arange(len(scaled))
            work = layered.workspace(graph, dtype)
            layered.decoder(step, dtype)(
                graph, places, scaled, self._iterations, queue, *work, bits[rows], solved[rows]
            )
            return True

        updates = (len(places) + graph.nodes) * self._iterations
        batches = max(
            min(max(_BLOCK_LLRS // (lanes * llr.shape[1]), 8), int(_BLOCK_UPDATES / updates)), 1
        )
        blocks = _parallel.spans(len(llr), batches * lanes)
        return solved if all(_parallel.run(decode_block, blocks, workers)) else None


def _tanner_graph(H: Any, sent: Array, information: Array) -> layered.Graph:
    """Number the bits in the order in which they are first sent."""
    node_of = np.full(H.shape[1], -1)
    columns, first_sent = np.unique(sent, return_index=True)
    node_of[columns] = first_sent
    unsent = node_of < 0
    length = max(len(sent), quantize.TILE)
    node_of[unsent] = length + np.arange(np.count_nonzero(unsent))
    again = np.flatnonzero(node_of[sent] != np.arange(len(sent)))
    checks = H[np.flatnonzero(np.diff(H.indptr))]
    degrees = np.diff(checks.indptr)
    return layered.Graph(
        checks=Rows(checks.indptr.astype(np.uint32), node_of[checks.indices].astype(np.uint32)),
        scales=np.full(len(degrees), 200, np.uint16),
        repeats=np.column_stack([node_of[sent[again]], again]).astype(np.uint32),
        information=node_of[information].astype(np.uint32),
        nodes=length + int(np.count_nonzero(unsent)),
        max_degree=int(degrees.max(initial=0)),
    )
