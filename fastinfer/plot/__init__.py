"""One function per picture. Each takes ``ax=None``, returns the axes and never calls `show`."""

from fastinfer.plot._adaptive import learning_curve
from fastinfer.plot._detection import constellation, decision_regions
from fastinfer.plot._echo import echo_reduction
from fastinfer.plot._equalizer import equalizer_error
from fastinfer.plot._error_rates import error_rates
from fastinfer.plot._estimation import covariance_ellipse, descent_path
from fastinfer.plot._learning import loss_curve
from fastinfer.plot._roc import roc
from fastinfer.plot._sweep import sweep
from fastinfer.plot._tradeoffs import det, precision_recall

__all__ = [
    "constellation",
    "covariance_ellipse",
    "decision_regions",
    "descent_path",
    "det",
    "echo_reduction",
    "equalizer_error",
    "error_rates",
    "learning_curve",
    "loss_curve",
    "precision_recall",
    "roc",
    "sweep",
]
