import numpy as np

from bench.survey import Call, surveyed
from fastinfer import constellations
from fastinfer.constellations import _families


def _facts(c):
    return c.energy, c.min_distance


def _komm(make):
    def peer():
        import komm

        def facts(*arrays):
            c = make(komm, *arrays)
            return c.mean_energy(), c.minimum_distance()

        return facts

    return {"komm": peer}


@surveyed("Constellation, with its energy and least distance", tiny=7, large=1001, unit="point")
def any_points(size):
    return Call(
        lambda points: _facts(constellations.Constellation(points)),
        [np.random.default_rng(0).standard_normal((size, 2))],
        peers=_komm(lambda komm, points: komm.Constellation(points)),
    )


def _family(name, size, theirs):
    """Each side gives its points. komm leaves the scaling and the labels to its user."""

    def peer():
        import komm

        def points():
            c = getattr(komm, theirs)(size)
            return c.matrix / np.sqrt(c.mean_energy())

        return points

    def same_lengths(ours, theirs):
        lengths = (np.sort(np.linalg.norm(x.reshape(size, -1), axis=1)) for x in (ours, theirs))
        np.testing.assert_allclose(*lengths)

    def ours():
        for recent in _families._pam, _families._psk, _families._qam:
            recent.cache_clear()  # so that this is the first call, not a later one that is free
        return getattr(constellations, name)(size).points

    return Call(ours, peers={"komm": peer}, agree=same_lengths)


@surveyed("pam", tiny=4, large=4096, unit="point")
def pam(size):
    return _family("pam", size, "PAMConstellation")


@surveyed("psk", tiny=8, large=4096, unit="point")
def psk(size):
    return _family("psk", size, "PSKConstellation")


@surveyed("qam", tiny=16, large=16384, unit="point", grows=False)
def qam(size):
    return _family("qam", size, "QAMConstellation")


@surveyed("orthogonal", tiny=4, large=256, unit="point", grows=False)
def orthogonal(size):
    return _family("orthogonal", size, "OrthogonalConstellation")


@surveyed("biorthogonal", tiny=4, large=256, unit="point", grows=False)
def biorthogonal(size):
    return _family("biorthogonal", size, "BiorthogonalConstellation")


@surveyed("simplex", tiny=4, large=256, unit="point", grows=False)
def simplex(size):
    return _family("simplex", size, "SimplexConstellation")


@surveyed("apsk", tiny=16, large=32, unit="point", grows=False)
def apsk(size):
    return Call(lambda: constellations.apsk(size))
