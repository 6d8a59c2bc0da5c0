"""The engine, and the protocol of links, on trials unlike the built-in ones."""

import itertools
import threading

import pytest

from fastinfer.constellations import qam
from fastinfer.montecarlo import _links, curves, simulate
from fastinfer.montecarlo._engine.checkpoint import Job, TallyFields
from fastinfer.montecarlo._engine.job import run_job
from fastinfer.montecarlo._engine.point import Point, StoppingRule
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.link import Link


class Multiples(Sampler):
    """Each quantity happens once in every trial whose number is a multiple of its period."""

    method = "direct"
    seconds_per_trial = 1e-6

    def __init__(self, **periods):
        self.periods, self.full_scale, self.threads = periods, dict.fromkeys(periods, 1), set()

    def run(self, bounds, length):
        self.threads.add(threading.current_thread())
        return [self.tally(range(*ends), length) for ends in itertools.pairwise(bounds)]

    def tally(self, trials, length):
        sums = {
            name: Sums.of_counts([int(n % period == 0) for n in trials])
            for name, period in self.periods.items()
        }
        return Tally(len(trials) * length, sums)


def finish(sampler, watched, precision, *, workers=1, path=None):
    stopping = StoppingRule(watched, precision, 10**6, False, 0.95)
    points = [Point(lambda _: sampler, stopping, "auto", Tally.empty(sampler.full_scale))]
    fields = TallyFields("trials", {name: f"{name}_count" for name in sampler.full_scale})
    job = Job({"periods": sampler.periods}, "positions", [[0]], fields)
    options = {"rng": 1, "workers": workers, "executor": None, "progress": False}
    _, (outcome,) = run_job(lambda _: points, lambda: job, checkpoint=path, **options)
    return outcome


@pytest.mark.parametrize(("watched", "rate"), [("even", 0.5), ("tenth", 0.1)])
def test_a_point_stops_on_the_quantity_that_it_watches(watched, rate):
    outcome = finish(Multiples(even=2, tenth=10), watched, 0.1)
    assert outcome.converged
    assert outcome.estimates[watched].value == pytest.approx(rate, rel=0.01)
    assert 1 <= outcome.tally.observations / (19.6**2 * (1 - rate) / rate) < 1.25
    assert finish(Multiples(even=2, tenth=10), watched, 0.1, workers=3) == outcome


def test_any_quantities_resume_from_a_checkpoint(tmp_path):
    sampler, path = Multiples(even=2, third=3, tenth=10), tmp_path / "run.json"
    fine = finish(sampler, "third", 0.05, path=path)
    assert fine == finish(sampler, "third", 0.05)
    assert finish(sampler, "third", 0.5, path=path).tally == fine.tally


def test_a_long_trial_leaves_the_main_thread_free_for_ctrl_c():
    sampler = Multiples(always=1)
    sampler.seconds_per_trial, sampler.check_interval = 1.0, 100
    sampler.min_task_trials = 100
    finish(sampler, "always", 0.5)
    assert sampler.threads
    assert threading.main_thread() not in sampler.threads


def test_trials_that_are_too_quick_for_threads_run_one_task_at_a_time():
    class Alone(Multiples):
        min_threaded_seconds, min_task_trials, task_seconds = 10.0, 1000, 1e-9
        lock = threading.Lock()

        def run(self, bounds, length):
            assert self.lock.acquire(blocking=False)
            threading.Event().wait(0.005)
            self.lock.release()
            return super().run(bounds, length)

    assert finish(Alone(even=2), "even", 0.02, workers=2).converged


class FramedLink(Link):
    """Frames of 10 symbols and 25 counted bits; one bit is wrong in every so many frames."""

    title, python_forms, command_forms = "frames", ("a period",), ("period:N",)
    rules = ("zf",)
    rates = {"ber": "bit_errors"}  # noqa: RUF012
    frame_symbols = 10

    @classmethod
    def serves(cls, settings):
        return isinstance(settings.channel, int)

    @classmethod
    def parse(cls, name, argument, block):
        return int(argument)

    def describe(self):
        return {"period": self.settings.channel}

    def sampler(self, seed, noise, method):
        sampler = Multiples(ber=self.settings.channel)
        sampler.trial_length, sampler.full_scale = 10, {"ber": 25}
        return sampler


def test_a_new_link_needs_only_to_be_listed(monkeypatch, tmp_path):
    monkeypatch.setattr(_links, "LINKS", [*_links.LINKS, FramedLink])
    job = {"ebn0_db": 0, "symbols": 995, "checkpoint": tmp_path / "run.json"}
    for _ in range(2):
        r = simulate(qam(16), channel=curves.parse_channel("period:4", 1), rule="zf", **job)
        assert (r.symbols[0], r.bit_errors[0], r.ber[0], r.ser) == (1000, 25, 0.01, None)
    with pytest.raises(ValueError, match="differs in its channel"):
        simulate(qam(16), channel=5, rule="zf", **job)
    with pytest.raises(ValueError, match="'zf' for frames, not 'map'"):
        simulate(qam(16), channel=4, **job)
