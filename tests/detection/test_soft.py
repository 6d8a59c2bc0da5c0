import itertools
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastinfer.constellations import Constellation, apsk, orthogonal, pam, psk, qam
from fastinfer.detection import detect, llr, minimax, posterior_mean, posteriors
from fastinfer.reference import detection as reference

Q16 = Constellation((qam(16).points * 10**0.5).round())
CALLS = [detect, llr, posteriors, posterior_mean]


def test_soft_decisions_match_the_reference(c, links):
    for z, n0, gain in links:
        logs = reference.log_weights(c.points, c.priors, z, n0, 1 if gain is None else gain)
        expected = reference.posteriors(logs)
        assert_allclose(posteriors(c, z, n0, gain=gain), expected, rtol=1e-8, atol=1e-300)
        mean = posterior_mean(c, z, n0, gain=gain)
        assert_allclose(mean, expected @ c.points, atol=1e-9, strict=True)
        for method in ("exact", "maxlog") if c.bits_per_symbol else ():
            found = llr(c, z, n0, gain=gain, method=method)
            assert_allclose(found, reference.llr(logs, method == "exact"), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("c", [pam(4), pam(64), qam(16), qam(64), qam(1024)], ids=repr)
def test_no_seam_between_low_and_high_snr(c):
    rng = np.random.default_rng(0)
    for n0 in np.geomspace(1e3, 1e-5, 60):
        z = c.points[rng.integers(len(c), size=40)] + min(n0, 1) ** 0.5 * rng.standard_normal(40)
        logs = reference.log_weights(c.points, c.priors, z, n0)
        assert_allclose(llr(c, z, n0), reference.llr(logs), rtol=1e-10, atol=1e-10)
        if np.iscomplexobj(c.points):
            assert_allclose(llr(c, z, n0), reference.qam_llr(c.points, z, n0), 1e-10, 1e-10)
        assert_allclose(posterior_mean(c, z, n0), reference.posteriors(logs) @ c.points, atol=1e-10)


@pytest.mark.parametrize(
    ("z", "n0", "method", "expected"),
    [
        (2.9 + 3.1j, 1e-3, "exact", [-15200, -16800, 3600, 4400]),
        (100, 1, "exact", [-792, 0, 392, -8]),
        (1e200, 1, "exact", [-8e200, 0, 4e200, -8]),
        (0.5 - 2.5j, 2, "exact", [-1.041872, 6.313138, -3.264674, 0.993285]),
        (0.5 - 2.5j, 2, "maxlog", [-1, 6, -3, 1]),
    ],
)
def test_worked_llrs(z, n0, method, expected):
    assert_allclose(llr(Q16, z, n0, method=method), [expected], rtol=1e-12, atol=1e-6)


def test_llrs_of_a_rectangle_with_any_labels():
    corners, priors = (
        (np.array([0, 1, 3j, 1 + 3j]) + 2) * np.exp(1j),
        np.kron([0.2, 0.8], [0.7, 0.3]),
    )
    z = np.random.default_rng(0).standard_normal(90).view(complex)
    for order in map(list, itertools.permutations(range(4))):
        c = Constellation(corners[order], priors=priors[order])
        assert_allclose(
            llr(c, z, 2), reference.llr(reference.log_weights(c.points, c.priors, z, 2))
        )
    z[44] = np.inf
    for c in psk(2), qam(4):
        with pytest.raises(ValueError, match="infinity at index 44"):
            llr(c, z, 2)


def test_published_llrs(data):
    for case in json.loads((data / "error_rates/itpp_llr.json").read_text()):
        c = Constellation(case["points_by_label_reconstructed"])
        for method in "exact", "maxlog":
            found = llr(c, case["received"], case["N0"], method=method)
            assert_allclose(-found.ravel(), case[f"llr_{method}"], atol=3e-4)


@pytest.mark.parametrize("c", [qam(64), psk(8), orthogonal(4)], ids=repr)
@pytest.mark.parametrize("single", [False, True])
def test_finite_at_any_snr(c, single):
    z = (
        c.points.astype(c.points.dtype.char.replace("d", "f").replace("D", "F"))
        if single
        else c.points
    )
    bits = np.arange(len(c))[:, None] >> np.arange(c.bits_per_symbol)[::-1] & 1
    for n0 in 5e-324, 1e-300, 1e-30:
        for noise in n0, np.full(len(c), n0):
            ratios = llr(c, z, noise)
            assert np.isfinite(ratios).all()
            assert_array_equal(ratios > 0, bits)
            assert_array_equal(posteriors(c, z, noise), np.eye(len(c)))
    assert_allclose(posteriors(c, z, 1e300), 1 / len(c))


@pytest.mark.parametrize("gain", [0, 5e-324, 1e-200j])
def test_a_dead_channel_leaves_the_priors(gain):
    c = Constellation(pam(4).points, priors=[0.1, 0.2, 0.4, 0.3])
    assert_allclose(posteriors(c, [0.3, -8j], 1, gain=gain), [c.priors] * 2)
    assert_allclose(llr(c, [0.3], 1, gain=gain), [np.log([0.7 / 0.3, 1])], atol=1e-15)
    assert detect(c, [0.3, -8], 1, gain=[gain, gain]).tolist() == [2, 2]


@pytest.mark.parametrize("call", [detect, llr, posteriors])
@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_scale_changes_nothing(call, scale):
    z = np.random.default_rng(0).standard_normal((99, 2)) @ [1, 1j]
    for c in qam(16), psk(16), apsk(16):
        expected = call(c, z, 0.3)
        assert_allclose(call(Constellation(c.points * scale), z * scale, 0.3 * scale**2), expected)
        assert_allclose(call(c, z * scale, 0.3 * scale**2, gain=scale), expected)


@pytest.mark.parametrize("call", CALLS)
def test_single_precision_is_kept(call):
    z = np.random.default_rng(0).standard_normal((99, 4), np.float32)
    for c, samples in (Q16, z.view(np.complex64)[:, 0]), (pam(4), z[:, 0]), (orthogonal(4), z):
        for gain in None, 2:
            found, expected = (call(c, x, 0.5, gain=gain) for x in (samples, samples * np.ones(1)))
            assert found.real.dtype == (np.int64 if call is detect else np.float32)
            assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("call", CALLS)
def test_arrays_of_every_kind(call):
    z = np.arange(-6, 7)
    expected = call(Q16, z + 0j, 2.0)
    frozen = z + 0j
    frozen.flags.writeable = False
    for samples in (
        z,
        z.tolist(),
        pd.Series(z),
        z.astype(">f8"),
        z.repeat(2)[::2],
        z[:, None],
        frozen,
    ):
        for n0 in 2, np.float32(2), [2] * len(z):
            assert_array_equal(call(Q16, samples, n0), expected)
    assert call(Q16, [], 1).shape == (0, *expected.shape[1:])
    rows = np.random.default_rng(0).random((9, 4))
    assert_array_equal(*(call(orthogonal(4), x, 1) for x in (rows, np.asfortranarray(rows))))


@pytest.mark.parametrize("call", CALLS)
def test_long_input_in_blocks_on_threads(call):
    rng = np.random.default_rng(0)
    c, count = apsk(32), 1_500_003 if call is detect else 250_001  # work for two threads
    z, n0 = rng.standard_normal(2 * count).round(2).view(complex), rng.random(count) + 0.1
    whole = call(c, z, n0, gain=n0, workers=3)
    assert_array_equal(whole, call(c, z, n0, gain=n0, workers=1))
    assert_allclose(whole[::997], call(c, z[::997], n0[::997], gain=n0[::997]), atol=1e-12)


def test_long_input_on_a_grid_with_samples_on_its_boundaries():
    z = np.random.default_rng(0).integers(-4, 5, 6_000_002).astype(np.float32).view(np.complex64)
    gaps = z[::997, None] - Q16.points
    assert_array_equal(detect(Q16, z, 1)[::997], (gaps.real**2 + gaps.imag**2).argmin(axis=1))


@pytest.mark.parametrize("c", [qam(128), orthogonal(128)], ids=repr)
def test_no_table_of_all_posteriors_is_built(c):
    z = np.resize(c.points, (40_000, *c.points.shape[1:]))
    calls = [detect, llr, lambda *args, **options: detect(*args, costs=1 - np.eye(128), **options)]
    for call in calls + [posterior_mean] * (z.ndim == 1):
        call(c, z[:9], 0.1)
        tracemalloc.start()
        call(c, z, 0.1, workers=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < len(z) * len(c) * 8 / 6


@pytest.mark.parametrize("call", CALLS)
def test_bad_input(call):
    good = np.ones(40_000)
    bad = np.where(np.arange(40_000) >= 39_000, np.nan, 1)
    for c, z, n0, gain, message in [
        (Q16, bad, 1, None, "z has NaN at index 39000"),
        (pam(2), [1, complex(1, np.inf)], 1, None, "z has infinity at index 1"),
        (psk(8), bad * 1j, 1, None, "z has NaN at index 39000"),
        (Q16, [1] * 50 + [np.inf], 1, None, "z has infinity at index 50"),
        (pam(2), [1] * 50 + [complex(1, np.nan)], 1, None, "z has NaN at index 50"),
        (orthogonal(2), [[1, 2]] * 50 + [[1, np.inf]], 1, None, r"infinity at index \(50, 1\)"),
        (orthogonal(4), [[1, 2, 3, np.inf]], 1, None, r"infinity at index \(0, 3\)"),
        (Constellation([[0, 0, 0], [1, 0, 0]]), [[1, 2, np.nan]], 1, None, r"index \(0, 2\)"),
        (pam(2), [1, np.inf], 1, 0, "z has infinity at index 1"),
        (orthogonal(4), [[1, 2, 3, complex(1, np.nan)]], 1, None, r"NaN at index \(0, 3\)"),
        (Q16, good, bad, None, "n0 has NaN at index 39000"),
        (Q16, good, 1, bad, "gain has NaN at index 39000"),
        (Q16, good, 0, None, "n0 must be .* above 0"),
        (Q16, [1, 2], [1, -1], None, "n0 must be above 0: index 1"),
        (Q16, good, [1, 2], None, "n0 must be a scalar or"),
        (Q16, good, 1, [1, 2], "gain must be a scalar or"),
        (Q16, np.ones((5, 2)), 1, None, r"shape \(N,\)"),
        (orthogonal(4), np.ones(8), 1, None, r"shape \(N, 4\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(c, z, n0, gain=gain)
    for arguments in ([-1, 1], good, 1), (Q16, good, 1j), (Q16, ["a"], 1):
        with pytest.raises(TypeError, match="must"):
            call(*arguments)


def test_bad_options():
    for fail, message in [
        (lambda: detect(Q16, 1, 1, rule="best"), "rule"),
        (lambda: detect(Q16, 1, 1, costs=np.eye(4)), "16 rows"),
        (lambda: llr(Q16, 1, 1, method="approximate"), "method"),
        (lambda: llr(pam(3), 1, 1), "power of two"),
        (lambda: posteriors(qam(65536), np.zeros(10**5), 1), "at most"),
        (lambda: minimax(Q16, 1), "two signals"),
        (lambda: minimax(pam(2), 1, costs=np.eye(2)), "dearer"),
    ]:
        with pytest.raises(ValueError, match=message):
            fail()


@pytest.mark.parametrize("shape", [(300, 3), (5, 300)])
def test_many_signals_or_many_coordinates(shape):
    rng = np.random.default_rng(2)
    c, z = Constellation(rng.standard_normal(shape)), rng.standard_normal((70, shape[1]))
    logs = reference.log_weights(c.points, c.priors, z, 9.0)
    assert_allclose(posteriors(c, np.asfortranarray(z), 9.0), reference.posteriors(logs), rtol=1e-9)
    z[-1, 0] = np.nan
    with pytest.raises(ValueError, match="z has NaN"):
        detect(c, z, 9.0)
