"""Linear algebra over GF(2) that prepares a parity-check matrix for encoding."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.codes.bitslice import Words
from fastinfer._kernels.codes.parity_checks import INDICES, ROWS, Indices, Rows
from fastinfer._kernels.core import jit, simd

STRIP_WORDS = 8  # a dense matrix is (strips, rows, 8): a vector holds a row's share of a strip
PANEL = 64  # columns that are eliminated together: one word

_ONE = np.uint64(1)
_INTEGERS = jit.array(np.int32, writable=True)
_WORDS = jit.array(np.uint64, writable=True)


@functools.cache
def triangulator() -> Callable[..., int]:
    """Return the kernel that orders rows so that each brings in one new column, its pivot.

    This is the greedy algorithm of Richardson and Urbanke (2001). When no row has just one open
    column, the row with the fewest gives up its heaviest. It returns the number of pivots.
    """

    @jit.kernel(ROWS, ROWS, jit.array(np.bool_, writable=True), *[_INTEGERS] * 4, borrows=True)
    def triangulate(
        rows: Rows,
        transposed: Rows,
        is_open: NDArray[np.bool_],  # for each column: it may still become a pivot
        degrees: NDArray[np.int32],  # for each row, its open columns
        stack: NDArray[np.int32],  # (rows,) scratch
        order: NDArray[np.int32],  # out: the rows of the triangle
        pivots: NDArray[np.int32],  # out
    ) -> int:
        found = waiting = 0
        while True:
            if not waiting:
                fewest = np.uint32(0xFFFFFFFF)  # less one, so that a degree of 0 wraps round
                for row in range(len(degrees)):
                    fewest = min(fewest, np.uint32(degrees[row] - 1))
                if fewest == 0xFFFFFFFF:
                    return found
                stack[0], waiting = 0, 1
                while degrees[np.uint32(stack[0])] != fewest + 1:
                    stack[0] += 1
            waiting -= 1
            row = stack[waiting]
            if not degrees[row]:
                continue
            column, heaviest = np.uint32(0), np.uint32(0)
            for other in rows.columns[rows.starts[row] : rows.starts[row + 1]]:
                weight = np.uint32(transposed.starts[other + 1] - transposed.starts[other])
                if is_open[other] and weight > heaviest:
                    column, heaviest = other, weight
            if degrees[row] == 1:
                order[found], pivots[found] = row, column
                found += 1
            is_open[column] = False
            for edge in range(transposed.starts[column], transposed.starts[column + 1]):
                degrees[transposed.columns[edge]] -= 1
                if degrees[transposed.columns[edge]] == 1:
                    stack[waiting] = transposed.columns[edge]
                    waiting += 1

    return triangulate


@functools.cache
def pivot_remover() -> Callable[..., None]:
    """Return the kernel that adds rows of the triangle to clear its pivots from 64 sliced rows."""

    @jit.kernel(ROWS, INDICES, _WORDS, borrows=True)
    def remove_pivots(triangle: Rows, pivots: Indices, words: Words) -> None:
        for row in range(len(pivots) - 1, -1, -1):
            holders = words[pivots[row]]
            for edge in range(np.uint64(triangle.starts[row]), np.uint64(triangle.starts[row + 1])):
                words[triangle.columns[edge]] ^= holders

    return remove_pivots


@jit.borrowing
def _add_rows(strip: Words, sources: Any, choices: Words, sums: Words) -> None:
    """Add to row r the rows ``sources[b]`` for each bit b of ``choices[r]``.

    This is the method of the Four Russians: `sums` gets all 16 sums of each four sources.
    """
    for nibble in range(PANEL // 4):
        for bit in range(4):
            source = simd.load(strip, sources[4 * nibble + bit] * STRIP_WORDS)
            for subset in range(16 * nibble, 16 * nibble + (1 << bit)):
                known = simd.load(sums, subset * STRIP_WORDS)
                simd.store(sums, (subset + (1 << bit)) * STRIP_WORDS, known ^ source)
    for row in range(len(choices)):
        if choices[row]:
            total = simd.load(strip, row * STRIP_WORDS)
            for nibble in range(PANEL // 4):
                chosen = np.int64(choices[row] >> np.uint64(4 * nibble)) & 15
                total ^= simd.load(sums, (16 * nibble + chosen) * STRIP_WORDS)
            simd.store(strip, row * STRIP_WORDS, total)


@functools.cache
def panel_eliminator() -> Callable[..., None]:
    """Return the kernel that takes Gauss-Jordan elimination through one more panel of columns."""
    matrix = jit.array(np.uint64, 3, writable=True)

    @jit.kernel(matrix, jit.scalar(np.int64), _INTEGERS, _WORDS, _WORDS, _WORDS, _INTEGERS)
    def eliminate_panel(
        strips: Words,
        panel: int,
        pivot_of: NDArray[np.int32],  # for each row, its pivot's column or -1
        words: Words,  # a copy of the panel
        choices: Words,  # (rows,) zeros
        sums: Words,  # 256 vectors of zeros
        sources: NDArray[np.int32],  # (PANEL,) zeros
    ) -> None:
        for bit in range(PANEL):
            shift = np.uint64(bit)
            source = 0
            while source < len(words) and not (
                words[source] >> shift & _ONE and pivot_of[source] < 0
            ):
                source += 1
            if source == len(words):
                continue
            pivot_of[source], sources[bit] = panel * PANEL + bit, source
            word, choice = words[source], choices[source]
            for row in range(len(words)):
                holds = np.uint64(0) - (words[row] >> shift & _ONE)
                words[row] ^= word & holds
                choices[row] ^= (choice | _ONE << shift) & holds
            words[source], choices[source] = word, choice
        for strip in range(panel // STRIP_WORDS, len(strips)):
            _add_rows(strips[strip], sources, choices, sums)

    return eliminate_panel
