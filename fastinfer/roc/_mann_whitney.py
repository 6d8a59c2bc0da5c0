"""Mann and Whitney's U within one part: by a table of cells if that works, or else by sorting.

U counts the pairs in which the positive outscores the negative, and half of the tied ones, so that
AUC = U / (n0 n1). These functions count 2U, which is an integer, and may reorder the part.
"""

import math
from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.roc import mann_whitney_cells, mann_whitney_merge
from fastinfer._kernels.roc.mann_whitney_cells import GAVE_UP
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._ordering import argsort
from fastinfer.roc._partition import EMPTY, Part, Partition


def partition_to_count(data: LabelledScores, workers: int | None) -> Partition:
    """Return a partition for counting pairs without weights: one part, if the cells can take it."""
    if (
        data.dtype.kind == "f"
        and _sizes.MAX_SINGLE_PART < data.size <= _sizes.MAX_SINGLE_PART_TO_COUNT
    ):
        n_positives = int(np.count_nonzero(data.labels.is_positive()))
        if min(n_positives, data.size - n_positives) <= mann_whitney_cells.MAX_KEYS:
            return Partition(data, workers, max_single_part=data.size)
    return Partition(data, workers)


def twice_u(part: Part) -> int:
    """Return 2U over the part's own pairs."""
    if not (part.n_negatives and part.n_positives):
        return 0
    is_probably_constant = part.scores[0] == part.scores[-1]  # and then quickest to sort
    count = GAVE_UP if is_probably_constant else _by_cells(part)
    if count == GAVE_UP:
        count = mann_whitney_merge.twice_u(part.scores.dtype, False)(*part.sort(), EMPTY)
    return int(count)


def top_twice_u(part: Part, max_fp: float) -> float:
    """Return 2U for the greatest `max_fp` negatives, cutting straight through a tie."""
    n_kept = math.floor(max_fp)
    cut = part.cut(n_kept)
    kept = twice_u(Part(part.scores[part.n_negatives - n_kept :], n_kept, EMPTY))
    kept_in_tie = (n_kept - cut.fp_above) * (2 * cut.tp_above + cut.tp_tied)
    # In their place, take the trapezoid under the tie's sloping segment, as far as `max_fp`.
    width = max_fp - cut.fp_above
    return kept - kept_in_tie + width * (2 * cut.tp_above + cut.tp_tied * width / cut.fp_tied)


def weighted_twice_u(part: Part, scale: float, max_fp: float = math.inf) -> float:
    """Return 2U with ``scale * payload`` for weights, over the top `max_fp` of negative weight."""
    scores, weights = part.scores, part.payload
    total = _by_cells(part, weights, scale) if max_fp == math.inf else GAVE_UP
    if total == GAVE_UP:
        kernel = mann_whitney_merge.weighted_twice_u(scores.dtype, weights.dtype)
        total = kernel(scores, part.n_negatives, argsort(scores), weights, scale, max_fp)
    return float(total)


def twice_placements(part: Part, out: Array) -> Array:
    """Fill and return `out`: for each score, 2U over its own pairs, in this part and all others."""
    of_negatives, of_positives = out[: part.n_negatives], out[part.n_negatives :]
    if _by_cells(part, placements=out) == GAVE_UP:
        negatives, positives = part.sort()
        count_below = mann_whitney_merge.twice_u(part.scores.dtype, True)
        count_below(negatives, positives, of_positives)
        count_below(positives, negatives, of_negatives)
        of_negatives[:] = 2 * part.n_positives - of_negatives  # they count the positives above
    of_negatives += 2 * part.positives_above
    of_positives += 2 * part.negatives_below
    return out


def twice_negatives_below(part: Part) -> Array:
    """Return, for each of the part's sorted positives, twice its negatives that are lower."""
    out = np.empty(len(part.scores), np.int64)
    negatives, positives = part.scores[: part.n_negatives], part.scores[part.n_negatives :]
    of_positives = out[part.n_negatives :]
    if _by_cells(part, placements=out, strict=True) == GAVE_UP:
        negatives.sort()
        mann_whitney_merge.twice_u(part.scores.dtype, True, True)(
            negatives, positives, of_positives
        )
    return of_positives


def _by_cells(
    part: Part,
    weights: Array = EMPTY,
    scale: float = 1.0,
    placements: Array = EMPTY,
    strict: bool = False,
) -> Any:
    """Return 2U without sorting, or `GAVE_UP`."""
    if part.scores.dtype.kind != "f":
        return GAVE_UP
    weight_dtype = None if weights is EMPTY else weights.dtype
    with_placements = placements is not EMPTY
    kernel = mann_whitney_cells.twice_u(part.scores.dtype, weight_dtype, with_placements, strict)
    return kernel(part.scores, part.n_negatives, weights, scale, placements)
