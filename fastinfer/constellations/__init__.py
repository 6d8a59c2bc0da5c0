"""Signal sets: any points with any priors, and the named families."""

from fastinfer import _stored
from fastinfer.constellations._families import (
    apsk,
    biorthogonal,
    orthogonal,
    pam,
    psk,
    qam,
    simplex,
)
from fastinfer.constellations.constellation import Constellation

__all__ = ["Constellation", "apsk", "biorthogonal", "orthogonal", "pam", "psk", "qam", "simplex"]

_stored.publish(__name__)
