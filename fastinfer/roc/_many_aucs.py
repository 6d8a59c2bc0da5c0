"""An area for each group of samples, or for each column of scores."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import groups as kernels
from fastinfer._kernels.roc import partition
from fastinfer.roc import _sizes
from fastinfer.roc._binary_auc import binary_auc
from fastinfer.roc._group_codes import group_codes
from fastinfer.roc._inputs import LabelledScores, column, exact_array

_NO_WEIGHTS = np.empty(0)


class Groups:
    """Where each sample belongs if the groups lie end to end, each with its negatives first."""

    def __init__(self, groups: ArrayLike, is_positive: Array) -> None:
        values = column(exact_array(groups, "groups"), "groups")
        _checks.same_length(y_true=is_positive, groups=values)
        self._slots, n_codes = group_codes(values)
        self._chunks = _parallel.spans(len(values), _sizes.CHUNK)
        counts = np.zeros(2 * n_codes)
        for rows in self._chunks:
            slots = self._slots[rows]  # as in `partition`: twice the group, plus 1 if positive
            slots += slots
            slots += is_positive[rows] != 0
            partition.histogram(None)(slots, None, counts)
        self._starts = np.append(0, counts.astype(np.int64).cumsum())
        self._is_used = self._starts[2::2] > self._starts[:-1:2]

    def aucs(self, data: LabelledScores, max_fpr: float, workers: int) -> Array:
        """Return the area of each group."""
        scores = self._arranged(data.scores())
        if scores.dtype.kind == "f" and np.isnan(scores.max()):
            data.refuse_nan()
        weights = None
        if data.weights is not None:
            weights = self._arranged(data.weights).astype(np.float64, copy=False)
            weights *= data.weight_scale
        return _aucs_of_runs(scores, weights, self._starts, max_fpr, workers)[self._is_used]

    def _arranged(self, values: Array) -> Array:
        out, cursors = np.empty(len(values) + kernels.LANES, values.dtype), self._starts.copy()
        out[len(values) :] = 0
        for rows in self._chunks:
            partition.scatter(values.dtype)(values[rows], self._slots[rows], cursors, out)
        return out


def aucs_of_rows(
    indicator: Array, scores: Array, weights: Array | None, max_fpr: float, workers: int
) -> Array:
    """Return the area of each row of two tables, by taking each row as a group."""
    n_rows, length = scores.shape
    aucs = []
    for rows in _parallel.spans(n_rows, max(_sizes.CHUNK // length, 1)):
        count = rows.stop - rows.start
        is_positive = indicator[rows].ravel()
        tiled = None if weights is None else np.tile(weights, count)
        groups = Groups(np.arange(count, dtype=np.uint32).repeat(length), is_positive)
        data = LabelledScores(is_positive, scores[rows].ravel(), tiled)
        aucs.append(groups.aucs(data, max_fpr, workers))
    return np.concatenate(aucs)


def _aucs_of_runs(
    scores: Array, weights: Array | None, starts: Array, max_fpr: float, workers: int
) -> Array:
    """Return the areas of groups that lie end to end; `starts` has an entry for each class."""
    aucs = np.empty(len(starts) // 2)
    kernel = kernels.areas(scores.dtype, weights is not None)

    def fill(span: slice) -> None:
        bounds = starts[2 * span.start : 2 * span.stop + 1].view(np.uint64)
        kernel(scores, _NO_WEIGHTS if weights is None else weights, bounds, aucs[span])

    edges = starts[::2].searchsorted(np.arange(0, starts[-1], _sizes.COUNTING_TASK)).tolist()
    _parallel.run(fill, [*map(slice, edges, [*edges[1:], len(aucs)])], workers)

    is_left = aucs == kernels.TOO_LARGE if max_fpr == 1 else ~np.isnan(aucs)
    for group in np.flatnonzero(is_left).tolist():
        start, middle, stop = starts[2 * group : 2 * group + 3].tolist()
        is_positive = np.zeros(stop - start, bool)
        is_positive[middle - start :] = True
        if weights is not None and not (weights[start:middle].any() and weights[middle:stop].any()):
            aucs[group] = np.nan
            continue
        own_weights = None if weights is None else weights[start:stop]
        data = LabelledScores(is_positive, scores[start:stop], own_weights)
        aucs[group] = binary_auc(data, max_fpr, workers)
    return aucs
