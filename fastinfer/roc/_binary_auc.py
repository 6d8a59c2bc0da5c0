"""The area under the ROC of two classes, summed over the parts."""

import functools

from fastinfer._kernels.roc import mann_whitney_cells
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._mann_whitney import partition_to_count, top_twice_u, twice_u, weighted_twice_u
from fastinfer.roc._partition import Part, Partition

_MIN_WIDTH = 1e-300  # so that a width cannot underflow to zero


def binary_auc(data: LabelledScores, max_fpr: float, workers: int | None) -> float:
    """Return the area up to `max_fpr`, standardised as by McClish (1989)."""
    is_plain_count = max_fpr == 1 and data.weights is None
    if is_plain_count and data.size <= _sizes.MAX_ONE_KERNEL_AUC and data.dtype.kind == "f":
        auc = mann_whitney_cells.auc(data.dtype)(data.scores(), data.labels.is_positive())
        if auc != mann_whitney_cells.GAVE_UP:
            return auc
    if is_plain_count:  # in integers, so it is correctly rounded
        partition = partition_to_count(data, workers)
        total = sum(partition.map(_twice_u_of_negatives, _sizes.COUNTING_TASK))
        return total / (2 * partition.n_negatives * partition.n_positives)
    mean_tpr = min(_mean_tpr(data, Partition(data, workers, data.weights), max_fpr), 1.0)
    if max_fpr == 1:
        return mean_tpr
    chance = max_fpr / 2
    return (1 + (mean_tpr - chance) / (1 - chance)) / 2


def _twice_u_of_negatives(part: Part) -> int:
    """Return 2U for the part's negatives against all positives."""
    return twice_u(part) + 2 * part.positives_above * part.n_negatives


def _mean_tpr(data: LabelledScores, partition: Partition, max_fpr: float) -> float:
    """Return the curve's mean height up to `max_fpr`, from only the parts that reach there."""
    totals = partition.class_totals(data.weight_scale)
    all_fp = all_tp = 0.0
    for fp, tp in totals:  # in the order of the loop below, so that both round alike
        all_fp += fp
        all_tp += tp
    data.require_classes(all_fp, all_tp)
    width = max(max_fpr * all_fp, min(all_fp, _MIN_WIDTH))

    weighted = functools.partial(weighted_twice_u, scale=data.weight_scale)
    of_whole_part = twice_u if data.weights is None else weighted
    of_cut_part = top_twice_u if data.weights is None else weighted
    task_size = _sizes.COUNTING_TASK if data.weights is None else _sizes.SORTING_TASK

    # Each part adds the area under its own stretch of the curve, and the rectangle below that.
    twice_area = fp_above = tp_above = 0.0
    n_whole_parts = 0
    for part, (fp, tp) in zip(partition.parts, totals, strict=True):
        if fp_above + fp > width:
            fp_left = width - fp_above
            twice_area += part.interruptibly(functools.partial(of_cut_part, max_fp=fp_left))
            twice_area += 2 * tp_above * fp_left
            break
        twice_area += 2 * tp_above * fp
        fp_above += fp
        tp_above += tp
        n_whole_parts += 1
    twice_area += sum(partition.map(of_whole_part, task_size, slice(n_whole_parts)))
    return twice_area / width / (2 * all_tp)
