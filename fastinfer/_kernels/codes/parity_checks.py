"""Sparse parity checks on bit-sliced words, and the encoder that solves them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.codes.bitslice import Words
from fastinfer._kernels.core import jit

Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that Numba does not test for negative ones


class Rows(NamedTuple):
    """A binary matrix, whose row r has its ones in ``columns[starts[r] : starts[r + 1]]``."""

    starts: Indices
    columns: Indices

    @classmethod
    def of(cls, csr: Any) -> "Rows":
        return cls(csr.indptr.astype(np.uint32), csr.indices.astype(np.uint32))


INDICES = jit.array(np.uint32)
ROWS = jit.type_of(Rows(np.empty(0, np.uint32), np.empty(0, np.uint32)))


@jit.borrowing
def parity(rows: Rows, row: int, words: Words) -> np.uint64:
    """Return the XOR of the words in a row's columns."""
    result = np.uint64(0)
    edge, stop = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
    while edge < stop:
        result ^= words[rows.columns[edge]]
        edge += np.uint64(1)
    return result


@jit.borrowing
def _substitute(triangle: Rows, pivots: Indices, words: Words) -> None:
    """Satisfy each row in turn by its pivot, which no earlier row holds."""
    for row in range(len(pivots)):
        words[pivots[row]] ^= parity(triangle, row, words)


@jit.borrowing
def _solve_gap(
    gap: Rows, inverse: NDArray[np.uint8], unknowns: Indices, words: Words, scratch: Words
) -> None:
    """Set the `unknowns` to `inverse` times the syndromes of `gap`, taken eight at a time."""
    sums, solution = scratch[:256], scratch[256:]
    solution[:] = 0
    sums[0] = 0
    for byte in range(len(inverse)):
        for bit in range(min(8, len(gap.starts) - 1 - 8 * byte)):
            syndrome = parity(gap, 8 * byte + bit, words)
            for subset in range(np.uint64(1 << bit)):
                sums[subset + np.uint64(1 << bit)] = sums[subset] ^ syndrome
        for unknown in range(len(unknowns)):
            solution[unknown] ^= sums[inverse[byte, unknown]]
    for unknown in range(len(unknowns)):
        words[unknowns[unknown]] = solution[unknown]


@functools.cache
def encoder() -> Callable[..., None]:
    """Return the kernel that completes messages to codewords; see `codes._ldpc_encoder`."""
    words_in, words_out = jit.array(np.uint64, 2), jit.array(np.uint64, 2, writable=True)

    @jit.kernel(words_in, INDICES, ROWS, INDICES, ROWS, INDICES, jit.array(np.uint8, 2), words_out)
    def encode(
        messages: Words,  # (groups, k)
        information: Indices,
        triangle: Rows,
        pivots: Indices,
        gap: Rows,
        unknowns: Indices,
        inverse: NDArray[np.uint8],  # (bytes of gap rows, unknowns)
        codewords: Words,  # out: (groups, columns), zeros at first
    ) -> None:
        scratch = np.empty(256 + len(unknowns), np.uint64)
        for group in range(len(messages)):
            words = codewords[group]
            for bit in range(len(information)):
                words[information[bit]] = messages[group, bit]
            _substitute(triangle, pivots, words)
            if len(unknowns):
                _solve_gap(gap, inverse, unknowns, words, scratch)
                _substitute(triangle, pivots, words)

    return jit.unchecked(encode)  # to find the type of `Rows` takes longer than a few frames
