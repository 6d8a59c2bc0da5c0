"""Squared Mahalanobis distances by forward substitution, with a sample in each lane."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd, tables
from fastinfer._kernels.core.workspace import aligned_zeros

_BATCH = 32  # samples: four vectors of 8, so that four chains of multiply-adds overlap


@functools.cache
def squared_distances(dtype: np.dtype[Any], transposed: bool) -> Callable[..., None]:
    """Return the kernel ``squared_distances(X, columns, mean, lower, out)``.

    For each sample x it solves lower z = (x - mean)[columns], and writes |z|^2 to `out`. X has
    shape (samples, variables), or the reverse if `transposed`; `columns` is (rank,), `mean`
    (variables,), `lower` (rank, rank) and `out` (samples,).
    """
    inputs = (
        jit.array(dtype, 2),
        jit.array(np.intp),
        jit.array(np.float64),
        jit.array(np.float64, 2),
    )

    @jit.kernel(*inputs, jit.array(np.float64, writable=True))
    def squared_distances(
        X: np.ndarray, columns: np.ndarray, mean: np.ndarray, lower: np.ndarray, out: np.ndarray
    ) -> None:
        z_rows = aligned_zeros(len(columns) * _BATCH, out.dtype)  # (rank, _BATCH)
        for n in range(0, len(out), _BATCH):
            s0 = s1 = s2 = s3 = simd.splat(0.0)
            for i, k in enumerate(columns):
                a = tables.variable(X, transposed, n, k) - mean[k]
                b = tables.variable(X, transposed, n + 8, k) - mean[k]
                c = tables.variable(X, transposed, n + 16, k) - mean[k]
                d = tables.variable(X, transposed, n + 24, k) - mean[k]
                for j in range(i):
                    weight, at = -lower[i, j], j * _BATCH
                    a = simd.fma(simd.load(z_rows, at), weight, a)
                    b = simd.fma(simd.load(z_rows, at + 8), weight, b)
                    c = simd.fma(simd.load(z_rows, at + 16), weight, c)
                    d = simd.fma(simd.load(z_rows, at + 24), weight, d)
                scale = 1 / lower[i, i]
                a, b, c, d = a * scale, b * scale, c * scale, d * scale
                s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
                for v, z in enumerate((a, b, c, d)):
                    simd.store(z_rows, i * _BATCH + 8 * v, z)
            for v, total in enumerate((s0, s1, s2, s3)):
                simd.store_partial(out, n + 8 * v, len(out) - n - 8 * v, total)

    return squared_distances
