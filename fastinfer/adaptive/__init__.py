"""Adaptive filters that keep their state from block to block."""

from fastinfer import _stored
from fastinfer.adaptive._curve import LearningCurve, learning_curve
from fastinfer.adaptive._equalizer import Equalizer
from fastinfer.adaptive._filters import LMS, NLMS, RLS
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
