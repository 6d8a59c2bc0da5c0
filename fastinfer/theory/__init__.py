"""Exact error rates over AWGN and flat fading, bounds, and the Gaussian tail."""

from fastinfer import _stored
from fastinfer.theory._gaussian import detection_probability, q, q_inverse
from fastinfer.theory._rates import ErrorBounds, ErrorRates, error_bounds, error_rates

__all__ = [
    "ErrorBounds",
    "ErrorRates",
    "detection_probability",
    "error_bounds",
    "error_rates",
    "q",
    "q_inverse",
]

_stored.publish(__name__)
