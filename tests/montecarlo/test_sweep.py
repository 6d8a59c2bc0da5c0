"""What `sweep` promises about grids, stopping, results, crossings and bad trials."""

import dataclasses
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastinfer import ConvergenceWarning, plot
from fastinfer.constellations import psk
from fastinfer.montecarlo import Errors, Estimates, Sweep, load, noise, simulate, sweep


def dpsk(rng, n, *, ebn0_db, loss_db=0):
    z = 1 + noise(rng, (2, n), 10 ** ((loss_db - ebn0_db) / 10))
    return {"ber": (z[0] * z[1].conj()).real < 0}


def mixed(rng, n, *, p, law="flat"):
    errors = rng.binomial(20, p, n)
    return {"fer": errors > 0, "ber": Errors(errors, out_of=20), "size": rng.lognormal(size=n)}


def coin(rng, n, *, p):
    return {"heads": rng.random(n) < p}


def test_dpsk_has_its_textbook_rate_and_crossing():
    r = sweep(dpsk, {"ebn0_db": range(6, 11), "loss_db": [0, 1, 9]}, trials=10**6, rng=1)
    exact = np.exp(-(10 ** ((np.arange(6, 11)[:, None] - [0, 1, 9]) / 10))) / 2
    assert (abs(r["ber"].value - exact) < 4 * np.sqrt(exact / 1e6)).all()
    assert (r.trials == 977 * 1024).all()
    x = r.crossing("ber", 1e-3)
    assert_allclose(x.value, [7.934, 8.934, np.nan], atol=0.05)
    assert x.low[0] < 7.934 < x.high[0] < x.low[0] + 0.1


def test_the_sums_are_those_of_the_trials():
    seen = []
    trial = lambda rng, n: seen.append(mixed(rng, n, p=0.1)) or seen[-1]  # noqa: E731
    r = sweep(trial, {}, trials=5000, batch=37, rng=1)
    assert r.trials == 37 * len(seen) == 5032
    failed = np.concatenate([batch["fer"] for batch in seen])
    expected = stats.binomtest(int(failed.sum()), 5032).proportion_ci()
    assert_allclose([r["fer"].low, r["fer"].high], expected, rtol=1e-6)
    assert r["ber"].value == sum(batch["ber"].counts.sum() for batch in seen) / (20 * 5032)
    sizes = np.concatenate([batch["size"] for batch in seen])
    assert r["size"].value == pytest.approx(math.fsum(sizes) / 5032, rel=1e-14)


@pytest.mark.parametrize(("scale", "offset"), [(1e-300, 0), (1e300, 0), (1, 1e12), (-1, -5)])
def test_a_mean_holds_at_any_scale_and_offset(scale, offset):
    def trial(rng, n):
        x = rng.exponential(size=n)
        return {"plain": x, "moved": scale * x + offset}

    r = sweep(trial, {}, trials=4096, rng=1)
    plain, moved = ([r[q].low, r[q].value, r[q].high] for q in r)
    assert_allclose(sorted((np.array(moved) - offset) / scale), plain, rtol=1e-3)


def test_workers_and_other_points_never_change_a_result():
    def run(p=(0.001, 0.1), **options):
        return sweep(mixed, {"p": p}, until="ber", rng=5, batch=3000, **options)

    with ThreadPoolExecutor(2) as pool:
        assert run(workers=1) == run(workers=3) == run(executor=pool)
    assert run([0.1])["size"].high[0] == run()["size"].high[1]


def test_all_points_see_the_same_numbers_and_each_batch_its_own():
    draws = {"a": [], "b": []}

    def trial(rng, n, *, name):
        draws[name].extend(g.random() for g in (rng, *rng.spawn(2)))
        return {"x": np.ones(n)}

    sweep(trial, {"name": ["a", "b"]}, trials=50, batch=1)
    assert sorted(draws["a"]) == sorted(draws["b"])
    assert len(set(draws["a"])) == 150


