"""Judge a detector from its scores: its curves, their areas, intervals, and thresholds.

A score at or above a threshold counts as positive. Of two numeric labels the greater is positive;
other labels need `pos_label`, against which every other label is negative.
"""

from fastinfer import _stored
from fastinfer.roc._accumulator import ROCAccumulator
from fastinfer.roc._auc import roc_auc_score
from fastinfer.roc._band import ROCBand, roc_band
from fastinfer.roc._cheapest_point import cheapest_point
from fastinfer.roc._curve import roc_curve
from fastinfer.roc._delong import AUCComparison, AUCInterval, auc_interval, compare_auc
from fastinfer.roc._det import det_curve, equal_error_rate
from fastinfer.roc._neyman_pearson import neyman_pearson
from fastinfer.roc._operating_point import CheapestPoint, EqualErrorRate, OperatingPoint
from fastinfer.roc._precision_recall import average_precision_score, precision_recall_curve

__all__ = [
    "AUCComparison",
    "AUCInterval",
    "CheapestPoint",
    "EqualErrorRate",
    "OperatingPoint",
    "ROCAccumulator",
    "ROCBand",
    "auc_interval",
    "average_precision_score",
    "cheapest_point",
    "compare_auc",
    "det_curve",
    "equal_error_rate",
    "neyman_pearson",
    "precision_recall_curve",
    "roc_auc_score",
    "roc_band",
    "roc_curve",
]

_stored.publish(__name__)
