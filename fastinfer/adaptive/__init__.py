"""Adaptive filters that keep their state from block to block."""

from fastinfer import _stored
from fastinfer.adaptive._equalizer.equalizer import Equalizer
from fastinfer.adaptive._filters.learning_curve import LearningCurve, learning_curve
from fastinfer.adaptive._filters.lms import LMS, NLMS
from fastinfer.adaptive._filters.rls import RLS
from fastinfer.adaptive.echo import EchoCanceller

__all__ = [
    "LMS",
    "NLMS",
    "RLS",
    "EchoCanceller",
    "Equalizer",
    "LearningCurve",
    "learning_curve",
]

_stored.publish(__name__)
