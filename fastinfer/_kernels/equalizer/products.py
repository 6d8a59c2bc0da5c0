"""The sums over a filter's taps, each in one pass with the update of their weights."""

from typing import Any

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
    spread, last = cl.first(zero, pending), (size - 1) & -cl.width(zero)
    inside = cl.below(zero, size - last)  # only the last vector needs a mask
    new = select(inside, fetch(zero, x, start + last), 0)
    old = select(inside, fetch(zero, x, previous + last), 0)
    sums = _take_vector(((zero, zero), (zero, zero), zero), weights, last, new, old, spread)
    for k in range(0, last, cl.width(zero)):
        keep_rolled(zero)
        new, old = fetch(zero, x, start + k), fetch(zero, x, previous + k)
        sums = _take_vector(sums, weights, k, new, old, spread)
    product, overlap, energy = sums
    products, overlaps = cl.sum_items(_combine(product, -1)), cl.sum_items(_combine(overlap, 1))
    return cl.first(pending, products), cl.first(pending, overlaps), total(energy)


@borrowing
def _take_vector(sums: Any, weights: Any, k: int, new: Lanes, old: Lanes, pending: Lanes) -> Any:
    w = fetch(new, weights, k)
    store(weights, k, multiply_conj_add(pending, old, w))
    return _accumulate(sums[0], w, new), _accumulate(sums[1], old, new), fma(new, new, sums[2])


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
