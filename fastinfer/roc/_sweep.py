"""Lower a threshold through the scores, and count what reaches it. Every curve starts here."""

from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.roc import curve
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._ordering import argsort
from fastinfer.roc._partition import Part, Partition


class Counts(NamedTuple):
    """The false and true positives at each falling threshold, from (0, 0) at infinity."""

    fp: Array
    tp: Array
    thresholds: Array

    def without_level_runs(self, keep: int = 1) -> "Counts":
        """Drop the inside of each run with the same true positives, after `keep` points."""
        rises = np.diff(self.tp) != 0
        kept = np.ones(len(self.tp), bool)
        kept[1:-1] = rises[:-1] | rises[1:]
        kept[:keep] = True
        return Counts(*(values.compress(kept) for values in self))


def sweep(
    data: LabelledScores,
    partition: Partition,
    divisors: tuple[int, int] = (1, 1),
    which: slice = slice(None),
) -> Counts:
    """Return a point for each distinct score in `which` parts. The payload must be the weights.

    Counts start from the highest part and are divided by `divisors`. Weights are scaled, and their
    sums start from the first of `which` parts. The thresholds are the kernels' scores.
    """
    weighted, parts = data.weights is not None, partition.parts[which]
    size = sum(len(part.scores) for part in parts)
    counts = fp, tp, thresholds = Counts(*(np.empty(size + 1) for _ in range(3)))
    fp[0], tp[0], thresholds[0] = 0.0, 0.0, np.inf

    def write_points(part: Part) -> slice:
        """Write a part's points where they would belong if no scores were tied."""
        start = 1 + part.start - parts[0].start
        out = fp[start:], tp[start:], thresholds[start:]
        if weighted:
            kernel = curve.weighted_points(data.dtype, part.payload.dtype)
            order, scale = argsort(part.scores), data.weight_scale
            count = kernel(part.scores, part.n_negatives, order, part.payload, scale, *out)
        else:
            above = part.negatives_above, part.positives_above
            count = curve.points(data.dtype)(*part.sort(), above, divisors, *out)
        return slice(start, start + count)

    n_points = 1
    for written in partition.map(write_points, _sizes.SORTING_TASK, which):
        rows = slice(n_points, n_points + written.stop - written.start)
        if rows != written:  # close the gap that ties have left
            for values in counts:
                values[rows] = values[written]
        if weighted and n_points > 1:  # each part's sums start from zero
            fp[rows] += fp[n_points - 1]
            tp[rows] += tp[n_points - 1]
        n_points = rows.stop
    shorten(counts, n_points)
    return counts


def counts_of(data: LabelledScores, workers: int | None) -> Counts:
    """Return the whole `sweep`, with the scores as given for thresholds."""
    counts = sweep(data, Partition(data, workers, data.weights))
    data.require_classes(counts.fp[-1], counts.tp[-1])
    restore_thresholds(counts, data)
    return counts


def shorten(counts: Counts, n_points: int) -> None:
    """Free all but the first points, in place. No view of them may be left."""
    for values in counts:
        values.resize(n_points, refcheck=False)


def restore_thresholds(counts: Counts, data: LabelledScores) -> None:
    """Put the scores back where their ranks have stood in for them."""
    if data.levels is not None:
        counts.thresholds[1:] = data.levels[counts.thresholds[1:].astype(np.intp)]
