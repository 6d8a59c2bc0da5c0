import functools

import numpy as np
from scipy import optimize, special

from bench.survey import Call, surveyed
from fastinfer import detection
from fastinfer.constellations import Constellation, apsk, pam, qam
from fastinfer.reference import detection as reference

N0 = 0.1
QAM = qam(16)
WAVES = Constellation(np.random.default_rng(1).standard_normal((8, 16)))

survey = functools.partial(surveyed, tiny=11, unit="sample")


def _noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _ours(function, c, **options):
    return lambda z: function(c, z, N0, workers=1, **options)


def _logs(c, z, gain=1):
    return reference.log_weights(c.points, c.priors, z, N0, gain)


def _hard(c, z, family):
    def komm():
        import komm

        theirs = getattr(komm, f"{family}Constellation")(len(c), c.min_distance)
        return lambda z: (theirs.closest_indices(z), theirs.matrix)

    def agree(ours, theirs):
        points = theirs[1][theirs[0], 0] if isinstance(theirs, tuple) else c.points[theirs]
        np.testing.assert_allclose(c.points[ours], points)

    return Call(
        _ours(detection.detect, c),
        [z],
        lambda z: np.abs(z[:, None] - c.points).argmin(axis=1),
        {"komm": komm} if family else {},
        agree,
    )


@survey("detect, 4-PAM", large=200_003)
def levels(size):
    return _hard(pam(4), _noise(size), "PAM")


@survey("detect, 16-QAM", large=100_003)
def grid(size):
    return _hard(QAM, _noise(2 * size).view(complex), "QAM")


@survey("detect, 16-APSK", large=100_003)
def any_points(size):
    return _hard(apsk(16), _noise(2 * size).view(complex), None)


@survey("detect, 8 signals in 16 dimensions", large=30_011)
def waves(size):
    halves = np.square(WAVES.points).sum(axis=1) / 2
    return Call(
        _ours(detection.detect, WAVES),
        [_noise(size, 16)],
        lambda z: (z @ WAVES.points.T - halves).argmax(axis=1),
    )


@survey("detect, with gains", large=50_021)
def faded(size):
    return Call(
        lambda z, gain: detection.detect(QAM, z, N0, gain=gain, workers=1),
        _noise(2, 2 * size).view(complex),
        lambda z, gain: np.abs((z / gain)[:, None] - QAM.points).argmin(axis=1),
    )


@survey("detect, with costs", large=30_011)
def costly(size):
    costs = np.abs(_noise(16, 16))
    return Call(
        _ours(detection.detect, QAM, costs=costs),
        [_noise(2 * size).view(complex)],
        lambda z: reference.decide(_logs(QAM, z), costs),
    )


def _soft(function, size, finish):
    z = _noise(2 * size).view(complex)
    return Call(_ours(function, QAM), [z], lambda z: finish(_logs(QAM, z)))


@survey("posteriors", large=30_011)
def posteriors(size):
    return _soft(detection.posteriors, size, reference.posteriors)


@survey("posterior_mean", large=30_011)
def posterior_mean(size):
    return _soft(detection.posterior_mean, size, lambda x: reference.posteriors(x) @ QAM.points)


@survey("llr, 16-QAM", large=30_011)
def llr(size):
    return _soft(detection.llr, size, reference.llr)


@survey("llr, BPSK, beside 4 z / n0", large=200_003)
def binary_llr(size):
    return Call(_ours(detection.llr, pam(2)), [_noise(size)], lambda z: 4 / N0 * z[:, None])


@survey("sufficient_statistics, beside a product with the known basis", large=30_011)
def statistics(size):
    ours = functools.partial(detection.sufficient_statistics, WAVES)
    basis = ours(np.eye(16))
    return Call(ours, [_noise(size, 16)], lambda z: z @ basis)


def _bayes(size, costs):
    priors = np.arange(1, 11) / 55
    return Call(
        functools.partial(detection.bayes_decide, priors=priors, costs=costs, workers=1),
        [_noise(size, 10)],
        lambda logs: reference.decide(logs + np.log(priors), costs),
    )


@survey("bayes_decide", large=50_021)
def bayes(size):
    return _bayes(size, None)


@survey("bayes_decide, with costs", large=50_021)
def costly_bayes(size):
    return _bayes(size, np.abs(_noise(10, 10)))


@surveyed("minimax", tiny=2, large=1001, unit="dimension", grows=False)
def minimax(size):
    c = Constellation(np.eye(2, size) * 2**0.5)

    def plain():
        root = optimize.brentq(lambda t: special.ndtr(-t) - 3 * special.ndtr(t - 2), -9, 9)
        return special.ndtr(-root)

    return Call(lambda: detection.minimax(c, 2, costs=[[0, 1], [3, 0]]).risk, (), plain)
