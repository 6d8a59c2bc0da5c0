"""The entropy, cross-entropy or Kullback-Leibler divergence of each distribution in a table."""

import functools
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, simd, tables
from fastinfer._kernels.core.elementary import log1p
from fastinfer._kernels.core.simd import Lanes, select
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.information.common import load_outcome, negative_log

Measure: TypeAlias = Literal["entropy", "cross_entropy", "kl_divergence"]

_SUM_TOLERANCE = 1e-6
_TERMS_PER_SUM = 4096  # summing in two levels keeps rounding from building up along a long row


@functools.cache
def measure_kernel(measure: Measure, transposed: bool, long_rows: bool) -> Callable[..., bool]:
    """Return the kernel for a measure. Distributions count as if divided by their sums."""
    table, result = jit.array(np.float64, 2), jit.array(np.float64, writable=True)
    uses_q, is_divergence = measure != "entropy", measure == "kl_divergence"

    @jit.kernel(table, table, jit.scalar(np.float64), result, borrows=True)
    def measure_rows(
        P: NDArray[np.float64],  # (N, K), or (K, N) if transposed; one distribution stands for all
        Q: NDArray[np.float64],  # likewise
        nats_per_unit: float,  # ln(base)
        out: NDArray[np.float64],  # (N,)
    ) -> bool:
        _, outcomes = tables.shape(P, transposed)
        lowest = zero = simd.splat(0.0)
        for n in range(0, len(out), 1 if long_rows else LANES):
            total = p_sum = q_sum = zero
            for start in range(0, outcomes, _TERMS_PER_SUM):
                terms = p_part = q_part = zero
                stop = min(start + _TERMS_PER_SUM, outcomes)
                for k in range(start, stop, LANES if long_rows else 1):
                    p = _load(P, transposed, long_rows, n, k)
                    q = _load(Q, transposed, long_rows, n, k) if uses_q else p
                    if is_divergence:
                        terms += _divergence_term(p, q)
                    else:
                        terms = simd.fma(p, negative_log(select(p > 0, q, 1.0)), terms)
                    p_part, q_part = p_part + p, q_part + q
                    lowest = simd.minimum(simd.minimum(p, q), lowest)
                total, p_sum, q_sum = total + terms, p_sum + p_part, q_sum + q_part
            if long_rows:
                total = simd.splat(simd.total(total))
                p_sum, q_sum = simd.splat(simd.total(p_sum)), simd.splat(simd.total(q_sum))
            count = 1 if long_rows else len(out) - n
            valid = (abs(p_sum - 1) <= _SUM_TOLERANCE) & (abs(q_sum - 1) <= _SUM_TOLERANCE)
            if simd.any_lane(~valid & tables.first(count)):
                return False
            # Normalising adds ln(1 + x) to an entropy and ln(1 + x) - x to a divergence.
            # x is tiny, so the series x - x^2 / 2 + x^3 / 3 is exact.
            x = (q_sum - p_sum) / p_sum if is_divergence else q_sum - 1
            nats = total / p_sum + x * x * (x * (1 / 3) - 0.5) + (zero if is_divergence else x)
            simd.store_partial(out, n, count, simd.maximum(nats, 0.0) / nats_per_unit)
        return not simd.any_lane(lowest < 0)

    return measure_rows


@jit.inline
def _divergence_term(p: Lanes, q: Lanes) -> Lanes:
    """Return p ln(p / q) - (p - q). The p - q sum to zero, and make every term non-negative."""
    difference = p - q
    ratio_less_one = simd.maximum(difference / abs(q), 2.0**-53 - 1)  # a finite log at p = 0
    log_ratio = log1p(ratio_less_one)
    overflows = ratio_less_one > 1e300
    if simd.any_lane(overflows):
        log_ratio = select(overflows, negative_log(q) - negative_log(p), log_ratio)
    return simd.fma(p, log_ratio, -difference)


@jit.borrowing
def _load(table: NDArray[np.float64], transposed: bool, long_rows: bool, n: int, k: int) -> Lanes:
    """Return outcome k of the distributions from n on, or with `long_rows` those of n from k on."""
    count, outcomes = tables.shape(table, transposed)
    if long_rows:
        p = tables.run(table, min(n, count - 1) * outcomes + k)
        return p if k + LANES <= outcomes else select(tables.first(outcomes - k), p, 0.0)
    if count > 1:
        return load_outcome(table, transposed, n, k)
    return simd.splat(simd.lane(tables.run(table, k), 0))