def test_a_numba_trial_takes_the_generator():
    @numba.njit(nogil=True)
    def compiled(rng, n, p):
        heads = np.empty(n, np.bool_)
        for k in range(n):
            heads[k] = rng.random() < p
        return heads

    trial = lambda rng, n, p: {"heads": compiled(rng, n, p)}  # noqa: E731
    assert sweep(trial, {"p": [0.01]}, rng=1) == sweep(coin, {"p": [0.01]}, rng=1)


def test_a_point_stops_at_its_precision_its_floor_or_its_limit():
    with pytest.warns(ConvergenceWarning, match=r"at p=0\.0002; raise max_trials"):
        r = sweep(coin, {"p": [0.5, 0.01, 2e-4, 0]}, floor=1e-4, max_trials=10**5, rng=1)
    assert r.converged.tolist() == [True, True, False, True]
    assert r.trials[[0, 2, 3]].tolist() == [1024, 100_352, 45_056]
    assert 1 < r.trials[1] / (19.6**2 * 99) < 1.3
    assert r["heads"].high[3] < 1e-4


def test_until_picks_the_quantity_that_stops_a_point():
    r = sweep(mixed, {"p": 0.1}, until="size", precision=0.01, rng=1)
    assert 0.009 < (r["size"].high - r["size"].low) / (2 * r["size"].value) <= 0.01
    with pytest.raises(ValueError, match=r"until='ser' is none of .*'fer', 'ber', 'size'"):
        sweep(mixed, {"p": 0.1}, until="ser")


def test_results_come_back_whole(tmp_path):
    laws = ["flat", "é $", math.inf, 1j, True, 2**70]
    r = sweep(mixed, {"p": np.array([0.1, 0.2]), "law": laws}, trials=1, rng=2**70)
    r.save(tmp_path / "r.json")
    assert load(tmp_path / "r.json") == pickle.loads(pickle.dumps(r)) == r
    table = pd.DataFrame(r.to_dict())
    assert list(table)[:5] == ["p", "law", "fer", "fer_low", "fer_high"]
    assert table["law"].tolist() == laws * 2
    assert_array_equal(table["size_high"], r["size"].high.ravel())
    (tmp_path / "r.json").write_text((tmp_path / "r.json").read_text().replace("1024, ", "", 1))
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "r.json")


def curve(x, value, low, high, *, rates):
    quantities = {"y": Estimates(*np.array([value, low, high], float))}
    return Sweep({"x": x}, quantities, rates, np.ones(len(x)), np.ones(len(x), bool), 0.95, 1)


@pytest.mark.parametrize(
    ("x", "value", "level", "expected"),
    [
        ((0, 2, 4), [0, 4, 8], 5, (2.5, 2, 3)),
        ((4, 0, 2), [0, 8, 4], 5, (1.5, 1, 2)),
        ((0, 2, 4), [0, 4, 8], 8, (4, 3.5, np.inf)),
        ((0, 2, 4), [0, 4, 8], 0, (0, -np.inf, 0.5)),
        ((0, 2, 4), [0, 4, 0], 2, (1, 0.5, 1.5)),
        ((0, 2, 4), [0, 4, 8], 8.5, (np.nan,) * 3),
        ((0,), [3], 2, (np.nan,) * 3),
    ],
)
def test_a_mean_crosses_on_a_linear_scale(x, value, level, expected):
    found = curve(x, value, np.add(value, -1), np.add(value, 1), rates=()).crossing("y", level)
    assert_allclose((found.value, found.low, found.high), expected)


def test_a_rate_of_zero_crosses_by_its_upper_limit():
    for x, expected in ((0, 1), (1 / 3, 0, 1 / 2)), ((1, 0), (2 / 3, 1 / 2, 1)):
        r = curve(x, [1e-2, 0], [5e-3, 0], [1e-1, 1e-5], rates=("y",))
        found = r.crossing("y", 1e-3)
        assert_allclose((found.value, found.low, found.high), expected)
        assert np.isnan(r.crossing("y", 1e-6).value)


