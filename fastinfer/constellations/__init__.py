"""Signal sets: any points with any priors, and the named families."""

from fastinfer.constellations._constellation import Constellation
from fastinfer.constellations._families import (
    apsk,
    biorthogonal,
    orthogonal,
    pam,
    psk,
    qam,
    simplex,
)

__all__ = ["Constellation", "apsk", "biorthogonal", "orthogonal", "pam", "psk", "qam", "simplex"]
