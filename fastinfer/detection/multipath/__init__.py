"""Receivers for a known channel with memory, which `detect_sequence` and the simulator share."""

from fastinfer.detection.multipath.channel import Channel, checked_taps
from fastinfer.detection.multipath.equalizer import WienerEqualizer
from fastinfer.detection.multipath.viterbi import ViterbiDetector, require_small_trellis

__all__ = [
    "RULES",
    "Channel",
    "ViterbiDetector",
    "WienerEqualizer",
    "checked_taps",
    "require_small_trellis",
]

RULES = ("map", "ml", "zf", "mmse", "dfe")
