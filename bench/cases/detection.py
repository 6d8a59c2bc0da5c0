import numpy as np

from bench.registry import Match, Rival, case
from fastinfer import constellations, detection
from fastinfer.reference import detection as reference

TABLE_ENTRIES = 1 << 18  # rivals that build an N x M table get a batch that stays in the cache


def _link(signals, samples, esn0_db):
    size, family = signals.lower().split("-")
    c = getattr(constellations, family)(int(size))
    rng = np.random.default_rng(0)
    n0 = 10 ** (-esn0_db / 10)
    sent = c.points[rng.integers(len(c), size=samples)]
    noise = rng.normal(0, (n0 / 2) ** 0.5, (samples, c.coordinates.shape[1]))
    z = sent + noise.view(sent.dtype).reshape(sent.shape)
    return c, z, n0, z[: TABLE_ENTRIES // c.points.size]


def _komm(signals, c):
    """Return komm's fastest class for these signals, and our index of each of its points."""
    import komm

    family = signals.split("-")[1]
    if family in ("PAM", "QAM"):
        theirs = getattr(komm, f"{family}Constellation")(len(c), c.min_distance)
    elif family == "PSK":
        theirs = komm.PSKConstellation(len(c))
    else:
        theirs = komm.Constellation(c.points.reshape(len(c), -1))
    return theirs, detection.detect(c, theirs.matrix, 1)


def _agree(ours, theirs):
    """Compare with a rival's first samples; it may send along a function that relabels them."""
    theirs = theirs[1](theirs[0]) if isinstance(theirs, tuple) else theirs
    known = np.isfinite(theirs)  # komm's LLRs overflow
    np.testing.assert_allclose(ours[: len(theirs)][known], theirs[known], rtol=1e-5, atol=1e-9)


def _twin(finish, c, z, n0, gain=1):
    return Rival(lambda: finish(reference.log_weights(c.points, c.priors, z, n0, gain)), len(z))


@case(
    "Hard decisions",
    unit="sample",
    sizes=[
        {"signals": "16-QAM", "samples": 1000},
        {"signals": "4-PAM", "samples": 1000},
        *(
            {"signals": name, "samples": 10**6}
            for name in ("4-PAM", "64-PAM", "16-QAM", "256-QAM", "8-PSK", "32-APSK")
        ),
        {"signals": "16-orthogonal", "samples": 10**5},
    ],
)
def hard(signals, samples):
    """komm uses its own slicers for PAM, QAM and PSK."""
    c, z, n0, few = _link(signals, samples, 15)

    def komm():
        theirs, labels = _komm(signals, c)
        given = z if signals.split("-")[1] in ("PAM", "QAM", "PSK") else few
        return Rival(lambda: (theirs.closest_indices(given.ravel()), labels.take), len(given))

    return Match(
        samples,
        lambda: detection.detect(c, z, n0, workers=1),
        _twin(reference.decide, c, few, n0),
        {"komm": komm},
        _agree,
        limit=("copying the samples", Rival(z.copy)),
    )


@case(
    "Exact LLRs",
    unit="sample",
    sizes=[
        {"signals": name, "samples": samples, "esn0_db": snr}
        for name, samples, snr in [
            ("16-QAM", 10**4, 10),
            ("16-QAM", 10**6, 10),
            ("16-QAM", 10**6, 35),
            ("64-QAM", 10**6, 16),
            ("256-QAM", 10**6, 22),
            ("8-PSK", 10**6, 10),
        ]
    ],
)
def llrs(signals, samples, esn0_db):
    """At 35 dB the sums underflow: komm returns infinities, and fastinfer sums them again."""
    c, z, n0, few = _link(signals, samples, esn0_db)

    def komm():
        import komm

        theirs, labels = _komm(signals, c)
        labeling = komm.Labeling(labels[:, None] >> np.arange(c.bits_per_symbol)[::-1] & 1)

        def call():
            ratios = labeling.marginalize(theirs.posteriors(few, n0))
            return ratios, lambda x: np.where(abs(x) < 700, -x, np.nan).reshape(len(few), -1)

        return Rival(call, len(few))

    return Match(
        samples,
        lambda: detection.llr(c, z, n0, workers=1),
        _twin(reference.llr, c, few, n0),
        {"komm": komm},
        _agree,
        threaded=(lambda n: detection.llr(c, z, n0, workers=n)) if samples >= 10**6 else None,
    )


@case("Max-log LLRs under fading", unit="sample", sizes=[{"signals": "64-QAM", "samples": 10**5}])
def faded_llrs(signals, samples):
    c, z, n0, few = _link(signals, samples, 16)
    gain = np.random.default_rng(1).standard_normal(2 * samples).view(complex)
    return Match(
        samples,
        lambda: detection.llr(c, z, n0, method="maxlog", gain=gain, workers=1),
        _twin(lambda logs: reference.llr(logs, exact=False), c, few, n0, gain[: len(few)]),
        agree=_agree,
    )


@case(
    "Posteriors",
    unit="sample",
    sizes=[{"signals": "16-QAM", "samples": 10**4}, {"signals": "32-APSK", "samples": 10**5}],
)
def posteriors(signals, samples):
    c, z, n0, few = _link(signals, samples, 10)

    def komm():
        theirs, labels = _komm(signals, c)

        def relabel(flat):
            return flat.reshape(len(few), -1)[:, labels.argsort()]

        return Rival(lambda: (theirs.posteriors(few, n0), relabel), len(few))

    twin = _twin(reference.posteriors, c, few, n0)
    return Match(
        samples, lambda: detection.posteriors(c, z, n0, workers=1), twin, {"komm": komm}, _agree
    )


@case("MMSE symbol estimates", unit="sample", sizes=[{"signals": "64-QAM", "samples": 10**5}])
def posterior_mean(signals, samples):
    c, z, n0, few = _link(signals, samples, 16)
    twin = _twin(lambda logs: reference.posteriors(logs) @ c.points, c, few, n0)
    return Match(samples, lambda: detection.posterior_mean(c, z, n0, workers=1), twin, agree=_agree)


@case(
    "Bayes decisions",
    unit="sample",
    sizes=[{"hypotheses": m, "costs": costs} for m in (4, 100) for costs in (False, True)],
)
def bayes(hypotheses, costs):
    """From a table of a million log-likelihoods."""
    rng = np.random.default_rng(0)
    logs = rng.standard_normal((10**6 // hypotheses, hypotheses))
    priors = rng.dirichlet(np.ones(hypotheses))
    table = rng.random((hypotheses, hypotheses)) if costs else None
    return Match(
        len(logs),
        lambda: detection.bayes_decide(logs, priors=priors, costs=table, workers=1),
        Rival(lambda: reference.decide(logs + np.log(priors), table)),
    )
