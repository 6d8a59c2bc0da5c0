"""Estimation from second moments: Gaussian vectors, MMSE estimators and Wiener filters."""

from fastinfer.estimation._wiener import WienerFilter, wiener, wiener_from_data

__all__ = ["WienerFilter", "wiener", "wiener_from_data"]
