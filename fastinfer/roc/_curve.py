"""The ROC curve."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import sweep
from fastinfer.roc._piece import Piece, argsort
from fastinfer.roc._pieces import SORTING, Pieces
from fastinfer.roc._sample import Sample


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    drop_intermediate: bool = False,
    workers: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return the false- and true-positive rates at each distinct score, and those thresholds.

    The thresholds fall, and a score at or above one is positive. The first point, (0, 0) at
    infinity, means "reject all" even where a score is infinite. Samples of zero weight are left
    out. `drop_intermediate` drops each point that lies midway between its neighbours.

    >>> fpr, tpr, thresholds = roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> fpr.tolist(), tpr.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    >>> thresholds.tolist()
    [inf, 0.8, 0.4, 0.35, 0.1]
    """
    _checks.choice(drop_intermediate, "drop_intermediate", (False, True))
    sample = Sample(y_true, y_score, sample_weight, pos_label)
    return curve(sample, Pieces(sample, workers, sample.weights), drop_intermediate)


def curve(sample: Sample, pieces: Pieces, corners_only: bool = False) -> tuple[Array, Array, Array]:
    """Return the curve of a sample whose pieces carry its weights."""
    weighted = sample.weights is not None
    # Rates need a final pass anyway where they are weighted or thinned, so those start as sums.
    as_sums = weighted or corners_only
    totals = (1, 1) if as_sums else (pieces.negatives, pieces.positives)
    false, true, cuts = columns = [np.empty(sample.size + 1) for _ in range(3)]
    false[0], true[0], cuts[0] = 0.0, 0.0, np.inf

    def trace(piece: Piece) -> slice:
        """Write a piece's points where they would belong if no scores were tied."""
        start = 1 + piece.false_above + piece.true_above
        out = false[start:], true[start:], cuts[start:]
        if weighted:
            ordered = piece.scores, piece.negatives, argsort(piece.scores), piece.payload
            kernel = sweep.weighted_curve(sample.dtype, piece.payload.dtype)
            count = kernel(*ordered, sample.weight_scale, *out)
        else:
            counts = piece.false_above, piece.true_above, *totals
            count = sweep.curve(sample.dtype)(*piece.sort(), counts, *out)
        return slice(start, start + count)

    end = 1
    for written in pieces.map(trace, SORTING):
        rows = slice(end, end + written.stop - written.start)
        if rows != written:
            for values in columns:
                values[rows] = values[written]
        if weighted and end > 1:
            false[rows] += false[end - 1]
            true[rows] += true[end - 1]
        end = rows.stop

    if corners_only and end > 3:
        end = sweep.corners()(false, true, cuts, end)
    if end <= sample.size:
        for values in columns:
            values.resize(end, refcheck=False)  # no view of it is left
    if as_sums:
        sample.require_classes(false[-1], true[-1])
        false /= false[-1]
        true /= true[-1]
    if sample.levels is not None:
        cuts[1:] = sample.levels[cuts[1:].astype(np.intp)]
    return false, true, cuts


def height(fpr: Array, tpr: Array, at: ArrayLike) -> Array:
    """Return the curve's true-positive rate at given false-positive rates; on a rise, the top."""
    left = fpr.searchsorted(at, "right") - 1
    right = np.minimum(left + 1, len(fpr) - 1)
    width = np.where(right > left, fpr[right] - fpr[left], 1.0)
    return np.asarray(tpr[left] + (tpr[right] - tpr[left]) * ((at - fpr[left]) / width))
