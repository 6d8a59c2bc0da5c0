"""Labels, scores and weights as users give them, read a chunk at a time so as to copy little."""

import functools
import math
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.roc._labels import BinaryLabels, kernel_ready

MAX_SAMPLES = 1 << 31  # twice the number of pairs fits in an int64
_MAX_SCALE_EXPONENT = 1000  # keeps the scale of subnormal weights finite
_OPERATIONS_TO_RANK = 1000  # for each score; an upper estimate, for `_parallel.interruptibly`

# The dtype in which the kernels hold each kind of score exactly.
_KERNEL_DTYPE: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(given): np.dtype(held)
    for held, givens in {
        "float32": ["float16", "float32"],
        "float64": ["float64"],
        "int32": ["bool", "int8", "uint8", "int16", "uint16", "int32"],
        "int64": ["uint32", "int64"],
    }.items()
    for given in givens
}


class MissingClassError(ValueError):
    """A result is undefined, since a class has no samples or no weight."""


class LabelledScores:
    """Labels, scores and optional weights of one length. NaN scores are found as they are read.

    Both classes are required, unless `may_lack` names one.
    """

    levels: Array | None = None  # the distinct scores, where ranks into it stand in for them
    weights: Array | None = None
    weight_scale = 1.0  # multiplies the weights, so that their sums and products stay in range

    def __init__(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        sample_weight: ArrayLike | None = None,
        pos_label: Any = None,
        name: str = "y_score",
        may_lack: Literal["negatives", "positives"] | None = None,
    ) -> None:
        labels, scores = column(y_true, "y_true"), column(exact_array(y_score, name), name)
        self.name, self._scores, self._pos_label = name, scores, pos_label
        self.size, self._may_lack = len(scores), may_lack
        _checks.same_length(y_true=labels, **{name: scores})
        if not 0 < self.size <= MAX_SAMPLES:
            raise ValueError(f"{name} must hold from 1 to {MAX_SAMPLES} scores, not {self.size}")
        self.dtype = _KERNEL_DTYPE.get(scores.dtype) or self._convert_scores()
        if sample_weight is not None:
            self.weights, self.weight_scale = checked_weights(sample_weight, labels)
        self.labels = BinaryLabels(labels, pos_label)

    def scores(self, rows: slice = slice(None)) -> Array:
        """Return scores as the kernels take them."""
        return kernel_ready(self._scores[rows], self.dtype)

    def given_score(self, score: Any) -> Any:
        """Return one of the kernels' scores as it was given, in its own dtype."""
        return self._scores.dtype.type(score) if self.levels is None else self.levels[int(score)]

    def fit_in_float64(self) -> None:
        """Rank integers that float64 would round, so that a sweep's thresholds stay exact."""
        scores = self._scores
        if self.dtype == np.int64 and max(int(scores.max()), -int(scores.min())) > 2**53:
            self._rank()

    def refuse_nan(self) -> NoReturn:
        """Raise the error that names the first NaN, once a kernel has met one."""
        _checks.finite(self._scores, self.name, allow_inf=True)
        raise ValueError(f"{self.name} changed while it was being read")

    def require_classes(self, negatives: float, positives: float, minimum: int = 1) -> None:
        """Require `minimum` samples of each class, given their counts or their total weights."""
        absent = "positives" if not positives else "negatives" if not negatives else None
        if absent not in (None, self._may_lack):
            weighted = "" if self.weights is None else " with a sample_weight above zero"
            label = "" if self._pos_label is None else f" (pos_label is {self._pos_label!r})"
            raise MissingClassError(
                f"y_true must hold both classes, but has only one class: "
                f"no {absent}{weighted}{label}"
            )
        if minimum > 1 and min(negatives, positives) < minimum:
            raise ValueError(
                f"y_true must hold at least {minimum} samples of each class, "
                f"not {negatives} negatives and {positives} positives"
            )

    def _convert_scores(self) -> np.dtype[Any]:
        """Prepare scores of a dtype that is not in the table; return the kernels' dtype."""
        scores = self._scores
        if scores.dtype.kind == "O":
            self._scores = scores = _from_objects(scores, self.name)
        if scores.dtype.kind not in "biufO":
            _checks.array(scores, self.name)  # raises for text, dates and complex numbers
        if (dtype := _KERNEL_DTYPE.get(scores.dtype.newbyteorder("="))) is not None:
            return dtype
        fits_int64 = scores.dtype.kind == "u" and scores.max() < 2**63
        if not fits_int64:
            # No kernel's dtype holds these exactly, so their ranks stand in for them.
            if scores.dtype.kind == "f":
                _checks.finite(scores, self.name, allow_inf=True)
            self._rank()
        return np.dtype(np.int64)

    def _rank(self) -> None:
        rank = functools.partial(np.unique, self._scores, return_inverse=True)
        self.levels, self._scores = _parallel.interruptibly(rank, _OPERATIONS_TO_RANK * self.size)


def column(value: ArrayLike, name: str) -> Array:
    """Return a 1-D array of the value's own dtype; a single column counts as one."""
    values = _checks.unmasked(value, name)
    if values.ndim == 1:
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    raise ValueError(f"{name} must be 1-D, not of shape {values.shape}")


def exact_array(scores: ArrayLike, name: str) -> Array:
    """Return scores as an array. NumPy would round a list's large integers to suit the rest."""
    values = _checks.unmasked(scores, name)
    if not isinstance(scores, list | tuple) or values.dtype != np.float64:
        return values
    large = np.abs(values) >= 2.0**53
    if np.isfinite(values[large]).any():
        return np.array(scores, object)
    return values


def checked_weights(sample_weight: ArrayLike, labels: Array) -> tuple[Array, float]:
    """Return the weights as floats, and a power of two that brings the greatest near 1."""
    name = "sample_weight"
    weights = column(sample_weight, name)
    if weights.dtype not in (np.float32, np.float64):
        weights = _checks.array(weights, name, scan=False)
    weights = kernel_ready(weights, weights.dtype)
    _checks.same_length(y_true=labels, sample_weight=weights)
    least, greatest = float(weights.min(initial=0)), float(weights.max(initial=0))
    if not (least >= 0 and greatest < math.inf):  # NaN fails both
        _checks.finite(weights, name)
        at = _checks.first_index(weights < 0)
        raise ValueError(f"{name} must not be negative: index {at} is {weights[at]}")
    _, exponent = math.frexp(greatest)
    return weights, math.ldexp(1.0, min(-exponent, _MAX_SCALE_EXPONENT))


def _from_objects(scores: Array, name: str) -> Array:
    """Return Python numbers as floats, unless that would round one."""
    if set(map(type, scores.tolist())) <= {float, np.float64}:
        return scores.astype(np.float64)
    floats = _checks.array(scores, name, scan=False)
    _checks.finite(floats, name, allow_inf=True)
    exact = np.array([x.item() if isinstance(x, np.generic) else x for x in scores], object)
    return floats if (floats == exact).all() else exact
