"""Error rates by simulation, with intervals that cover."""

from fastinfer import _stored
from fastinfer._fading import MIMO, Nakagami, Rayleigh, Rician
from fastinfer.montecarlo._simulate import simulate
from fastinfer.montecarlo._simulation import Simulation, load

__all__ = ["MIMO", "Nakagami", "Rayleigh", "Rician", "Simulation", "load", "simulate"]

_stored.publish(__name__)
