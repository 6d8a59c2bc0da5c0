import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.detection import bayes_decide, detect, minimax, posteriors, sufficient_statistics
from fastinfer.reference import detection as reference


def test_decisions_match_the_reference(c, links):
    costs = np.random.default_rng(0).random((len(c), len(c) + 1))
    for z, n0, gain in links:
        for rule, priors in ("map", c.priors), ("ml", np.full(len(c), 1 / len(c))):
            logs = reference.log_weights(c.points, priors, z, n0, 1 if gain is None else gain)
            for table in None, costs:
                expected = reference.decide(logs, table)
                assert_array_equal(detect(c, z, n0, rule=rule, costs=table, gain=gain), expected)
                found = bayes_decide(logs - np.log(priors), priors=priors, costs=table)
                assert_array_equal(found, expected)


def test_samples_a_hair_from_each_boundary(c):
    first, second = np.random.default_rng(0).integers(len(c), size=(2, 3000))
    step = c.points[second] - c.points[first]
    for share in 0.5 - 1e-9, 0.5 + 1e-9:
        z = c.points[first] + share * step
        distances = (abs(z[:, None] - c.points) ** 2).reshape(len(z), len(c), -1).sum(axis=2)
        chosen = distances[np.arange(len(z)), detect(c, z, 1, rule="ml")]
        assert_allclose(chosen, distances.min(axis=1), rtol=1e-11, atol=1e-30)


@pytest.mark.parametrize("size", [5, 16, 17])
def test_levels_with_any_labels(size):
    rng = np.random.default_rng(size)
    c, z = Constellation(rng.permutation(size)), rng.uniform(-2, size + 2, 600)
    expected = np.abs(z[:, None] - c.points).argmin(axis=1)
    for given in z, z.repeat(2)[::2], z.astype(">f8"), np.frombuffer(b"." + z.tobytes(), offset=1):
        assert_array_equal(detect(c, given, 1), expected)


def test_fortran_order_changes_nothing(c, links):
    for z, n0, gain in links[0], links[-1]:
        turned = z.reshape(len(z), -1).T.copy().T
        assert_array_equal(detect(c, turned, n0, gain=gain), detect(c, z, n0, gain=gain))
        assert_allclose(sufficient_statistics(c, turned), sufficient_statistics(c, z), atol=1e-12)


def test_a_tie_goes_to_the_first_signal():
    c = Constellation((qam(64).points * 42**0.5).round())
    z = (np.arange(-9, 10)[:, None] + 1j * np.arange(-9, 10)).ravel()
    gaps = z[:, None] - c.points
    assert_array_equal(detect(c, z, 1), (gaps.real**2 + gaps.imag**2).argmin(axis=1))


@pytest.mark.parametrize("c", [pam(65536), psk(4096), qam(65536), qam(2048)], ids=repr)
def test_large_constellations_decide_their_own_points(c):
    z = c.points + 0.49 * c.min_distance
    assert_array_equal(detect(c, z, 1), np.arange(len(c)))


@pytest.mark.parametrize("far", [1e6, 1e40, 1e200])
def test_far_samples(far):
    for c in psk(8), psk(32), orthogonal(4):
        assert_array_equal(detect(c, c.points * far, 1), np.arange(len(c)))


def test_points_of_very_different_sizes():
    c = Constellation([0, 1e-20, 1, 1 + 1e-12, 1e20])
    z = [4e-21, 6e-21, 1 + 4e-13, 1 + 6e-13, 6e19, 1e60]
    assert detect(c, z, 1).tolist() == [0, 1, 2, 3, 4, 4]
    assert_allclose(posteriors(c, [5e-21], 1e-40), [[0.5, 0.5, 0, 0, 0]])


def test_the_map_threshold_and_its_error_rate():
    c = Constellation([-1, 1], priors=[0.1, 0.9])
    assert detect(c, [-1.098613, -1.098612], 2).tolist() == [0, 1]
    rng = np.random.default_rng(0)
    sent = (rng.random(10**6) < 0.9) * 1
    z = c.points[sent] + rng.standard_normal(len(sent))
    for rule, error in ("map", 0.0700607), ("ml", 0.158655):
        assert np.mean(detect(c, z, 2, rule=rule) != sent) == pytest.approx(error, rel=0.01)


def test_unit_costs_give_map_whatever_is_added_to_a_row(c, links):
    z, n0, _ = links[0]
    costs = 1e12 * np.arange(len(c))[:, None] - np.eye(len(c))
    assert_array_equal(detect(c, z, n0, costs=costs), detect(c, z, n0))


def test_statistics_lose_nothing(c, links):
    reduced = Constellation(sufficient_statistics(c, c.points), priors=c.priors)
    for z, n0, _ in links[:4]:
        statistics = sufficient_statistics(c, z)
        assert statistics.shape[1] < len(c)
        assert not np.shares_memory(statistics, z)
        assert_allclose(posteriors(reduced, statistics, n0), posteriors(c, z, n0), atol=1e-6)


def test_statistics_refuse_nan(c):
    for bad in np.nan, complex(0, np.inf):
        z = c.points.astype(np.result_type(c.points, bad))
        z.flat[-1] = bad
        with pytest.raises(ValueError, match=f"index .?{len(c) - 1}"):
            sufficient_statistics(c, z)


def test_many_orthogonal_signals_need_one_statistic_fewer():
    c = orthogonal(520)
    reduced = Constellation(sufficient_statistics(c, c.points))
    assert reduced.points.shape == (520, 519)
    assert reduced.min_distance == pytest.approx(2**0.5)