@pytest.mark.parametrize(("x", "expected"), [((0, 1, 2), 1.5), ((2, 1, 0), 0.5)])
def test_the_wide_interval_of_a_zero_makes_no_crossing(x, expected):
    r = curve(x, [0, 1e-5, 1e-3], [0, 5e-6, 5e-4], [4e-4, 2e-5, 2e-3], rates=("y",))
    found = r.crossing("y", 1e-4)
    assert found.value == pytest.approx(expected)
    assert expected - 0.2 < found.low < found.high < expected + 0.2
    below = curve(x[:2], [0, 1e-5], [0, 5e-6], [4e-4, 2e-5], rates=("y",))
    assert np.isnan(below.crossing("y", 1e-4).value)
    assert np.isnan(curve(x[:1], [0], [0], [4e-4], rates=("y",)).crossing("y", 1e-4).value)


def test_a_simulation_crosses_in_ebn0():
    r = simulate(psk(4), esn0_db=np.arange(8, 12, 0.25), rng=1)
    x = r.crossing("ber", 1e-3)
    assert (x.low, x.value, x.high) == pytest.approx([6.7895] * 3, abs=0.02)
    assert x.low < x.value < x.high
    with pytest.raises(ValueError, match="'ser', 'ber', not 'fer'"):
        r.crossing("fer", 1e-3)
    coded = dataclasses.replace(r, fer=r.ber, fer_interval=r.ber_interval)
    assert coded.crossing("fer", 1e-3) == x


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda n: 1 / 0, "raised ZeroDivisionError"),
        (lambda n: np.zeros(n), "must return a dict"),
        (lambda n: {"y": np.where(np.arange(n) == 9, np.nan, 1)}, "'y' has NaN at index 9"),
        (lambda n: {"y": np.full(n, -np.inf)}, "'y' has infinity at index 0"),
        (lambda n: {"y": np.ones(n) * 1j}, "'y' must be real"),
        (lambda n: {"y": 0.5}, r"'y' must have the shape \(1024,\)"),
        (lambda n: {"z": np.ones(n)}, r"\['z'\], and \['y'\] before"),
        (lambda n: {"y": np.ones(n, bool)}, "'y' holds booleans, and held numbers"),
        (lambda n: {"y": Errors(np.arange(n), 8)}, "'y' has a count of 9 at index 9"),
        (lambda n: {"y": Errors(np.full(n, -1), 8)}, "'y' has a count of -1"),
        (lambda n: {"y": Errors(np.full(n, 0.5), 8)}, "'y' has a count of 0.5"),
        (lambda n: {"y": Errors(np.ones(n), 0)}, "out_of of 'y' must be from 1"),
    ],
)
def test_a_bad_trial_is_named_with_its_point(bad, message):
    def trial(rng, n, *, x, name):
        return bad(n) if x else {"y": np.ones(n)}

    with pytest.raises((RuntimeError, TypeError, ValueError), match=f"x=1, name='a'.*{message}"):
        sweep(trial, {"x": [0, 1], "name": "a"}, trials=1)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ([1, 2], {}, "grid must be a dict"),
        ({"p": []}, {}, "at least one value"),
        ({"p": {0.1, 0.2}}, {}, "in order"),
        ({"p": [psk(2)]}, {}, "numbers or text, not a Constellation"),
        ({"p": 0.1}, {"batch": 0}, "batch"),
        ({"p": 0.1}, {"trials": 0.5}, "trials"),
        ({"p": 0.1}, {"floor": np.nan}, "floor"),
    ],
)
def test_bad_input(grid, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(coin, grid, **options)


def test_the_plot_has_a_curve_for_each_other_value():
    r = sweep(mixed, {"p": [0.1, 0, 0.01], "law": ["$a", "b"]}, trials=1, rng=1)
    ax = plot.sweep(r, "ber", lw=3)
    assert ax.get_yscale() == "log"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"law = \$a", "law = b"]
    assert_array_equal(ax.lines[0].get_ydata(), [np.nan, *r["ber"].value[[2, 0], 0]])
    assert_array_equal(ax.lines[1].get_ydata(), r["ber"].high[1, :1])
    ax = plot.sweep(r, "size", x="law")
    assert (ax.get_yscale(), len(ax.lines)) == ("linear", 3)
    ax.figure.canvas.draw()
