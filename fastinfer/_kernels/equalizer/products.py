"""Sums of complex products, held as two sums of real ones that are combined at the end."""

from fastinfer._kernels.core.complex_lanes import conj, filled, swap
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes, fma, select


@inline
def accumulate(sums: tuple[Lanes, Lanes], a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return fma(a, b, sums[0]), fma(a, swap(b), sums[1])


@inline
def product_sum(sums: tuple[Lanes, Lanes]) -> Lanes:
    """Return the sum of a b."""
    straight, crossed = sums
    return _join(straight, crossed) + _join(-swap(straight), swap(crossed))


@inline
def conj_product_sum(sums: tuple[Lanes, Lanes]) -> Lanes:
    """Return the sum of conj(a) b."""
    straight, crossed = sums
    return _join(straight, -crossed) + _join(swap(straight), swap(crossed))


@inline
def _join(a: Lanes, b: Lanes) -> Lanes:
    """Return the real parts of a with the imaginary parts of b."""
    is_real_lane = conj(filled(a, 1)) > 0
    return select(is_real_lane, a, b)


@inline
def as_pair(cell: Lanes, z: complex) -> Lanes:
    return _join(filled(cell, z.real), filled(cell, z.imag))
