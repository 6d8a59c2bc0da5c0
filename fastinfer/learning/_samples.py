"""The training rows, as SGD and the iterative solvers take them."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning import _inputs


def unit_mean(weights: Array, rows: Array) -> Array:
    """Rescale weights so that those of `rows` average 1."""
    if not len(weights):
        return weights
    chosen = weights[rows]
    if not (peak := chosen.max()):
        raise ValueError("the weights of the training or of the validation rows are all zero")
    return np.asarray(weights / peak / (chosen / peak).mean())


class Samples(NamedTuple):
    """The listed `rows` of a data set, which is not copied."""

    X: Any  # a C-ordered array, or a `csr_array`
    y: Array  # flat float64: the targets, row by row, or the class indices
    weights: Array  # empty, or averaging 1 over `rows`
    rows: Array  # uint32

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array, rows: Array | None = None) -> Self:
        rows = np.arange(X.shape[0], dtype=np.uint32) if rows is None else rows.astype(np.uint32)
        return cls(X, np.ascontiguousarray(y, np.float64).ravel(), unit_mean(weights, rows), rows)

    def raise_not_finite(self) -> None:
        """Raise the error that explains a sum that is not finite."""
        _inputs.require_finite(self.X)
        raise ValueError("X or y has values whose squares overflow float64; rescale them")
