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


def _survey_family(name, theirs, tiny, large, grows=False):
    def build(size):
        return _family(name, size, theirs)

    build.__name__ = name
    surveyed(name, tiny=tiny, large=large, unit="point", grows=grows)(build)


_survey_family("pam", "PAMConstellation", 4, 4096, grows=True)
_survey_family("psk", "PSKConstellation", 8, 4096, grows=True)
_survey_family("qam", "QAMConstellation", 16, 16384)
_survey_family("orthogonal", "OrthogonalConstellation", 4, 256)
_survey_family("biorthogonal", "BiorthogonalConstellation", 4, 256)
_survey_family("simplex", "SimplexConstellation", 4, 256)


@surveyed("apsk", tiny=16, large=32, unit="point", grows=False)
def apsk(size):
    return Call(lambda: constellations.apsk(size))
