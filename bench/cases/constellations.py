"""Constellations."""

import inspect

import komm
import numpy as np

from bench.registry import Match, case
from fastinfer import constellations

KOMM = {
    "pam": komm.PAMConstellation,
    "psk": komm.PSKConstellation,
    "qam": komm.QAMConstellation,
    "orthogonal": komm.OrthogonalConstellation,
    "biorthogonal": komm.BiorthogonalConstellation,
    "simplex": komm.SimplexConstellation,
}


@case("Constellation, with its energy and least distance", "point", survey=(7, 1001))
def any_points(M):
    def ours(points):
        c = constellations.Constellation(points)
        return c.energy, c.min_distance

    def theirs(points):
        c = komm.Constellation(points)
        return c.mean_energy(), c.minimum_distance()

    return Match(ours, [np.random.default_rng(0).standard_normal((M, 2))], {"komm": theirs})


@case("pam", "point", survey=(4, 4096), name="pam")
@case("psk", "point", survey=(8, 4096), name="psk")
@case("qam", "point", survey=(16, 16384), grows=False, name="qam")
@case("apsk", "point", survey=(16, 32), grows=False, name="apsk")
@case("orthogonal", "point", survey=(4, 256), grows=False, name="orthogonal")
@case("biorthogonal", "point", survey=(4, 256), grows=False, name="biorthogonal")
@case("simplex", "point", survey=(4, 256), grows=False, name="simplex")
def family(M, name):
    """Each side gives its points. komm leaves the scaling and the labels to its user."""
    make = getattr(constellations, name)
    caches = [x for x in inspect.unwrap(make).__globals__.values() if hasattr(x, "cache_clear")]

    def ours():
        for cache in caches:
            cache.cache_clear()  # so that this is the first call, not a later one that is free
        return make(M).points

    def theirs():
        c = KOMM[name](M)
        return c.matrix / np.sqrt(c.mean_energy())

    def same_lengths(ours, theirs):
        lengths = (np.sort(np.linalg.norm(x.reshape(M, -1), axis=1)) for x in (ours, theirs))
        np.testing.assert_allclose(*lengths)

    return Match(ours, rivals={"komm": theirs if name in KOMM else None}, agree=same_lengths)
