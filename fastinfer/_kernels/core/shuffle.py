"""Move lanes between vectors: zip, unzip and transpose."""

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, load
from fastinfer._kernels.core.vector import constant


def _shuffle(source: Callable[[int, int], int]) -> Any:
    """Make an intrinsic whose lane k is lane ``source(k, lanes)`` of two vectors end to end."""

    @intrinsic
    def shuffle(_: Any, a: Any, b: Any) -> Any:
        order = constant([source(k, a.lanes) for k in range(a.lanes)])
        return a(a, a), lambda _, builder, __, values: builder.shuffle_vector(*values, order)

    return shuffle


zip_low = _shuffle(lambda k, n: k // 2 + k % 2 * n)  # a0, b0, a1, b1, ...
zip_high = _shuffle(lambda k, n: k // 2 + k % 2 * n + n // 2)  # the rest of that sequence
evens = _shuffle(lambda k, _: 2 * k)
odds = _shuffle(lambda k, _: 2 * k + 1)


@inline
def _riffle(v: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    first = zip_low(v[0], v[4]), zip_high(v[0], v[4]), zip_low(v[1], v[5]), zip_high(v[1], v[5])
    last = zip_low(v[2], v[6]), zip_high(v[2], v[6]), zip_low(v[3], v[7]), zip_high(v[3], v[7])
    return first + last


@inline
def transpose(rows: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    """Transpose eight vectors of eight lanes: each riffle rotates an item's index by one bit."""
    return _riffle(_riffle(_riffle(rows)))


@borrowing
def _four(array: Any, at: Any, step: Any) -> tuple[Lanes, ...]:
    first, second = load(array, at), load(array, at + step)
    return first, second, load(array, at + 2 * step), load(array, at + 3 * step)


@borrowing
def load_transposed(array: Any, at: Any, step: Any) -> tuple[Lanes, ...]:
    """Return the columns of eight rows of eight float64, which start at `at`, `step` apart."""
    return transpose(_four(array, at, step) + _four(array, at + 4 * step, step))
