"""Sparse parity checks on bit-sliced words, and the encoder that solves them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.codes.bitslice import Words
from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.workspace import aligned_zeros

Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that Numba does not test for negative ones


class Rows(NamedTuple):
    """A binary matrix, whose row r has its ones in ``columns[starts[r] : starts[r + 1]]``."""

    starts: Indices
    columns: Indices

    @classmethod
    def of(cls, csr: Any) -> "Rows":
        return cls(csr.indptr.astype(np.uint32), csr.indices.astype(np.uint32))


INDICES = jit.array(np.uint32)
_NONE = np.empty(0, np.uint32)
ROWS = jit.type_of(Rows(_NONE, _NONE))
_GROUPS = 8  # the words in a vector: each bit of 512 frames


@jit.borrowing
def _get(vectors: Words, index: Any) -> simd.Lanes:
    return simd.load(vectors, np.int64(index) * _GROUPS)


@jit.borrowing
def _put(vectors: Words, index: Any, value: simd.Lanes) -> None:
    simd.store(vectors, np.int64(index) * _GROUPS, value)


@jit.borrowing
def _parity(rows: Rows, row: int, bits: Words) -> simd.Lanes:
    result = simd.splat(np.uint64(0))
    for edge in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        result ^= _get(bits, rows.columns[edge])
    return result


@jit.borrowing
def _substitute(triangle: Rows, pivots: Indices, bits: Words) -> None:
    """Satisfy each row in turn by its pivot, which no earlier row holds."""
    for row in range(len(pivots)):
        _put(bits, pivots[row], _get(bits, pivots[row]) ^ _parity(triangle, row, bits))


@jit.borrowing
def _solve_gap(
    gap: Rows, inverse: NDArray[np.uint8], unknowns: Indices, bits: Words, scratch: Words
) -> None:
    """Add `inverse` times the syndromes of `gap` to the `unknowns`, eight syndromes at a time."""
    sums, changes = scratch[: 256 * _GROUPS], scratch[256 * _GROUPS :]
    changes[:] = 0
    for byte in range(len(inverse)):
        for bit in range(min(8, len(gap.starts) - 1 - 8 * byte)):
            syndrome = _parity(gap, 8 * byte + bit, bits)
            for subset in range(1 << bit):
                _put(sums, subset + (1 << bit), _get(sums, subset) ^ syndrome)
        for unknown in range(len(unknowns)):
            _put(changes, unknown, _get(changes, unknown) ^ _get(sums, inverse[byte, unknown]))
    for unknown in range(len(unknowns)):
        _put(bits, unknowns[unknown], _get(bits, unknowns[unknown]) ^ _get(changes, unknown))


class Encoding(NamedTuple):
    """A matrix as `codes._ldpc_encoder` has taken it apart."""

    columns: int = 0
    information: Indices = _NONE  # the columns of the message
    transmitted: Indices = _NONE
    triangle: Rows = Rows(_NONE, _NONE)
    pivots: Indices = _NONE
    gap: Rows = Rows(_NONE, _NONE)
    unknowns: Indices = _NONE
    inverse: Any = np.empty((0, 0), np.uint8)  # (bytes of gap rows, unknowns)


@functools.cache
def encoder() -> Callable[..., None]:
    """Return the kernel from (groups, k) bit-sliced messages to (groups, n) transmitted bits."""
    words_in, words_out = jit.array(np.uint64, 2), jit.array(np.uint64, 2, writable=True)

    @jit.kernel(jit.type_of(Encoding()), words_in, words_out)
    def encode(code: Encoding, messages: Words, out: Words) -> None:
        bits = aligned_zeros(code.columns * _GROUPS, np.uint64)
        scratch = aligned_zeros((256 + len(code.unknowns)) * _GROUPS, np.uint64)
        for first in range(0, len(messages), _GROUPS):
            lanes = range(np.uint64(min(_GROUPS, len(messages) - first)))
            for lane in lanes:
                row = messages[first + np.int64(lane)]
                for bit in range(len(row)):
                    bits[code.information[bit] * np.uint64(_GROUPS) + lane] = row[bit]
            # Each step corrects what is there, so the last frames' parity bits may stay.
            _substitute(code.triangle, code.pivots, bits)
            if len(code.unknowns):
                _solve_gap(code.gap, code.inverse, code.unknowns, bits, scratch)
                _substitute(code.triangle, code.pivots, bits)
            for lane in lanes:
                sent = out[first + np.int64(lane)]
                for bit in range(len(sent)):
                    sent[bit] = bits[code.transmitted[bit] * np.uint64(_GROUPS) + lane]

    return jit.unchecked(encode)  # to find the type of an `Encoding` takes longer than a frame
