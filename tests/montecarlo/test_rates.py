"""Simulated rates against theory, the NumPy twins and outside results."""

import csv
import itertools

import numpy as np
import pytest
from scipy import integrate, stats

from fastinfer._kernels.montecarlo import slicers
from fastinfer.constellations import (
    Constellation,
    apsk,
    biorthogonal,
    orthogonal,
    pam,
    psk,
    qam,
    simplex,
)
from fastinfer.montecarlo import Rayleigh, Rician, simulate
from fastinfer.montecarlo._links.signal_tables import SignalTables, alias_table
from fastinfer.reference import montecarlo as reference
from fastinfer.theory import error_rates, q

RNG = np.random.default_rng(0)
SHAPED = Constellation(qam(16).points, priors=RNG.dirichlet(np.ones(16)))
IN_SPACE = Constellation(RNG.standard_normal((8, 5)), priors=RNG.dirichlet(np.ones(8)))
BY_SLICER = [
    (slicers.on_grid, qam(16)),
    (slicers.on_grid, qam(4096)),
    (slicers.on_grid, pam(8, gray=False)),
    (slicers.on_grid, Constellation(qam(8).coordinates * [1, 1.7] @ [[0.6, 0.8], [-0.8, 0.6]] + 5)),
    (slicers.on_grid, Constellation(RNG.permutation(qam(16).points))),
    (slicers.on_ring, psk(8)),
    (slicers.on_ring, psk(8, gray=False)),
    (slicers.on_ring, psk(256)),
    (slicers.on_ring, psk(5)),
    (slicers.in_plane, qam(32)),
    (slicers.in_plane, pam(3)),
    (slicers.in_plane, SHAPED),
    (slicers.on_grid, Constellation(RNG.standard_normal((2, 1000)))),
    (slicers.in_space, orthogonal(8)),
    (slicers.in_space, biorthogonal(16)),
    (slicers.in_space, simplex(8)),
    (slicers.in_float64, Constellation([0, 1e-9, 1, 2])),
]
SURE = {"confidence": 1 - 1e-5, "rng": 1}


def covers(interval, rate):
    return ((interval[:, 0] <= rate) & (rate <= interval[:, 1])).all()


@pytest.mark.parametrize(("slicer", "c"), BY_SLICER, ids=lambda x: getattr(x, "__name__", repr(x)))
def test_each_path_agrees_with_theory(slicer, c):
    assert SignalTables(c, "map").slicer_at(0.1).function is slicer
    levels = {"esn0_db": [-400, -5, 8, 15, 28, 400]}
    exact = error_rates(c, **levels)
    for options in {"symbols": 3_000_001}, {"method": "importance", "precision": 0.01}, {}:
        r = simulate(c, **levels, **options, **SURE)
        assert covers(r.ser_interval, exact.ser)
        assert r.ber is None if exact.ber is None else covers(r.ber_interval, exact.ber)


@pytest.mark.parametrize("c", [qam(64), psk(16), apsk(16), biorthogonal(8)], ids=repr)
def test_a_far_signal_that_is_never_sent_changes_no_rate(c):
    far = np.full(c.coordinates.shape[1], 1e4)
    wide = Constellation(np.vstack([c.coordinates, far]), priors=np.append(c.priors, 1e-20))
    assert SignalTables(wide, "map").slicer_at(0.1).function is slicers.in_float64
    r = simulate(wide, esn0_db=[0, 12], symbols=2_000_000, **SURE)
    assert covers(r.ser_interval, error_rates(c, esn0_db=[0, 12]).ser)


def test_ml_ignores_the_priors_in_deciding_but_not_in_sending():
    c = Constellation([-1, 1], priors=[0.1, 0.9])
    for method, (rule, rate) in itertools.product(
        ["direct", "importance"], [("map", 0.0700607), ("ml", 0.158655)]
    ):
        r = simulate(c, esn0_db=-3.0103, rule=rule, method=method, precision=0.005, **SURE)
        assert r.ser[0] == pytest.approx(rate, rel=0.005)
    edges = Constellation([-3, -1, 1, 3], priors=[0.4, 0.1, 0.1, 0.4])
    r = simulate(edges, esn0_db=10 * np.log10(7.4 / 2), rule="ml", symbols=10**7, **SURE)
    assert covers(r.ser_interval, 1.2 * q(1))


@pytest.mark.parametrize(
    ("c", "fading"),
    [(IN_SPACE, {}), (IN_SPACE, {"k": 0}), (SHAPED, {"k": 2}), (qam(16), {"k": 5, "block": 7})],
    ids=repr,
)
def test_direct_sampling_agrees_with_its_twin(c, fading):
    count, rng = 300_000, np.random.default_rng(1)
    errors, bits = reference.direct(c.coordinates, c.priors, c.energy / 4, count, rng, **fading)
    channel = Rician(**fading) if fading else None
    r = simulate(c, esn0_db=10 * np.log10(4), symbols=10**7, channel=channel, rng=1)
    assert r.ser[0] == pytest.approx(errors / count, rel=5 / errors**0.5)
    assert r.ber[0] * c.bits_per_symbol == pytest.approx(bits / count, rel=6 / errors**0.5)


