"""The equaliser."""

import numpy as np

from bench.registry import Match, Rival, case
from fastinfer.adaptive import Equalizer
from fastinfer.constellations import pam, psk, qam
from fastinfer.reference import equalizer as reference

TRAINING, FOR_THE_REFERENCE, FOR_THE_PEER, STEP = 2000, 6000, 50_000, 0.005
FAMILIES = {"qam": qam, "psk": psk, "pam": pam}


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
    return Rival(lambda: np.pad(ffe(z, known, settings)[0], (taps // 2, 0))[: len(z)], len(z))


def _match(name, taps, symbols, dtype, algorithm):
    size, family = name.split("-")
    c = FAMILIES[family](int(size))
    sent, z = link(c, symbols, dtype)
    options = {"delay": taps // 2, "algorithm": algorithm}
    training = sent[: 0 if algorithm == "cma" else TRAINING]

    def agree(ours, theirs):
        late = slice(len(theirs) - 1000, len(theirs))
        if algorithm == "cma":  # the twin leaves the phase alone
            np.testing.assert_allclose(abs(ours[late]), abs(theirs[late]), atol=1e-3)
        else:
            assert abs(ours[late] - theirs[late]).max() < c.min_distance / 4

    def twin():
        short = z[:FOR_THE_REFERENCE]
        return reference.equalize(c.points, short, taps, training=training, **options)[0]

    peer = {"OptiCommPy": lambda: _opticommpy(c, family, z, sent, taps)}
    return Match(
        symbols,
        lambda: Equalizer(c, taps, **options).process(z, training=training)[0],
        reference=Rival(twin, FOR_THE_REFERENCE),
        peers=peer if algorithm in ("lms", "nlms") else {},
        agree=agree,
    )


@case(
    "Equaliser, trained and then decision-directed",
    unit="symbol",
    sizes=[
        {"constellation": "16-qam", "taps": 11, "symbols": 50_000, "dtype": "complex128"},
        {"constellation": "16-qam", "taps": 11, "symbols": 1_000_000, "dtype": "complex128"},
        {"constellation": "16-qam", "taps": 11, "symbols": 200_000, "dtype": "complex64"},
        {"constellation": "64-qam", "taps": 41, "symbols": 200_000, "dtype": "complex128"},
        {"constellation": "8-psk", "taps": 11, "symbols": 200_000, "dtype": "complex128"},
        {"constellation": "4-pam", "taps": 11, "symbols": 200_000, "dtype": "float64"},
    ],
)
def decision_directed(constellation, taps, symbols, dtype):
    """The default NLMS, construction included, against the LMS of OptiCommPy's `ffe`. That peer
    is not in the `bench` extra, as its dependencies hold back mpmath: install it with
    `pip install --no-deps OptiCommPy`.
    """
    return _match(constellation, taps, symbols, dtype, "nlms")


@case(
    "Equaliser, the other algorithms",
    unit="symbol",
    sizes=[{"algorithm": name} for name in ("cma", "rls", "lms")],
)
def algorithms(algorithm):
    """16-QAM in complex128, with 11 taps."""
    return _match("16-qam", 11, 100_000, "complex128", algorithm)
