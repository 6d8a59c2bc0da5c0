"""Equaliser.

Construction and training are included. OptiCommPy's `ffe` runs LMS, with no feedback or carrier
loop.
"""

import numpy as np

from bench.registry import Match, Rival, case, if_installed
from fastinfer import constellations
from fastinfer.adaptive import Equalizer
from fastinfer.reference import equalizer as reference

TRAINING, FOR_THE_REFERENCE, FOR_THE_PEER, STEP = 2000, 3000, 50_000, 0.005


def link(c, symbols, dtype):
    rng = np.random.default_rng(0)
    sent = rng.integers(len(c), size=symbols)
    noise = rng.normal(size=(symbols, 2)) @ [1, 1j] * c.min_distance / 25
    z = np.convolve(c.points[sent], [1, 0.35, -0.15])[:symbols] + noise
    return sent, (z if np.dtype(dtype).kind == "c" else z.real).astype(dtype)


def _opticommpy(c, family, z, sent, taps):
    from optic.dsp.equalization import ffe
    from optic.utils import parameters

    settings = parameters()
    settings.nTaps, settings.mu, settings.nTrain = taps, STEP, TRAINING
    settings.M, settings.constType, settings.trainingMode = len(c), family, "fulltime"
    z, known = z[:FOR_THE_PEER], c.points[sent[:TRAINING]]
    # Its window is centred, so its output n is ours at n + delay.
    return Rival(
        lambda z: np.pad(ffe(z, known, settings)[0], (taps // 2, 0))[: len(z)], [z], len(z)
    )


@case(
    "NLMS equaliser",
    "symbol",
    sizes=[
        (50_000, "16-qam", 11, "complex128"),
        (200_000, "16-qam", 11, "complex64"),
        (200_000, "64-qam", 41, "complex128"),
        (200_000, "8-psk", 11, "complex128"),
        (200_000, "4-pam", 11, "float64"),
    ],
    algorithm="nlms",
)
@case("With feedback and a carrier loop", "symbol", sizes=[100_000], feedback=3, carrier=0.005)
@case("LMS equaliser", "symbol", sizes=[100_000], algorithm="lms")
@case("RLS equaliser", "symbol", sizes=[100_000], algorithm="rls")
@case("CMA equaliser", "symbol", sizes=[100_000], algorithm="cma")
def converged(symbols, constellation="16-qam", taps=11, dtype="complex128", **options):
    """Trained and then decision-directed, except for the blind CMA."""
    size, family = constellation.split("-")
    c = getattr(constellations, family)(int(size))
    sent, z = link(c, symbols, dtype)
    algorithm, options["delay"] = options.get("algorithm", "nlms"), taps // 2
    training = sent[: 0 if algorithm == "cma" else TRAINING]

    def agree(ours, theirs):
        late = slice(len(theirs) - 1000, len(theirs))
        assert abs(ours[late] - theirs[late]).max() < c.min_distance / 4

    def ours(z):
        return Equalizer(c, taps, **options).process(z, training=training)[0]

    def twin(z):
        return reference.equalize(c.points, z, taps, training=training, **options)[0]

    rivals = {"NumPy": Rival(twin, [z[:FOR_THE_REFERENCE]], FOR_THE_REFERENCE)}
    if algorithm in ("lms", "nlms"):
        rivals["OptiCommPy"] = if_installed(_opticommpy, c, family, z, sent, taps)
    return Match(ours, [z], rivals, agree)


@case("A new Equalizer", "symbol", survey=(47, 100_003), kind="new")
@case("Equalizer, next block", "symbol", survey=(7, 100_003), kind="running")
def one_block(symbols, kind):
    c = constellations.qam(16)
    sent, z = link(c, symbols, complex)
    running, training = Equalizer(c, 11), sent[: 500 if kind == "new" else 0]

    def ours(z):
        if kind == "new":
            return Equalizer(c, 11).process(z, training=training)[0]
        return running.process(z)[0]

    def twin(z):
        return reference.equalize(c.points, z, 11, delay=5, training=training)[0]

    return Match(ours, [z], {"NumPy": twin if symbols <= FOR_THE_REFERENCE else None})
