"""What the kernels for entropy and for log loss share."""

import math
from typing import Any

from numpy.typing import NDArray

from fastinfer._kernels.core import jit, simd, tables
from fastinfer._kernels.core.elementary import log
from fastinfer._kernels.core.simd import Lanes, select

_SUBNORMAL_SCALE = 2.0**60  # makes any subnormal number normal, as `log` needs
_LOG_SUBNORMAL_SCALE = 60 * math.log(2)
_PREFETCH_DISTANCE = 64  # items; a transposed table has more streams than the processor follows


@jit.inline
def negative_log(p: Lanes) -> Lanes:
    """Return -ln p for any p >= 0, subnormal or zero too."""
    tiny = p < 1e-300
    if not simd.any_lane(tiny):
        return 0 - log(p)  # which is +0, not -0, at p = 1
    value = select(tiny, _LOG_SUBNORMAL_SCALE, 0.0) - log(select(tiny, p * _SUBNORMAL_SCALE, p))
    return select(p == 0, math.inf, value)


@jit.borrowing
def load_outcome(table: NDArray[Any], transposed: bool, n: int, k: int) -> Lanes:
    """Return the probability of outcome k in the distributions from n on."""
    if transposed:
        simd.prefetch(table, k * table.shape[1] + n + _PREFETCH_DISTANCE)
    return tables.variable(table, transposed, n, k)
