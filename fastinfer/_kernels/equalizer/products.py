"""The sums over a filter's taps, each in one pass with the update of their weights."""

from typing import Any

from fastinfer._kernels.adaptive.windows import load_window
from fastinfer._kernels.core import complex_lanes as cl
from fastinfer._kernels.core.complex_lanes import fetch, filled, multiply_conj_add, swap
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.simd import Lanes, fma, select, store, total


@borrowing
def feed_forward(
    zero: Lanes, weights: Any, x: Any, start: int, previous: int, size: int, pending: Lanes
) -> tuple[Lanes, Lanes, Any]:
    """Return w . v, conj(old) . v and |v|^2 for the windows at `start` and at `previous` (old).

    Then do w <- w + pending conj(old).
    """
    spread, energy = cl.first(zero, pending), zero
    product = overlap = zero, zero
    for k in range(0, size, cl.width(zero)):
        keep_rolled(zero)
        w, new = fetch(zero, weights, k), load_window(zero, pending, x, start, k, size)
        old = load_window(zero, pending, x, previous, k, size)
        product, overlap = _accumulate(product, w, new), _accumulate(overlap, old, new)
        energy = fma(new, new, energy)
        store(weights, k, multiply_conj_add(spread, old, w))
    products, overlaps = cl.sum_items(_combine(product, -1)), cl.sum_items(_combine(overlap, 1))
    return cl.first(pending, products), cl.first(pending, overlaps), total(energy)


@borrowing
def feed_back(
    weights: Any, line: Any, update: Lanes, newest: Lanes, moving: bool
) -> tuple[Lanes, Lanes]:
    """Return the past symbols' part of the next output, and their energy.

    If `moving`, first do weights <- weights + update conj(line), and take in the `newest` symbol.
    The taps go an item at a time, since a vector load would stall on the symbol just stored.
    """
    zero, item = filled(update, 0), cl.parts(update)
    product, energy = (zero, zero), zero
    for k in range(len(line) - item, -1, -item):
        keep_rolled(zero)
        past, w = fetch(zero, line, k), fetch(zero, weights, k)
        if moving:
            w = multiply_conj_add(update, past, w)
            past, newest = newest, past
            store(weights, k, w)
            store(line, k, past)
        product, energy = _accumulate(product, w, past), fma(past, past, energy)
    return _combine(product, -1), cl.add_parts(energy)


@inline
def _accumulate(sums: tuple[Lanes, Lanes], a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Add up the four real products of complex items, and leave their signs to `_combine`."""
    return fma(a, b, sums[0]), fma(a, swap(b), sums[1])


@inline
def _combine(sums: tuple[Lanes, Lanes], sign: int) -> Lanes:
    """Return the sum of a b if `sign` is -1, or of conj(a) b if it is 1."""
    straight, crossed = sums
    is_real = cl.conj(filled(straight, 1)) > 0
    by_real = select(is_real, straight, swap(crossed))  # Re(a) b
    by_imaginary = select(is_real, swap(straight), crossed)  # Im(a) swap(b)
    signs = cl.conj(filled(straight, sign))
    return fma(by_imaginary, signs, by_real) if cl.parts(straight) == 2 else straight