@pytest.mark.parametrize("esn0_db", [0, 10, 25])
def test_importance_sampling_agrees_with_its_twin(esn0_db):
    c, n0 = IN_SPACE, IN_SPACE.energy / 10 ** (esn0_db / 10)
    errors, bits = reference.importance(
        c.coordinates, c.priors, n0, 10**5, np.random.default_rng(1)
    )
    r = simulate(c, esn0_db=esn0_db, method="importance", precision=0.002, rng=1)
    np.testing.assert_allclose([r.ser[0], 3 * r.ber[0]], [errors.mean(), bits.mean()], rtol=0.015)


def test_rayleigh_bpsk_down_to_deep_fades():
    snr = np.array([10, 1e4, 1e6])
    r = simulate(pam(2), ebn0_db=[10, 40, 60], channel=Rayleigh(), symbols=2 * 10**8, **SURE)
    assert covers(r.ber_interval, (1 - np.sqrt(snr / (1 + snr))) / 2)


@pytest.mark.parametrize("k", [0.5, 10])
@pytest.mark.parametrize("method", ["direct", "importance"])
def test_rician_bpsk_against_integration(k, method):
    gain = stats.rice(np.sqrt(2 * k), scale=np.sqrt(0.5 / (k + 1)))
    exact = integrate.quad(lambda h: q(h * np.sqrt(20)) * gain.pdf(h), 0, 5, points=[0.5, 1])[0]
    r = simulate(psk(2), ebn0_db=10, channel=Rician(k), method=method, **SURE)
    assert covers(r.ber_interval, exact)
    assert r.method[0] == method


def test_aff3ct_reference_curves(data):
    rows = list(csv.DictReader((data / "error_rates/aff3ct_uncoded.csv").read_text().splitlines()))
    assert len(rows) == 627
    scores = []
    for row in rows:
        width, errors = int(row["bits_per_symbol"]), int(row["bit_errors"])
        theirs = errors / (int(row["frames"]) * int(row["bits_per_frame"]))
        family = {"PAM": pam, "QAM": qam, "APSK": apsk}.get(row["modulation"], psk)
        name = "esn0_db" if family is apsk else "ebn0_db"
        c, level = family(2**width), {name: float(row[name])}
        if row["channel"] == "AWGN":
            scores.append(np.log(error_rates(c, **level).ber[0] / theirs) * np.sqrt(errors))
            ours, variance = simulate(c, **level, rng=1).ber[0], 0.006**2
        else:
            # As many errors as a quick run finds: 30 at the deepest points.
            expected = np.clip(theirs * 1e7, 30, 1e4)
            symbols = int(expected / (theirs * width))
            ours = simulate(c, **level, channel=Rayleigh(), symbols=symbols, rng=1).ber[0]
            variance = 2 / expected
        scores.append((ours / theirs - 1) / np.sqrt(2 / errors + variance))
    assert np.abs(scores).max() < 4
    assert abs(np.mean(scores)) < 0.2


def test_alias_tables_hold_the_priors():
    priors = np.r_[np.random.default_rng(1).dirichlet(np.full(60, 0.2)), 1e-13, 0, 0, 0]
    table = alias_table(priors / priors.sum())
    kept = (table >> 16) / 2**48
    held = (kept + np.bincount((table & 0xFFFF).astype(int), 1 - kept, 64)) / 64
    np.testing.assert_allclose(held, priors, rtol=1e-3, atol=1e-16)


@pytest.mark.parametrize(
    ("c", "level", "method"),
    [
        (Constellation(psk(8).points, priors=np.tile([1, 2], 4) / 12), -400, "importance"),
        (Constellation([-1, 1], priors=[1e-300, 1]), -400, "importance"),
        (Constellation([0, 1e-12, 1, 1j]), -40, "direct"),
    ],
    ids=["tied priors", "a tiny prior", "a close pair"],
)
def test_noise_far_beyond_the_spacing(c, level, method):
    r = simulate(c, ebn0_db=level, symbols=10**6, method=method, confidence=0.9999, rng=1)
    exact = error_rates(c, ebn0_db=level)
    assert r.ser_interval[0, 0] <= exact.ser[0] <= r.ser_interval[0, 1]
    assert r.ber_interval[0, 0] <= exact.ber[0] <= r.ber_interval[0, 1]


@pytest.mark.parametrize("call", [error_rates, simulate])
@pytest.mark.parametrize("points", [np.exp(1j * np.linspace(0, 2 * np.pi, 4)), [0, 1, 1j, 1e-200]])
def test_points_that_differ_only_by_rounding_are_refused(call, points):
    with pytest.raises(ValueError, match="0 and 3 are duplicates"):
        call(Constellation(points), ebn0_db=0)
