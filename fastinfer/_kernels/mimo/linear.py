"""Zero forcing and unbiased MMSE: x = (H'H + r I)^-1 H' z, with r = 0 for the first.

That is the least-squares solution of [H; sqrt(r) I] x = [z; 0], found here by modified Gram-Schmidt
with z as one more column (Björck, 1967). Forming H'H instead would square the condition number,
and single precision would then miss the deep fades that cause the errors.

Column j becomes [H v; sqrt(r) v], where v ends with a 1 at j. `BASIS` holds H v, and `FACTOR` the
entries of v above that 1. Then P = (H'H + r I)^-1 is the sum of v v' / |column|^2.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, fma, maximum
from fastinfer._kernels.mimo.alphabet import Alphabet, nearest
from fastinfer._kernels.mimo.workspace import (
    BASIS,
    CHANNEL,
    DECIDED,
    FACTOR,
    GAINS,
    INVERSES,
    ONE,
    REGULARISER,
    Workspace,
    column,
    copy,
    get,
    get_real,
    height,
    inner,
    put,
    put_real,
    received,
    reciprocal,
    scaled,
    squared_norm,
    subtract,
)

# Past this, beside an H of size 1, MMSE is the matched filter to eight digits, and its
# bias would keep fewer than eight.
MAX_REGULARISER = 1e8
# Rounding leaves about 1e-32 of the squared norm of a column that depends on the others. A share
# not far above that marks H as singular, and a smaller regulariser would divide noise by noise.
SINGULAR_SHARE = 1e-27
_LEAST_BIAS = np.float32(1e-16)  # a smaller one is lost in rounding


@borrowing
def prepare(w: Workspace, regulariser: Lanes) -> None:
    orthogonalise(w, regulariser)
    for j in range(w.transmit):
        put_real(w, GAINS, j, -unbiasing_gain(variance(w, j), regulariser))


@borrowing
def decide(w: Workspace, alphabet: Alphabet, n0: Lanes, stop: Any) -> None:
    negated = solve(w)
    for j in range(w.transmit):
        estimate = scaled(get(w, negated, j), get_real(w, GAINS, j))
        put_real(w, DECIDED, j, nearest(w, alphabet, estimate))


@borrowing
def orthogonalise(w: Workspace, regulariser: Lanes) -> None:
    put_real(w, REGULARISER, 0, regulariser)
    for j in range(w.transmit):
        copy(w, column(w, BASIS, j), column(w, CHANNEL, j), height(w, j))
    for j in range(w.transmit):
        upper = squared_norm(w, column(w, BASIS, j), height(w, j))
        lower = squared_norm(w, column(w, FACTOR, j), j) + ONE
        put_real(w, INVERSES, j, reciprocal(w, fma(regulariser, lower, upper)))
        for k in range(j + 1, w.transmit):
            _project_out(w, j, column(w, BASIS, k), column(w, FACTOR, k))


@borrowing
def solve(w: Workspace) -> int:
    """Return the address of -x. The received vector is left as the residual z - H x."""
    negated = column(w, FACTOR, w.transmit)
    for j in range(w.transmit):
        _project_out(w, j, received(w), negated)
    return negated


@borrowing
def _project_out(w: Workspace, j: int, upper: int, lower: int) -> None:
    """Make a column orthogonal to column j, which gives its `lower` part an entry j."""
    own_upper, own_lower, rows = column(w, BASIS, j), column(w, FACTOR, j), height(w, j)
    above, below = inner(w, own_upper, upper, rows), inner(w, own_lower, lower, j)
    regulariser = get_real(w, REGULARISER, 0)
    product = fma(regulariser, below[0], above[0]), fma(regulariser, below[1], above[1])
    coefficient = scaled(product, get_real(w, INVERSES, j))
    subtract(w, upper, coefficient, own_upper, rows)
    subtract(w, lower, coefficient, own_lower, j)
    put(w, lower, j, (-coefficient[0], -coefficient[1]))


@borrowing
def variance(w: Workspace, j: int) -> Lanes:
    """Return P[j, j], the variance of the error in x[j] over N0."""
    total = get_real(w, INVERSES, j)
    for k in range(j + 1, w.transmit):
        x, y = get(w, column(w, FACTOR, k), j)
        total = fma(fma(x, x, y * y), get_real(w, INVERSES, k), total)
    return total


@inline
def unbiasing_gain(variance: Lanes, regulariser: Lanes) -> Lanes:
    """Return 1 / b, where an MMSE estimate is b = 1 - r P[j, j] times its symbol, plus noise."""
    return ONE / maximum(fma(-regulariser, variance, ONE), _LEAST_BIAS)
