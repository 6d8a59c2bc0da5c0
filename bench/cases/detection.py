"""Detection.

komm and NumPy slice PAM, QAM and PSK, and NumPy takes QAM an axis at a time. Rivals that build a
table of samples by points get a batch that stays in the cache.
"""

from functools import partial

import komm
import numpy as np
from scipy import optimize, special

from bench.registry import Match, Rival, case
from fastinfer import constellations, detection
from fastinfer.reference import detection as reference

TABLE_ENTRIES, SLICED_SAMPLES = 1 << 16, 1 << 15
SLICED = "PAM", "QAM", "PSK"


def _noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def _link(signals, samples, esn0_db):
    size, family = signals.lower().split("-")
    c = getattr(constellations, family)(int(size))
    rng = np.random.default_rng(0)
    n0 = 10 ** (-esn0_db / 10)
    sent = c.points[rng.integers(len(c), size=samples)]
    noise = rng.normal(0, (n0 / 2) ** 0.5, (samples, c.coordinates.shape[1]))
    return c, sent + noise.view(sent.dtype).reshape(sent.shape), n0


def _batch(call, c, *arrays, size=None):
    few = [x[: size or TABLE_ENTRIES // len(c)] for x in arrays]
    return Rival(call, few, len(few[0]))


def _by_axis(call, c, *arrays):
    return _batch(call, c, *arrays, size=int(TABLE_ENTRIES / len(c) ** 0.5))


def _slicer(c):
    """NumPy decides all the samples, in blocks that stay in the cache."""
    nearest = reference.slicer(c.coordinates)

    def decide(z):
        rows = np.ascontiguousarray(z).view(float).reshape(len(z), -1)
        decided = np.empty(len(z), np.intp)
        for start in range(0, len(z), SLICED_SAMPLES):
            block = slice(start, start + SLICED_SAMPLES)
            decided[block] = nearest(rows[block])
        return decided

    return decide


def _twin(finish, c, n0, *arrays):
    def call(z, gain=1):
        return finish(reference.log_weights(c.points, c.priors, z, n0, gain))

    return _batch(call, c, *arrays)


def _komm(signals, c):
    """Return komm's fastest class for these signals, and our index of each of its points."""
    family = signals.split("-")[1]
    if family in ("PAM", "QAM"):
        theirs = getattr(komm, f"{family}Constellation")(len(c), c.min_distance)
    elif family == "PSK":
        theirs = komm.PSKConstellation(len(c))
    else:
        theirs = komm.Constellation(c.points.reshape(len(c), -1))
    # The nearest point, found without the code under test.
    return theirs, abs(theirs.matrix[:, None] - c.points.reshape(len(c), -1)).sum(2).argmin(1)


def _agree(ours, theirs):
    """Compare with a rival's first samples; it may send along a function that relabels them."""
    theirs = theirs[1](theirs[0]) if isinstance(theirs, tuple) else theirs
    known = np.isfinite(theirs)  # komm's LLRs overflow
    np.testing.assert_allclose(ours[: len(theirs)][known], theirs[known], rtol=1e-6, atol=1e-9)


@case(
    "Hard decisions",
    "sample",
    sizes=[
        (1000, "16-QAM"),
        *((10**6, name) for name in ("4-PAM", "16-QAM", "256-QAM", "8-PSK", "32-APSK")),
        (10**5, "16-orthogonal"),
    ],
    survey=(11, 100_003),
)
@case("detect, 4-PAM", "sample", survey=(11, 200_003), signals="4-PAM")
@case("detect, 16-APSK", "sample", survey=(11, 100_003), signals="16-APSK")
def hard(samples, signals="16-QAM"):
    c, z, n0 = _link(signals, samples, 15)
    theirs, labels = _komm(signals, c)

    def by_komm(z):
        return theirs.closest_indices(z.ravel()), labels.take

    rivals = {
        "NumPy": _slicer(c),
        "komm": by_komm if signals.split("-")[1] in SLICED else _batch(by_komm, c, z),
    }
    ours = partial(detection.detect, c, n0=n0, workers=1)
    return Match(ours, [z], rivals, _agree, limit=("copying the samples", Rival(z.copy)))


@case("detect, with gains", "sample", survey=(11, 50_021))
def faded(samples):
    c = constellations.qam(16)
    nearest = _slicer(c)
    return Match(
        lambda z, gain: detection.detect(c, z, 0.1, gain=gain, workers=1),
        [*_noise(2, 2 * samples).view(complex)],
        {"NumPy": lambda z, gain: nearest(z / gain)},
    )


@case("detect, with costs", "sample", survey=(11, 30_011))
def costly(samples):
    (c, z, n0), costs = _link("16-QAM", samples, 10), np.abs(_noise(16, 16))
    twin = _twin(lambda logs: reference.decide(logs, costs), c, n0, z)
    ours = partial(detection.detect, c, n0=n0, costs=costs, workers=1)
    return Match(ours, [z], {"NumPy": twin}, _agree)


@case("detect, 8 signals in 16 dimensions", "sample", survey=(11, 30_011))
def waves(samples):
    c = constellations.Constellation(_noise(8, 16, seed=1))
    halves = np.square(c.points).sum(axis=1) / 2
    rivals = {"NumPy": lambda z: (z @ c.points.T - halves).argmax(axis=1)}
    return Match(partial(detection.detect, c, n0=0.1, workers=1), [_noise(samples, 16)], rivals)


@case("sufficient_statistics", "sample", survey=(11, 30_011))
def statistics(samples):
    """Beside a product with the known basis."""
    c = constellations.Constellation(_noise(8, 16, seed=1))
    ours = partial(detection.sufficient_statistics, c)
    basis = ours(np.eye(16))
    return Match(ours, [_noise(samples, 16)], {"NumPy": lambda z: z @ basis})


@case(
    "Exact LLRs",
    "sample",
    sizes=[
        (10**4, "16-QAM", 10),
        (10**6, "16-QAM", 10),
        (10**6, "16-QAM", 35),
        (10**6, "256-QAM", 22),
        (10**6, "8-PSK", 10),
    ],
    survey=(11, 30_011),
)
def llrs(samples, signals="16-QAM", esn0_db=10):
    """At 35 dB the sums underflow: komm returns infinities, and fastinfer sums them again."""
    c, z, n0 = _link(signals, samples, esn0_db)
    theirs, labels = _komm(signals, c)
    labeling = komm.Labeling(labels[:, None] >> np.arange(c.bits_per_symbol)[::-1] & 1)

    def relabel(flat):
        return np.where(abs(flat) < 700, -flat, np.nan).reshape(-1, c.bits_per_symbol)

    rivals = {
        "NumPy": _by_axis(partial(reference.qam_llr, c.points, n0=n0), c, z)
        if signals.endswith("QAM")
        else _twin(reference.llr, c, n0, z),
        "komm": _batch(lambda z: (labeling.marginalize(theirs.posteriors(z, n0)), relabel), c, z),
    }
    ours = partial(detection.llr, c, n0=n0, workers=1)
    return Match(ours, [z], rivals, _agree, threaded=samples >= 10**6)


@case("llr, BPSK", "sample", survey=(11, 200_003))
def binary_llrs(samples):
    """Beside 4 z / n0."""
    ours = partial(detection.llr, constellations.pam(2), n0=0.1, workers=1)
    return Match(ours, [_noise(samples)], {"NumPy": lambda z: 40 * z[:, None]})


@case("Max-log LLRs, faded", "sample", sizes=[(10**5, "64-QAM")])
def faded_llrs(samples, signals):
    c, z, n0 = _link(signals, samples, 16)
    arrays = z, _noise(2 * samples, seed=1).view(complex)
    return Match(
        lambda z, gain: detection.llr(c, z, n0, method="maxlog", gain=gain, workers=1),
        arrays,
        {
            "NumPy": _by_axis(
                lambda z, gain: reference.qam_llr(c.points, z, n0, gain, False), c, *arrays
            )
        },
        _agree,
    )


@case("Posteriors", "sample", sizes=[(10**4, "16-QAM"), (10**5, "32-APSK")], survey=(11, 30_011))
def posteriors(samples, signals="16-QAM"):
    c, z, n0 = _link(signals, samples, 10)
    theirs, labels = _komm(signals, c)

    def relabel(flat):
        return flat.reshape(-1, len(c))[:, labels.argsort()]

    rivals = {
        "NumPy": _twin(reference.posteriors, c, n0, z),
        "komm": _batch(lambda z: (theirs.posteriors(z, n0), relabel), c, z),
    }
    return Match(partial(detection.posteriors, c, n0=n0, workers=1), [z], rivals, _agree)


@case("Posterior means", "sample", sizes=[(10**5, "64-QAM")], survey=(11, 30_011))
def posterior_mean(samples, signals="16-QAM"):
    c, z, n0 = _link(signals, samples, 16)
    levels = np.unique(c.points.real)

    def by_numpy(z):
        logs = reference.log_weights(levels, np.ones(len(levels)), np.ravel(z).view(float), n0)
        return (reference.posteriors(logs) @ levels).view(complex)

    rivals = {"NumPy": _by_axis(by_numpy, c, z)}
    return Match(partial(detection.posterior_mean, c, n0=n0, workers=1), [z], rivals, _agree)


TABLES = [(250_000, 4), (10_000, 100)]


@case("Bayes decisions", "sample", sizes=TABLES, survey=(11, 50_021), rule="map")
@case("Bayes decisions with costs", "sample", sizes=TABLES, survey=(11, 50_021), rule="costs")
def bayes(samples, hypotheses=10, *, rule):
    """From a table of log-likelihoods."""
    rng = np.random.default_rng(0)
    logs, priors = rng.standard_normal((samples, hypotheses)), rng.dirichlet(np.ones(hypotheses))
    costs = rng.random((hypotheses, hypotheses)) if rule == "costs" else None
    ours = partial(detection.bayes_decide, priors=priors, costs=costs, workers=1)

    def by_numpy(x):
        order = "F" if rule == "costs" and hypotheses < 32 else "C"  # short rows reduce slowly
        return reference.decide(np.add(x, np.log(priors), order=order), costs)

    twin = _batch(by_numpy, priors, logs)
    return Match(ours, [logs], {"NumPy": twin}, _agree)


@case("minimax", "dimension", survey=(2, 1001), grows=False)
def minimax(dimensions):
    c = constellations.Constellation(np.eye(2, dimensions) * 2**0.5)

    def plain():
        root = optimize.brentq(lambda t: special.ndtr(-t) - 3 * special.ndtr(t - 2), -9, 9)
        return special.ndtr(-root)

    return Match(lambda: detection.minimax(c, 2, costs=[[0, 1], [3, 0]]).risk, (), {"NumPy": plain})
