"""Systematic encoding from any parity-check matrix (Richardson and Urbanke, 2001).

Most rows are ordered into a triangle, in which each gives one parity bit by substitution. The
others are the gap. Dense elimination solves them, and finds those that depend on the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.codes import bitslice, elimination, parity_checks
from fastinfer._kernels.codes.elimination import PANEL, STRIP_WORDS
from fastinfer._kernels.codes.parity_checks import Rows
from fastinfer._kernels.core.workspace import aligned_zeros

_STRIP_BITS = PANEL * STRIP_WORDS
_MAX_DENSE_BITS = 1 << 34  # 2 GiB; no matrix of 64,800 columns and as many rows needs more


class Factors(NamedTuple):
    """How the parity bits follow from the others. All but `inverse` are indices into H."""

    triangle_rows: Array
    pivots: Array  # the column that each of those rows sets
    gap_rows: Array
    unknowns: Array  # the columns that the gap rows set
    # (gap rows / 8, unknowns) bytes: which syndromes of the gap rows, with the unknowns at zero,
    # add up to each unknown. The lowest bit comes first.
    inverse: Array


class Encoder:
    """Completes bit-sliced messages to words that H maps to zero, and picks the bits to send."""

    def __init__(self, H: Any, factors: Factors, transmitted: Array) -> None:
        self.factors = factors
        is_information = np.ones(H.shape[1], bool)
        is_information[factors.pivots] = is_information[factors.unknowns] = False
        self.information = np.flatnonzero(is_information)
        self._encoding = parity_checks.Encoding(
            columns=int(H.shape[1]),
            information=self.information.astype(np.uint32),
            transmitted=transmitted.astype(np.uint32),
            triangle=Rows.of(H[factors.triangle_rows]),
            pivots=factors.pivots.astype(np.uint32),
            gap=Rows.of(H[factors.gap_rows]),
            unknowns=factors.unknowns.astype(np.uint32),
            inverse=np.ascontiguousarray(factors.inverse, np.uint8),
        )

    def __call__(self, messages: Array) -> Array:
        sent = np.empty((len(messages), len(self._encoding.transmitted)), np.uint64)
        parity_checks.encoder()(self._encoding, messages, sent)
        return sent


def factorise(H: Any) -> Factors:
    """Choose the parity bits of a CSR matrix: the last columns, if those are independent."""
    rows, columns = H.shape
    factors = _factorise(H, max(columns - rows, 0))
    parity = np.concatenate([factors.pivots, factors.unknowns])
    k = columns - len(parity)
    if len(parity) and columns - rows <= parity.min() < k:  # dependent rows hid where they begin
        return _factorise(H, k)
    return factors


def _factorise(H: Any, first_parity: int) -> Factors:
    """Build the triangle from the columns from `first_parity` on; the gap may take any."""
    rows, columns = H.shape
    is_open = np.arange(columns) >= first_parity
    degrees = (H @ is_open.astype(np.int32)).astype(np.int32)
    stack, order, pivots = np.empty((3, rows), np.int32)
    graph = Rows.of(H), Rows.of(H.tocsc())
    size = elimination.triangulator()(*graph, is_open, degrees, stack, order, pivots)
    order, pivots = order[:size].copy(), pivots[:size].copy()

    gap_rows = np.setdiff1d(np.flatnonzero(np.diff(H.indptr)), order)
    candidates = np.setdiff1d(np.arange(columns), pivots)[::-1]
    strips = _augmented_gap(H[gap_rows], Rows.of(H[order]), pivots, candidates)
    pivot_of = _eliminate(strips, len(candidates))
    independent = np.flatnonzero(pivot_of >= 0)
    # What began as the identity now holds the row operations.
    operations = strips[-(-len(candidates) // _STRIP_BITS) :, independent].view(np.uint8)
    by_byte = operations.transpose(0, 2, 1).reshape(len(operations) * PANEL, len(independent))
    inverse = np.ascontiguousarray(by_byte[: -(-len(gap_rows) // 8)])
    return Factors(order, pivots, gap_rows, candidates[pivot_of[independent]], inverse)


def _augmented_gap(gap: Any, triangle: Rows, pivots: Array, candidates: Array) -> Array:
    """Return [S | I] in strips, where S is the gap's Schur complement over the `candidates`."""
    size = gap.shape[0]
    left, right = -(-len(candidates) // _STRIP_BITS), -(-size // _STRIP_BITS)
    if (left + right) * _STRIP_BITS * size > _MAX_DENSE_BITS:
        raise ValueError(
            f"H is too large to encode: {size} of its rows need dense elimination, "
            f"over {len(candidates)} columns"
        )
    strips = aligned_zeros((left + right) * size * STRIP_WORDS, np.uint64)
    strips = strips.reshape(left + right, size, STRIP_WORDS)
    chosen, pivots = np.zeros((1, left * _STRIP_BITS), np.uint64), pivots.astype(np.uint32)
    for rows in _parallel.spans(size, bitslice.FRAMES):
        (words,) = bitslice.sliced(gap[rows].toarray())
        elimination.pivot_remover()(triangle, pivots, words)
        chosen[0, : len(candidates)] = words[candidates]
        bits = np.empty((rows.stop - rows.start, chosen.size), np.uint8)
        bitslice.unslicer()(chosen, bits)
        packed = np.packbits(bits, axis=1, bitorder="little").view(np.uint64)
        strips[:left, rows] = packed.reshape(len(bits), left, STRIP_WORDS).transpose(1, 0, 2)
    row = np.arange(size)
    ones = np.uint64(1) << (row % PANEL).astype(np.uint64)
    strips[left + row // _STRIP_BITS, row, row // PANEL % STRIP_WORDS] = ones
    return strips


def _eliminate(strips: Array, columns: int) -> Array:
    """Reduce the first `columns` in place. Return each row's pivot, or -1 if it is dependent."""
    size = strips.shape[1]
    pivot_of = np.full(size, -1, np.int32)
    sums = aligned_zeros(256 * STRIP_WORDS, np.uint64)
    for panel in range(-(-columns // PANEL)):
        words = strips[panel // STRIP_WORDS, :, panel % STRIP_WORDS].copy()
        if words[pivot_of < 0].any():
            choices, sources = np.zeros(size, np.uint64), np.zeros(PANEL, np.int32)
            elimination.panel_eliminator()(strips, panel, pivot_of, words, choices, sums, sources)
    return pivot_of
