"""Read `y_true`: which classes it holds, and which samples are positive."""

import numbers
from typing import Any, NoReturn

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order

CHUNK = 1 << 17
_FEW_OBJECTS = 512
_MARKABLE = frozenset(map(np.dtype, "bBhHiIlLqQfd"))


class Labels:
    """`marks` tells the positives. Without a `pos_label`, they are the greater of two numbers."""

    _classes: list[Any] | None = None
    _marks: Array | None = None  # kept unless they are both many and quick to find again

    def __init__(self, values: Array, pos_label: Any) -> None:
        self._values, self._positive = values, pos_label
        if pos_label is not None:
            _require_comparable(values, pos_label)
        elif values.dtype.kind == "b":
            self._marks = np.ascontiguousarray(values).view(np.uint8)
            return
        else:
            self._classes = self._mark() if values.dtype in _MARKABLE else _two_numbers(values)
            self._positive = self._classes[-1]
        if self._marks is None and values.dtype.kind not in "biuf":
            self._marks = matches(values, self._positive).view(np.uint8)

    def marks(self, rows: slice | None = None) -> Array:
        """Return bytes that are nonzero for the positives."""
        if self._marks is not None:
            return self._marks if rows is None else self._marks[rows]
        return np.asarray(self._values[rows or slice(None)] == self._positive).view(np.uint8)

    def classes(self) -> list[Any]:
        """Return the one or two numbers that are present, rising; where there is no `pos_label`."""
        if self._classes is not None:
            return self._classes
        positives = int(np.count_nonzero(self._values))
        return [False] * (positives < len(self._values)) + [True] * (positives > 0)

    def _mark(self) -> list[Any]:
        values, found = self._values, set()
        marks, mark = np.empty(min(len(values), CHUNK), np.uint8), order.mark(values.dtype)
        for start in range(0, len(values), CHUNK):
            part = kernel_ready(values[start : start + CHUNK], values.dtype)
            low, high, others = mark(part, marks)
            found |= {low, high}
            if others or len(found) > 2:
                _refuse_third(distinct(values[: start + CHUNK]))
        if len(values) <= CHUNK:
            self._marks = marks
        return sorted(found)


def distinct(labels: Array) -> list[Any]:
    """Return each label once, in no order. A missing label would pass for a class, so refuse it."""
    found: set[Any] = set()
    for rows in _parallel.spans(len(labels), CHUNK):
        part = labels[rows]
        found.update(_fewer(part)[0] if part.dtype.kind == "O" else np.unique(part))
    try:
        _checks.present(np.fromiter(found, object), "y_true")
    except ValueError:
        found.clear()
    if not found:
        _checks.present(labels, "y_true")  # again, to name the index
    return list(found)


def matches(labels: Array, label: Any) -> Array:
    """Return ``labels == label``."""
    if labels.dtype.kind != "O" or len(labels) <= _FEW_OBJECTS:
        return np.asarray(labels == label)
    parts = (_fewer(labels[rows]) for rows in _parallel.spans(len(labels), CHUNK))
    return np.concatenate([(part == label)[which] for part, which in parts])


def kernel_ready(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return `values` as kernels take them: of that dtype, contiguous and aligned."""
    values = np.ascontiguousarray(values, dtype)
    return values if values.flags.aligned else values.copy()


def _fewer(objects: Array) -> tuple[Array, Any]:
    """Return some of the objects, and an index that restores them all.

    A categorical column repeats the same two objects, which their addresses show at once.
    """
    if len(objects) > _FEW_OBJECTS:
        addresses = np.frombuffer(objects.tobytes(), np.intp)
        marks = np.empty(len(objects), np.uint8)
        if not order.mark(addresses.dtype)(addresses, marks)[2]:
            return objects[[marks.argmin(), marks.argmax()]], marks.astype(np.intp)
    return objects, slice(None)


def _require_comparable(labels: Array, pos_label: Any) -> None:
    given = np.asarray(pos_label)
    if given.ndim:
        raise TypeError(f"pos_label must be one label, not {pos_label!r}")
    kinds = {labels.dtype.kind, given.dtype.kind}
    if labels.dtype.kind == "O":
        distinct(labels)
    elif len(kinds) == 1 or kinds <= {*"biuf"} or kinds == {*"UT"}:
        _checks.present(labels, "y_true")
    else:
        raise ValueError(f"pos_label is {pos_label!r}, but y_true holds {labels.dtype} labels")


def _two_numbers(labels: Array) -> list[Any]:
    """Return the classes, rising, of labels in a dtype that no kernel takes."""
    if labels.dtype.kind == "c":
        raise TypeError(f"y_true must hold real numbers or text, not {labels.dtype}")
    found = distinct(labels) if labels.dtype.kind in "iufO" else [None]
    if not all(isinstance(label, numbers.Real | np.bool_) for label in found):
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
