"""Read `y_true`: which classes it holds, and which samples are positive."""

import numbers
from typing import Any, NoReturn

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import partition
from fastinfer.roc import _sizes

_KERNEL_DTYPES = frozenset(map(np.dtype, "bBhHiIlLqQfd"))


class BinaryLabels:
    """Which samples are positive: those with `pos_label`, or else the greater of two numbers.

    A number that has no second beside it is positive if it is above zero.
    """

    def __init__(self, values: Array, pos_label: Any) -> None:
        self._values, self._pos_label = values, pos_label
        self._classes: list[Any] | None = None
        # Long numeric labels are compared again for each chunk, which saves a byte a sample.
        self._is_positive: Array | None = None
        if pos_label is not None:
            _require_comparable(values, pos_label)
        elif values.dtype.kind == "b":
            self._is_positive = np.ascontiguousarray(values).view(np.uint8)
        else:
            has_kernel = values.dtype in _KERNEL_DTYPES
            self._classes = self._binarize() if has_kernel else _two_numbers(values)
            self._pos_label = self._classes[-1]
        if self._classes is not None and len(self._classes) == 1:
            self._is_positive = np.full(len(values), self._pos_label > 0, np.uint8)
        elif values.dtype.kind not in "biuf":
            self._is_positive = matches(values, self._pos_label).view(np.uint8)

    def is_positive(self, rows: slice = slice(None)) -> Array:
        """Return bytes that are nonzero for the positives."""
        if self._is_positive is not None:
            return self._is_positive[rows]
        return np.asarray(self._values[rows] == self._pos_label).view(np.uint8)

    def classes(self) -> list[Any]:
        """Return the one or two numbers that are present, rising; where there is no `pos_label`."""
        if self._classes is not None:
            return self._classes
        n_positives = np.count_nonzero(self._values)
        if n_positives == 0:
            return [False]
        return [True] if n_positives == len(self._values) else [False, True]

    def refuse_mistyped_pos_label(self) -> None:
        """Where there need be no positives, a wrong `pos_label` would make all labels negative."""
        if not self.is_positive().any() and len(distinct(self._values)) > 1:
            raise ValueError(f"y_true holds several labels, but not pos_label, {self._pos_label!r}")

    def _binarize(self) -> list[Any]:
        """Return the classes, rising. If one chunk holds all the labels, keep its flags."""
        values = self._values
        binarize = partition.binarize(values.dtype)
        is_positive = np.empty(min(len(values), _sizes.CHUNK), np.uint8)
        found = set()
        for rows in _parallel.spans(len(values), _sizes.CHUNK):
            low, high, has_third = binarize(kernel_ready(values[rows], values.dtype), is_positive)
            found |= {low, high}
            if has_third or len(found) > 2:
                _refuse_third(distinct(values[: rows.stop]))
        if len(values) <= _sizes.CHUNK:
            self._is_positive = is_positive
        return sorted(found)


def distinct(labels: Array) -> list[Any]:
    """Return each label once, in no order. A missing label would pass for a class, so refuse it."""
    found: set[Any] = set()
    for rows in _parallel.spans(len(labels), _sizes.CHUNK):
        chunk = labels[rows]
        found.update(_factorize(chunk)[0] if chunk.dtype.kind == "O" else np.unique(chunk))
    try:
        _checks.present(np.fromiter(found, object), "y_true")
    except ValueError:
        found.clear()
    if not found:
        _checks.present(labels, "y_true")  # again, to name the index
    return list(found)


def matches(labels: Array, label: Any) -> Array:
    """Return ``labels == label``."""
    if labels.dtype.kind != "O":
        return np.asarray(labels == label)
    is_equal = np.empty(len(labels), bool)
    for rows in _parallel.spans(len(labels), _sizes.CHUNK):
        objects, inverse = _factorize(labels[rows])
        is_equal[rows] = (objects == label)[inverse]
    return is_equal


def kernel_ready(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return `values` as kernels take them: of that dtype, contiguous and aligned."""
    values = np.ascontiguousarray(values, dtype)
    return values if values.flags.aligned else values.copy()


def _factorize(objects: Array) -> tuple[Array, Any]:
    """Return some of the objects, and an index into those that restores them all.

    A categorical column repeats the same two objects, which their addresses show at once.
    """
    addresses = np.frombuffer(objects.tobytes(), np.intp)
    is_second = np.empty(len(objects), np.uint8)
    _, _, has_third = partition.binarize(addresses.dtype)(addresses, is_second)
    if has_third:
        return objects, slice(None)
    return objects[[is_second.argmin(), is_second.argmax()]], is_second.astype(np.intp)


def _require_comparable(labels: Array, pos_label: Any) -> None:
    given = np.asarray(pos_label)
    if given.ndim:
        raise TypeError(f"pos_label must be one label, not {pos_label!r}")
    kinds = {labels.dtype.kind, given.dtype.kind}
    both_numbers, both_text = kinds <= set("biuf"), kinds <= set("UT")
    if labels.dtype.kind == "O":
        distinct(labels)  # refuses a missing label
    elif len(kinds) == 1 or both_numbers or both_text:
        _checks.present(labels, "y_true")
    else:
        raise ValueError(f"pos_label is {pos_label!r}, but y_true holds {labels.dtype} labels")


def _two_numbers(labels: Array) -> list[Any]:
    """Return the classes, rising, of labels in a dtype that no kernel takes."""
    if labels.dtype.kind == "c":
        raise TypeError(f"y_true must hold real numbers or text, not {labels.dtype}")
    found = distinct(labels) if labels.dtype.kind in "iufO" else None
    if found is None or not all(isinstance(label, numbers.Real | np.bool_) for label in found):
        raise ValueError(
            f"y_true holds labels such as {labels[:1].tolist()[0]!r}; "
            "name the positive one with pos_label"
        )
    return sorted(found) if len(found) <= 2 else _refuse_third(found)


def _refuse_third(found: list[Any]) -> NoReturn:
    first, second, third = sorted(found)[:3]
    raise ValueError(
        f"y_true must hold two classes, but has {first}, {second} and {third}; "
        "give pos_label to set one against the rest, "
        "or a column of scores for each class to roc_auc_score"
    )
