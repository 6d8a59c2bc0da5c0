"""Monte Carlo for error rates and for your own experiments, with intervals that cover."""

from fastinfer import _stored
from fastinfer._fading import MIMO, Nakagami, Rayleigh, Rician
from fastinfer.montecarlo._estimates import Estimates
from fastinfer.montecarlo._links.multipath import Multipath
from fastinfer.montecarlo._load import load
from fastinfer.montecarlo._noise import noise
from fastinfer.montecarlo._simulate import simulate
from fastinfer.montecarlo._simulation import Simulation
from fastinfer.montecarlo._sweep.call import sweep
from fastinfer.montecarlo._sweep.quantities import Errors
from fastinfer.montecarlo._sweep.result import Sweep

__all__ = [
    "MIMO",
    "Errors",
    "Estimates",
    "Multipath",
    "Nakagami",
    "Rayleigh",
    "Rician",
    "Simulation",
    "Sweep",
    "load",
    "noise",
    "simulate",
    "sweep",
]

_stored.publish(__name__)