def test_two_signals_in_a_million_dimensions():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((2, 10**6))
    c, gap = Constellation(points), points[1] - points[0]
    z = points[[0, 1, 0, 1, 1]] + 3000 * rng.standard_normal((5, 10**6))
    assert_allclose(sufficient_statistics(c, z)[:, 0], z @ gap / np.linalg.norm(gap))
    assert_array_equal(detect(c, z, 1.8e7), (z - points.mean(axis=0)) @ gap > 0)


def test_an_irrelevant_coordinate_or_a_rotation_changes_no_decision():
    rng = np.random.default_rng(0)
    c, z = psk(8), rng.standard_normal((500, 3))
    turn = np.linalg.qr(rng.random((3, 3)))[0]
    lifted = Constellation(np.column_stack([c.coordinates, np.ones(8)]) @ turn)
    assert_array_equal(detect(lifted, z @ turn, 1), detect(c, z[:, 0] + 1j * z[:, 1], 1))


@pytest.mark.parametrize("size", [1, 7, 48, 101])
@pytest.mark.parametrize("order", "CF")
def test_a_table_of_any_width(size, order):
    rows = 45 if order == "C" else 10**6 // size  # several blocks
    logs = np.random.default_rng(0).integers(9, size=(rows, size)).astype(np.float32, order)
    assert_array_equal(bayes_decide(logs), logs.argmax(axis=1))
    chosen = bayes_decide(logs, costs=1 - np.eye(size))
    assert_array_equal(logs[np.arange(rows), chosen], logs.max(axis=1))
    logs[40] = -np.inf
    with pytest.raises(ValueError, match="row 40"):
        bayes_decide(logs)
    logs[40, -1] = np.nan
    with pytest.raises(ValueError, match=rf"NaN at index \(40, {size - 1}\)"):
        bayes_decide(logs)


def test_hypotheses_can_be_ruled_out():
    logs = np.float32([[-np.inf, -9, -3], [-2000, -1000, 0]])
    assert bayes_decide(logs).tolist() == [2, 2]
    for costs in None, 1 - np.eye(3):
        assert bayes_decide(logs, priors=[0.5, 0.5, 0], costs=costs).tolist() == [1, 1]
    for row, message in [
        ([0, np.nan], r"NaN at index \(1, 1\)"),
        ([np.inf, 0], r"infinity at index \(1, 0\)"),
        ([-np.inf, -np.inf], "row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            bayes_decide([[-np.inf, 0], row])


@pytest.mark.parametrize("n0", [0.05, 2, 500])
@pytest.mark.parametrize(
    "costs", [[[0, 1], [3, 0]], [[0.2, 1], [2, -0.1]], [[5, 6], [1, 0]], [[0, 1], [9, 1]]]
)
def test_minimax_finds_the_worst_priors(costs, n0):
    (c00, c01), (c10, c11) = costs
    distance = 2 / (n0 / 2) ** 0.5

    def bayes_risk(p):
        with np.errstate(divide="ignore"):
            shift = (np.log((1 - p) * (c01 - c00)) - np.log(p * (c10 - c11))) / distance
        alarm, miss = ndtr(-shift - distance / 2), ndtr(shift - distance / 2)
        return (1 - p) * (c00 + (c01 - c00) * alarm) + p * (c11 + (c10 - c11) * miss)

    r = minimax(Constellation([0, 2]), n0, costs=costs)
    assert r.priors.sum() == pytest.approx(1)
    assert r.risk == pytest.approx(bayes_risk(r.priors[1]), rel=1e-9)
    assert r.risk >= bayes_risk(np.linspace(0, 1, 1001)).max() - 1e-12


@pytest.mark.parametrize("n0", [1e-300, 1e-6, 1e300])
def test_minimax_at_extreme_snr(n0):
    r = minimax(psk(2), n0, costs=[[0, 1], [3, 0]])
    assert_allclose([*r.priors, r.risk], [0.5, 0.5, 0] if n0 < 1 else [0.75, 0.25, 0.75], atol=1e-6)


@pytest.mark.parametrize(
    "c", [pam(4), pam(32), pam(8, gray=False), qam(16), qam(64), psk(8), psk(32)], ids=repr
)
def test_plain_arrays_are_decided_and_checked_like_any_other_input(c):
    for count in 2, 31, 32, 33, 129, 161, 1000:
        z = np.random.default_rng(count).standard_normal(2 * count).view(c.points.dtype)[:count]
        for first in z[0], 0:  # zero lies on a boundary
            z[0] = first
            expected = np.abs(z[1:, None] - c.points).argmin(axis=1)
            assert detect(c, z, 1.0).tolist() == [detect(c, [first], 1.0)[0], *expected]
    z[0] = z[1]
    for name, bad in ("n0", 0.0), ("n0", np.nan), ("rule", "mle"), ("workers", 0):
        with pytest.raises(ValueError, match=name):
            detect(c, z, **{"n0": 1.0, name: bad})
    z[77] = np.nan
    with pytest.raises(ValueError, match="NaN at index 77"):
        detect(c, z, 1.0)


def test_the_reference_slicer_finds_the_nearest_point(c):
    points = c.coordinates
    z = np.random.default_rng(0).standard_normal((500, points.shape[1])) * abs(points).max()
    distances = np.square(z[:, None] - points).sum(axis=2)
    assert_allclose(distances[np.arange(500), reference.slicer(points)(z)], distances.min(axis=1))
