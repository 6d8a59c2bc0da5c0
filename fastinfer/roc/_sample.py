"""Labels, scores and weights as users give them, read a chunk at a time so as to copy little."""

import functools
import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order
from fastinfer.roc._labels import Labels, kernel_ready

MAX_SAMPLES = 1 << 31  # twice the number of pairs fits in an int64
_FLOATS = frozenset(map(np.dtype, "fd"))

# The dtype in which the kernels hold each kind of score exactly.
_WORKING = {
    np.dtype(code): np.dtype(working)
    for codes, working in {"ef": "f4", "d": "f8", "?bBhHi": "i4", "Ilq": "i8"}.items()
    for code in codes
}


class Sample:
    """Labels, scores and optional weights of one length. NaN scores are found as they are read."""

    levels: Array | None = None  # where set, the scores are indices into it
    weights: Array | None = None
    weight_scale = 1.0

    def __init__(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        sample_weight: ArrayLike | None = None,
        pos_label: Any = None,
        name: str = "y_score",
    ) -> None:
        labels, scores = column(y_true, "y_true"), column(unrounded(y_score, name), name)
        self.name, self._scores, self._pos_label = name, scores, pos_label
        self.size = len(scores)
        if len(labels) != self.size:
            _checks.same_length(y_true=labels, **{name: scores})
        if not 0 < self.size <= MAX_SAMPLES:
            raise ValueError(f"{name} must hold from 1 to {MAX_SAMPLES} scores, not {self.size}")
        self.dtype = _WORKING.get(scores.dtype) or self._adapt_scores()
        if sample_weight is not None:
            self.weights, self.weight_scale = checked_weights(sample_weight, labels)
        self.labels = Labels(labels, pos_label)

    def scores(self, rows: slice | None = None) -> Array:
        """Return scores as the kernels take them."""
        return kernel_ready(self._scores if rows is None else self._scores[rows], self.dtype)

    def refuse_nan(self) -> NoReturn:
        _checks.finite(self._scores, self.name, allow_inf=True)
        raise ValueError(f"{self.name} changed while it was being read")

    def require_classes(self, negatives: float, positives: float, least: int = 1) -> None:
        """Require `least` samples of each class, given their counts or their total weights."""
        if not (negatives and positives):
            absent = "negatives" if positives else "positives"
            weighted = "" if self.weights is None else " with a sample_weight above zero"
            label = "" if self._pos_label is None else f" (pos_label is {self._pos_label!r})"
            raise ValueError(
                f"y_true must hold both classes, but has only one class: "
                f"no {absent}{weighted}{label}"
            )
        if least > 1 and min(negatives, positives) < least:
            raise ValueError(
                f"y_true must hold at least {least} samples of each class, "
                f"not {negatives} negatives and {positives} positives"
            )

    def _adapt_scores(self) -> np.dtype[Any]:
        scores = self._scores
        if scores.dtype.kind == "O":
            self._scores = scores = _unboxed(scores, self.name)
        if scores.dtype.kind not in "biufO":
            _checks.array(scores, self.name)  # raises for text, dates and complex numbers
        if (dtype := _WORKING.get(scores.dtype.newbyteorder("="))) is not None:
            return dtype
        if scores.dtype.kind != "u" or scores.max() >> 63:
            # No kernel's dtype holds these exactly, so their ranks stand in for them.
            if scores.dtype.kind == "f":
                _checks.finite(scores, self.name, allow_inf=True)
            ranked = functools.partial(np.unique, scores, return_inverse=True)
            self.levels, self._scores = _parallel.interruptibly(ranked, 1000 * len(scores))
        return np.dtype(np.int64)


def column(value: ArrayLike, name: str) -> Array:
    """Return a 1-D array of the value's own dtype; a single column counts as one."""
    values = _checks.unmasked(value, name)
    if values.ndim == 1:
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    raise ValueError(f"{name} must be 1-D, not of shape {values.shape}")


def unrounded(scores: ArrayLike, name: str) -> Array:
    """Return scores as an array. NumPy would round a list's large integers to suit the rest."""
    values = _checks.unmasked(scores, name)
    if values is scores or not isinstance(scores, list | tuple) or values.dtype != np.float64:
        return values
    large = np.abs(values) >= 2.0**53
    if np.count_nonzero(large) and np.isfinite(values[large]).any():
        return np.array(scores, object)
    return values


def checked_weights(sample_weight: ArrayLike, labels: Array) -> tuple[Array, float]:
    """Return the weights as floats, and a power of two that brings the greatest near 1."""
    name = "sample_weight"
    weights = column(sample_weight, name)
    if weights.dtype not in _FLOATS:
        weights = _checks.array(weights, name, scan=False)
    weights = kernel_ready(weights, weights.dtype)
    if len(weights) != len(labels):
        _checks.same_length(y_true=labels, sample_weight=weights)
    greatest = order.greatest_weight(weights.dtype)(weights)
    if not math.isfinite(greatest):
        _checks.finite(weights, name)
        at = _checks.first_index(weights < 0)
        raise ValueError(f"{name} must not be negative: index {at} is {weights[at]}")
    return weights, math.ldexp(1.0, min(-math.frexp(greatest)[1], 1000))


def _unboxed(scores: Array, name: str) -> Array:
    """Return Python numbers as floats, unless that would round one."""
    if set(map(type, scores.tolist())) <= {float, np.float64}:
        return scores.astype(np.float64)
    floats = _checks.array(scores, name, scan=False)
    _checks.finite(floats, name, allow_inf=True)
    exact = np.array([x.item() if isinstance(x, np.generic) else x for x in scores], object)
    return floats if (floats == exact).all() else exact
