"""Hard and soft decisions on samples z = gain s + noise, for any constellation and priors.

The noise is Gaussian with variance ``n0 / 2`` in each real dimension. `n0` and `gain` are scalars
or one value per sample. `z` has one sample a row, shaped like a row of ``c.points``.
"""

from fastinfer import _stored
from fastinfer.detection._bayes_risk import bayes_decide
from fastinfer.detection._hard import detect
from fastinfer.detection._mimo import detect_mimo
from fastinfer.detection._minimax import Minimax, minimax
from fastinfer.detection._sequence import detect_sequence
from fastinfer.detection._soft import llr, posterior_mean, posteriors
from fastinfer.detection._sufficient_statistics import sufficient_statistics

__all__ = [
    "Minimax",
    "bayes_decide",
    "detect",
    "detect_mimo",
    "detect_sequence",
    "llr",
    "minimax",
    "posterior_mean",
    "posteriors",
    "sufficient_statistics",
]

_stored.publish(__name__)
