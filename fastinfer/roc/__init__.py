"""Judge a detector from its scores: the ROC, its area, intervals on both, and thresholds.

A score at or above a threshold counts as positive. Of two numeric labels the greater is positive;
other labels need `pos_label`, against which every other label is negative.
"""

from fastinfer import _stored
from fastinfer.roc._accumulator import ROCAccumulator
from fastinfer.roc._auc import roc_auc_score
from fastinfer.roc._band import ROCBand, roc_band
from fastinfer.roc._curve import roc_curve
from fastinfer.roc._delong import AUCComparison, AUCInterval, auc_interval, compare_auc
from fastinfer.roc._thresholds import (
    CheapestPoint,
    OperatingPoint,
    cheapest_point,
    neyman_pearson,
)

__all__ = [
    "AUCComparison",
    "AUCInterval",
    "CheapestPoint",
    "OperatingPoint",
    "ROCAccumulator",
    "ROCBand",
    "auc_interval",
    "cheapest_point",
    "compare_auc",
    "neyman_pearson",
    "roc_auc_score",
    "roc_band",
    "roc_curve",
]

_stored.publish(__name__)
