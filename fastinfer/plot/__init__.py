"""One function per picture. Each takes ``ax=None``, returns the axes and never calls `show`."""

from fastinfer.plot._detection import constellation, decision_regions
from fastinfer.plot._roc import roc

__all__ = ["constellation", "decision_regions", "roc"]
