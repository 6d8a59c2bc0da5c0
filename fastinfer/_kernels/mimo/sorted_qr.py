"""The sorted QR decomposition (Wübben et al., 2001): Gram-Schmidt, shortest column first."""

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.simd import Lanes, select
from fastinfer._kernels.mimo.workspace import (
    DECIDED,
    NORMS,
    ORDER,
    Workspace,
    column,
    get_real,
    inner,
    put,
    put_real,
    reciprocal,
    scaled,
    squared_norm,
    subtract,
)


@borrowing
def sorted_qr(w: Workspace, basis: int, factor: int, rows: int) -> None:
    """Write the matrix in `basis`, with its columns in `ORDER`, as Q U, and leave Q in its place.

    The columns of Q are orthogonal, with the squared `NORMS`. U is upper triangular with ones on
    its diagonal, and `factor` gets what lies above them.
    """
    for j in range(w.transmit):
        put_real(w, ORDER, j, w.zero + w.memory.dtype.type(j))
        put_real(w, NORMS, j, squared_norm(w, column(w, basis, j), rows))
    for j in range(w.transmit):
        pivot = column(w, basis, j)
        for k in range(j + 1, w.transmit):
            shorter = get_real(w, NORMS, k) < get_real(w, NORMS, j)
            _swap(w, shorter, pivot, column(w, basis, k), 2 * rows)
            _swap(w, shorter, column(w, factor, j), column(w, factor, k), 2 * j)
            _swap(w, shorter, NORMS + j, NORMS + k, 1)
            _swap(w, shorter, ORDER + j, ORDER + k, 1)
        inverse = reciprocal(w, get_real(w, NORMS, j))
        for k in range(j + 1, w.transmit):
            other = column(w, basis, k)
            coefficient = scaled(inner(w, pivot, other, rows), inverse)
            put_real(w, NORMS, k, subtract(w, other, coefficient, pivot, rows))
            put(w, column(w, factor, k), j, coefficient)


@borrowing
def _swap(w: Workspace, mask: Lanes, left: int, right: int, reals: int) -> None:
    for i in range(reals):
        keep_rolled(w.zero)
        a, b = get_real(w, left, i), get_real(w, right, i)
        put_real(w, left, i, select(mask, b, a))
        put_real(w, right, i, select(mask, a, b))


@borrowing
def record_decision(w: Workspace, j: int, position: Lanes) -> None:
    """Put `position` in `DECIDED` for the antenna of sorted column j."""
    antenna = get_real(w, ORDER, j)
    for k in range(w.transmit):
        put_real(w, DECIDED, k, select(antenna == k, position, get_real(w, DECIDED, k)))
