"""Labels, scores and weights as users give them, read a chunk at a time so as to copy little."""

import math
import numbers
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order

MAX_SAMPLES = 1 << 31  # twice the number of pairs fits in an int64
CHUNK = 1 << 17
_FLOATS = frozenset(map(np.dtype, "fd"))

# The dtype in which the kernels hold each kind of score exactly.
_WORKING = {
    np.dtype(code): np.dtype(working)
    for codes, working in {"ef": "f4", "d": "f8", "?bBhHi": "i4", "Ilq": "i8"}.items()
    for code in codes
}


class Sample:
    """Labels, scores and optional weights of one length. NaN scores are found as they are read."""

    def __init__(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        sample_weight: ArrayLike | None = None,
        pos_label: Any = None,
        name: str = "y_score",
    ) -> None:
        self.name = name
        self.labels, self._scores = column(y_true, "y_true"), column(unrounded(y_score, name), name)
        self.size = len(self._scores)
        if len(self.labels) != self.size:
            _checks.same_length(y_true=self.labels, **{name: self._scores})
        if not 0 < self.size <= MAX_SAMPLES:
            raise ValueError(f"{name} must hold from 1 to {MAX_SAMPLES} scores, not {self.size}")
        self.levels: Array | None = None  # where set, the scores are indices into it
        self.dtype = _WORKING.get(self._scores.dtype) or self._adapt_scores()
        self.weights: Array | None = None
        if sample_weight is not None:
            self.weights, self.weight_scale = checked_weights(sample_weight, self.labels)
        self._pos_label = pos_label
        self._marks: Array | None = None
        self._find_positives()

    def scores(self, rows: slice | None = None) -> Array:
        """Return scores as the kernels take them."""
        return _kernel_ready(self._scores if rows is None else self._scores[rows], self.dtype)

    def marks(self, rows: slice | None = None) -> Array:
        """Return bytes that are nonzero for the positives."""
        if self._marks is not None:
            return self._marks if rows is None else self._marks[rows]
        return np.asarray(self.labels[rows or slice(None)] == self._pos_label).view(np.uint8)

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
            self.levels, self._scores = np.unique(scores, return_inverse=True)
        return np.dtype(np.int64)

    def _find_positives(self) -> None:
        labels = self.labels
        if self._pos_label is None and labels.flags.c_contiguous:
            if labels.dtype.kind == "b":
                self._marks = labels.view(np.uint8)
                return
            if self.size <= CHUNK and labels.dtype.kind in "iu" and labels.dtype.isnative:
                marks = np.empty(self.size, np.uint8)
                if not order.mark(labels.dtype)(_kernel_ready(labels, labels.dtype), marks):
                    self._marks = marks
                    return
        if self._pos_label is None:
            self._pos_label = max(numeric_classes(labels))
        else:
            check_labels(labels, self._pos_label)
        if labels.dtype.kind not in "biuf":  # slow to compare, so do it once
            self._marks = self.marks()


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
    listed = isinstance(scores, list | tuple) and values.dtype == np.float64
    if listed and np.abs(values).max(initial=0, where=np.isfinite(values)) >= 2.0**53:
        return np.array(scores, object)
    return values


def checked_weights(sample_weight: ArrayLike, labels: Array) -> tuple[Array, float]:
    """Return the weights as floats, and a power of two that brings the greatest near 1."""
    name = "sample_weight"
    weights = column(sample_weight, name)
    if weights.dtype not in _FLOATS:
        weights = _checks.array(weights, name, scan=False)
    weights = _kernel_ready(weights, weights.dtype)
    if len(weights) != len(labels):
        _checks.same_length(y_true=labels, sample_weight=weights)
    greatest = order.greatest_weight(weights.dtype)(weights)
    if not math.isfinite(greatest):
        _checks.finite(weights, name)
        at = _checks.first_index(weights < 0)
        raise ValueError(f"{name} must not be negative: index {at} is {weights[at]}")
    return weights, math.ldexp(1.0, min(-math.frexp(greatest)[1], 1000))


def numeric_classes(labels: Array) -> list[Any]:
    """Return the one or two numbers that `labels` holds, in order of appearance."""
    if labels.dtype.kind == "O":
        check_labels(labels)
        if all(isinstance(label, numbers.Real | np.bool_) for label in set(labels)):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "c":
        raise TypeError(f"y_true must hold real numbers or text, not {labels.dtype}")
    if labels.dtype.kind not in "biuf":
        raise ValueError(
            f"y_true holds labels such as {labels[:1].tolist()[0]!r}; "
            "name the positive one with pos_label"
        )
    first = second = labels[0]
    for rows in _parallel.spans(len(labels), CHUNK):
        part = labels[rows]
        others = part != first
        if second == first:
            second = part[others.argmax()]
        others &= part != second
        if others.any():
            check_labels(labels)
            raise ValueError(
                f"y_true must hold two classes, but has {first}, {second} and "
                f"{part[others.argmax()]}; give pos_label to set one against the rest, "
                "or a column of scores for each class to roc_auc_score"
            )
    return [first.item()] if second == first else [first.item(), second.item()]


def check_labels(labels: Array, pos_label: Any = None) -> None:
    """Refuse missing labels, which would otherwise pass for negatives."""
    _checks.present(labels, "y_true")
    kind = labels.dtype.kind
    if pos_label is not None:
        if np.ndim(pos_label):
            raise TypeError(f"pos_label must be one label, not {pos_label!r}")
        given = np.asarray(pos_label).dtype.kind
        if kind != "O" and not any({kind, given} <= set(family) for family in ("biuf", "UT", kind)):
            raise ValueError(f"pos_label is {pos_label!r}, but y_true holds {labels.dtype} labels")


def _unboxed(scores: Array, name: str) -> Array:
    """Return Python numbers as floats, unless that would round one."""
    floats = _checks.array(scores, name, scan=False)
    _checks.finite(floats, name, allow_inf=True)
    exact = np.array([x.item() if isinstance(x, np.generic) else x for x in scores], object)
    return floats if (floats == exact).all() else exact


def _kernel_ready(values: Array, dtype: np.dtype[Any]) -> Array:
    values = np.ascontiguousarray(values, dtype)
    return values if values.flags.aligned else values.copy()
