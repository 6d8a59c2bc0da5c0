import csv
import pickle

import numpy as np
import pytest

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
from fastinfer.constellations.cells import cells
from fastinfer.constellations.geometry import geometry, gray_mask

FAMILIES = [pam(8), pam(3), psk(16), psk(5), qam(8), qam(32), qam(64), qam(128), apsk(16), apsk(32)]
FAMILIES += [orthogonal(5), biorthogonal(8), simplex(20)]


def apart(c):
    gaps = np.linalg.norm(c.coordinates[:, None] - c.coordinates, axis=2)
    return gaps + np.diag(np.full(len(c), np.inf))


@pytest.mark.parametrize("c", FAMILIES, ids=repr)
def test_families_have_unit_energy_and_the_right_distance(c):
    assert c.energy == pytest.approx(1)
    assert c.min_distance == pytest.approx(apart(c).min())


@pytest.mark.parametrize("c", [pam(16), psk(32), qam(8), qam(16), qam(1024)], ids=repr)
def test_neighbours_differ_in_one_bit(c):
    i, j = np.nonzero(apart(c) < 1.001 * c.min_distance)
    assert (np.bitwise_count(i ^ j) == 1).all()


@pytest.mark.parametrize(("size", "side", "penalty"), [(32, 5, 1.17), (128, 11, 1.08)])
def test_cross_qam_is_a_nearly_gray_cross(size, side, penalty):
    c = qam(size)
    odd = np.abs(c.coordinates) * 2 / c.min_distance
    assert odd.max() == pytest.approx(side)
    assert odd.min(axis=1).max() == pytest.approx((side + 1) * 2 / 3 - 1)
    i, j = np.nonzero(apart(c) < 1.001 * c.min_distance)
    assert np.bitwise_count(i ^ j).mean() < penalty


def test_positions_and_labels():
    np.testing.assert_allclose(pam(4, gray=False).points * 5**0.5, [-3, -1, 1, 3])
    np.testing.assert_allclose(psk(8).points[[0, 1, 3, 2]], np.exp(0.25j * np.pi * np.arange(4)))
    assert psk(6).bits_per_symbol is None


def test_3gpp_mapping(data):
    rows = list(
        csv.DictReader((data / "error_rates/3gpp_qam_mapping.csv").read_text().splitlines())
    )
    assert len(rows) == 4 + 16 + 64
    for row in rows:
        point = complex(int(row["i"]), int(row["q"])) / float(row["mean_energy"]) ** 0.5
        assert qam(int(row["M"])).points[int(row["bits"], 2)] == pytest.approx(point)


def test_dvb_s2_mapping(data):
    table = np.loadtxt(data / "error_rates/aff3ct_16apsk_points.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(apsk(16).coordinates, table[:, 1:], atol=1e-8)


def test_apsk_rings():
    radii, counts = np.unique(
        np.abs(apsk(32, ratios=[2.5, 4.3]).points).round(9), return_counts=True
    )
    np.testing.assert_allclose(radii / radii[0], [1, 2.5, 4.3])
    assert counts.tolist() == [4, 12, 16]


def test_points_are_a_private_read_only_copy_that_pickles():
    points = np.array([[0.0, 1], [2, 3], [4, 6]], order="F")
    c = Constellation(points, priors=[0.2, 0.3, 0.5])
    points[0] = 9
    for copy in c, pickle.loads(pickle.dumps(c)):
        assert copy.points.tolist() == [[0, 1], [2, 3], [4, 6]]
        assert copy.priors.tolist() == [0.2, 0.3, 0.5]
        assert not copy.points.flags.writeable
        assert not copy.priors.flags.writeable


class Named(Constellation):
    def __init__(self, name):
        super().__init__([0, 1, 3], priors=np.array([1, 2, 4]) / 7)
        self.name = name


def test_the_stored_state_is_the_points_the_priors_and_what_a_subclass_adds():
    c = Named("three")
    rank, energy, entropy = geometry(c).rank, c.energy, c.entropy  # fills the caches
    assert set(c.__getstate__()) == {"points", "priors", "name", "fastinfer_format"}
    copy = pickle.loads(pickle.dumps(c))
    assert (copy.name, copy.priors.tolist()) == ("three", c.priors.tolist())
    assert (geometry(copy).rank, copy.energy, copy.entropy) == (rank, energy, entropy)


def test_entropy_keeps_its_digits_for_a_lopsided_source():
    c = Constellation([0, 1], priors=[1, 1e-20])
    assert c.entropy == pytest.approx(1e-20 * (np.log2(1e20) + np.log2(np.e)), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Constellation([0, np.nan, 1]), "NaN at index 1"),
        (lambda: Constellation([2, 2, 2]), "must not all be the same"),
        (lambda: Constellation([1]), "from 2 to"),
        (lambda: Constellation(np.zeros((3, 0))), "numbers"),
        (lambda: Constellation([0, 1e200]), "peak"),
        (lambda: Constellation([0, 1], priors=[1, 0]), "index 1 is zero"),
        (lambda: Constellation([0, 1], priors=[1, 1]), "sum to 1"),
        (lambda: Constellation([0, 1], priors=[2, -1]), "negative"),
        (lambda: Constellation([0, 1], priors=[0.5, 0.25, 0.25]), "one entry"),
        (lambda: qam(2**40), "M must be from 4 to 65536"),
        (lambda: qam(12), "power of two"),
        (lambda: psk(2.5), "whole"),
        (lambda: orthogonal(10**6), "M must be"),
        (lambda: biorthogonal(5), "even"),
        (lambda: apsk(8), "16, 32"),
        (lambda: apsk(32, ratios=3), "ratios"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_structure_is_found_in_the_points_themselves():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((7, 7)))[0][:2]
    grid = geometry(Constellation(5 * qam(64).coordinates @ turn + 3)).grid
    assert grid.labels.shape == (8, 8)
    assert gray_mask(grid.labels) is not None
    ring = geometry(Constellation(rng.permutation(psk(16).points) * (2 + 1j) - 4)).ring
    assert abs(ring.first) == pytest.approx(5**0.5)
    assert gray_mask(ring.labels) is None
    nudged = geometry(Constellation(qam(16).points + 1e-3 * (np.arange(16) == 5)))
    assert nudged.grid is None
    assert nudged.ring is None
    assert geometry(Constellation(rng.standard_normal((4, 1000)))).rank == 3


@pytest.mark.parametrize("seed", range(5))
def test_cells_hold_just_the_points_that_they_win(seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((150, 2)) if seed else qam(128).coordinates
    offsets = rng.random(len(points)) * 0.02 * seed
    found = cells(points, offsets)
    z = 2 * rng.standard_normal((500, 2))
    winners = (np.square(z[:, None] - points).sum(axis=2) / 2 + offsets).argmin(axis=1)
    for j, point in enumerate(points):
        edges = slice(*found.starts[j : j + 2])
        inside = ((z - point) @ found.normals[edges].T <= found.heights[edges]).all(axis=1)
        np.testing.assert_array_equal(inside, winners == j)
