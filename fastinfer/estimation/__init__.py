"""Estimation from second moments: Gaussian vectors, MMSE estimators and Wiener filters."""

from fastinfer import _stored
from fastinfer.estimation._descent import steepest_descent
from fastinfer.estimation._expansion import KLExpansion, kl_expansion
from fastinfer.estimation._gaussian import Gaussian
from fastinfer.estimation._mmse import MMSEEstimator, affine_mmse, linear_mmse
from fastinfer.estimation._moments import Moments
from fastinfer.estimation._posterior import gaussian_map
from fastinfer.estimation._wiener import WienerFilter, wiener, wiener_from_data

__all__ = [
    "Gaussian",
    "KLExpansion",
    "MMSEEstimator",
    "Moments",
    "WienerFilter",
    "affine_mmse",
    "gaussian_map",
    "kl_expansion",
    "linear_mmse",
    "steepest_descent",
    "wiener",
    "wiener_from_data",
]

_stored.publish(__name__)
