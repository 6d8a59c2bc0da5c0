"""Decode LDPC frames: min-sum in bytes and then in floats where that fails, or sum-product."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.codes import check_nodes, layered, quantize
from fastinfer._kernels.codes.parity_checks import Rows

_BLOCK_LLRS = 1 << 21  # more give the slow frames more company; fewer stay in the cache
_BLOCK_UPDATES = 50_000_000  # vectors of messages in a block at worst: a fraction of a second
_MIN_BATCHES = 8  # in a block of long frames, if the work allows
_BITS_PER_NAT = 1 / math.log(2)
# Typical magnitudes in float32. Sum-product only brings a larger scale down to its own, where it
# equals min-sum. That of min-sum is low, to leave room for LLRs that are far larger than the rest.
_SUM_PRODUCT_TYPICAL, _MIN_SUM_TYPICAL = 2.0**102, 2.0**-80


class Stage(NamedTuple):
    """One way to decode: a rule at the checks, the dtype of its messages, and their scale."""

    step: Callable[..., None]
    dtype: Any
    places: Array  # of each edge's bit, in the kernel's memory
    scalings: Array
    typical: float  # what a frame's typical magnitude becomes
    max_factor: float = math.inf


class Decoder:
    """Runs the first stage on all frames, and each later one on those that are still unsolved."""

    def __init__(
        self, H: Any, sent: Array, information: Array, iterations: int, method: str
    ) -> None:
        checks = H[np.flatnonzero(np.diff(H.indptr))]
        self._graph = _tanner_graph(checks, sent, information)
        self._iterations = iterations
        # With two bits or one, min-sum is exact.
        factors = np.where(self._graph.runs[:, 2] > 2, _min_sum_factor(checks), 1.0)
        places = {t: self._graph.checks.columns * layered.lanes(t) for t in (np.int8, np.float32)}

        def in_bytes(factors: Array, typical: float) -> Stage:
            scalings = check_nodes.byte_scalings(factors)
            return Stage(check_nodes.byte_min_sum, np.int8, places[np.int8], scalings, typical)

        in_floats = np.float32, places[np.float32], check_nodes.float_scalings(factors)
        if method == "sum-product":
            scale = _SUM_PRODUCT_TYPICAL, _BITS_PER_NAT
            self._stages = [Stage(check_nodes.sum_product, *in_floats, *scale)]
            return
        # Where a code begins to work, typical LLRs are about 6 nats times its rate. So this gives
        # over three steps to the nat. Fewer round away more, and more saturate on 5G.
        typical = max(21 * len(information) / len(sent), 5)
        self._stages = [in_bytes(factors, typical)]
        if len(self._graph.leaves):
            # A check with a leaf never says more than that bit's LLR times the factor, which
            # leaves a few wrong bits stuck. Stronger messages, with more headroom, free them.
            self._stages.append(in_bytes((2 * factors + 1) / 3, typical * 2 / 3))
        self._stages.append(Stage(check_nodes.float_min_sum, *in_floats, _MIN_SUM_TYPICAL))

    def __call__(self, llr: Array, bits: Array, workers: int) -> bool:
        """Fill `bits`, and return False if an LLR is NaN."""
        if llr.shape[1] < quantize.TILE:
            llr = np.pad(llr, [(0, 0), (0, quantize.TILE - llr.shape[1])])
        first, *later = self._stages
        solved = np.empty(len(llr), bool)

        def decode_all(rows: slice) -> bool:
            return self._decode(first, llr[rows], bits[rows], solved[rows])

        def decode_again(stage: Stage, frames: Array) -> None:
            found, now_solved = bits[frames], solved[frames]
            self._decode(stage, llr[frames], found, now_solved)
            bits[frames], solved[frames] = found, now_solved

        if not all(_parallel.run(decode_all, self._blocks(first, len(llr)), workers)):
            return False
        for stage in later:
            if len(failed := np.flatnonzero(~solved)):
                blocks = [failed[rows] for rows in self._blocks(stage, len(failed))]
                _parallel.run(functools.partial(decode_again, stage), blocks, workers)
        return True

    def _blocks(self, stage: Stage, frames: int) -> list[slice]:
        lanes = layered.lanes(stage.dtype)
        updates = (len(self._graph.checks.columns) + self._graph.nodes) * self._iterations
        batches = max(_BLOCK_LLRS // (lanes * self._graph.nodes), _MIN_BATCHES)
        return _parallel.spans(frames, lanes * max(min(batches, _BLOCK_UPDATES // updates), 1))

    def _decode(self, stage: Stage, llr: Array, bits: Array, solved: Array) -> bool:
        scaled = np.empty(llr.shape, stage.dtype)
        rescale = quantize.quantizer(llr.dtype, stage.dtype)
        if not rescale(llr, stage.typical, stage.max_factor, scaled):
            return False
        decode = layered.decoder(stage.step, stage.dtype)
        decode(self._graph, stage.places, stage.scalings, self._iterations, scaled, bits, solved)
        return True


def _tanner_graph(checks: Any, sent: Array, information: Array) -> layered.Graph:
    """Number the bits in the order in which they are first sent."""
    node_of = np.full(checks.shape[1], -1)
    columns, first_sent = np.unique(sent, return_index=True)
    node_of[columns] = first_sent
    unsent = node_of < 0
    length = max(len(sent), quantize.TILE)
    node_of[unsent] = length + np.arange(np.count_nonzero(unsent))
    again = np.flatnonzero(node_of[sent] != np.arange(len(sent)))
    degrees = np.diff(checks.indptr)
    bounds = np.flatnonzero(np.diff(degrees, prepend=0, append=0))
    edges = checks.indptr[bounds]
    return layered.Graph(
        checks=Rows(checks.indptr.astype(np.uint32), node_of[checks.indices].astype(np.uint32)),
        leaves=node_of[np.bincount(checks.indices, minlength=len(node_of)) == 1].astype(np.uint32),
        runs=np.column_stack([edges[:-1], edges[1:], degrees[bounds[:-1]]]).astype(np.int64),
        repeats=np.column_stack([node_of[sent[again]], again]).astype(np.uint32),
        information=node_of[information].astype(np.uint32),
        nodes=length + int(np.count_nonzero(unsent)),
        max_degree=int(degrees.max(initial=0)),
    )


def _min_sum_factor(checks: Any) -> float:
    """Return the scale of the messages, which falls with the log of both kinds of degree.

    The two slopes were fitted to the best factors for the codes of WiMAX, Wi-Fi, CCSDS, 10GBASE-T
    and 5G, which run from 0.81 to 0.67.
    """
    degrees = np.diff(checks.indptr)
    other_checks = checks @ (np.bincount(checks.indices, minlength=checks.shape[1]) - 1) / degrees
    logs = np.log(np.maximum([other_checks, degrees - 1], 1))
    return float(max(1 - logs.sum(axis=1) @ [0.125, 0.037] / max(len(degrees), 1), 0.5))
