"""MMSE with decision feedback, in the order of V-BLAST (Wolniansky et al., 1998).

Each stage decides the antenna whose estimate has the least error variance, and conditions the other
estimates on that decision. The errors' covariance is P = B'B, with B from `linear`. Conditioning
on one antenna projects its column of B out of the others, so one sorted QR decomposition of B
gives the order, the variances and the feedback (Hassibi, 2000).
"""

from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, select, sqrt
from fastinfer._kernels.mimo import linear
from fastinfer._kernels.mimo.alphabet import Alphabet, nearest, point_at
from fastinfer._kernels.mimo.sorted_qr import record_decision, sorted_qr
from fastinfer._kernels.mimo.workspace import (
    ERROR_BASIS,
    ERROR_FACTOR,
    ERRORS,
    FACTOR,
    GAINS,
    INVERSES,
    NORMS,
    ORDER,
    Complex,
    Workspace,
    column,
    get,
    get_real,
    less_product,
    put,
    put_real,
    scaled,
)


@borrowing
def prepare(w: Workspace, regulariser: Lanes) -> None:
    linear.orthogonalise(w, regulariser)
    for k in range(w.transmit):  # row k of B is v' / |column k|
        scale = sqrt(get_real(w, INVERSES, k))
        for j in range(k):
            x, y = scaled(get(w, column(w, FACTOR, k), j), scale)
            put(w, column(w, ERROR_BASIS, j), k, (x, -y))
            put(w, column(w, ERROR_BASIS, k), j, (w.zero, w.zero))
        put(w, column(w, ERROR_BASIS, k), k, (w.zero + scale, w.zero))
    sorted_qr(w, ERROR_BASIS, ERROR_FACTOR, w.transmit)
    for j in range(w.transmit):
        put_real(w, GAINS, j, linear.unbiasing_gain(get_real(w, NORMS, j), regulariser))


@borrowing
def decide(w: Workspace, alphabet: Alphabet, n0: Lanes, stop: Any) -> None:
    negated = linear.solve(w)
    for j in range(w.transmit):
        x, y = _sorted_entry(w, negated, j)
        estimate = -x, -y
        for earlier in range(j):
            x, y = get(w, column(w, ERROR_FACTOR, j), earlier)
            estimate = less_product(estimate, (x, -y), get(w, ERRORS, earlier))
        position = nearest(w, alphabet, scaled(estimate, get_real(w, GAINS, j)))
        x, y = point_at(w, alphabet, position)
        put(w, ERRORS, j, (estimate[0] - x, estimate[1] - y))
        record_decision(w, j, position)


@borrowing
def _sorted_entry(w: Workspace, vector: int, j: int) -> Complex:
    """Return the entry of `vector` for the antenna of sorted column j."""
    antenna = get_real(w, ORDER, j)
    found = get(w, vector, 0)
    for k in range(1, w.transmit):
        x, y = get(w, vector, k)
        found = select(antenna == k, x, found[0]), select(antenna == k, y, found[1])
    return found
