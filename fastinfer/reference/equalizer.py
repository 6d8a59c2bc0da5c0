"""The equaliser and its recovery, a symbol at a time, for one call.

`_kernels.equalizer.recovery` gives the reason for each number. RLS has no bound on P here.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

BLOCK, WARM_UP, LEAD, JUMP = 64, 64, 0.6, 4.0
PROBE_TURNS = 0, 0, 0, 0, 1 / 16, -1 / 16, 0, 1 / 8


@dataclass
class _Link:
    """The settings, and what follows from the constellation."""

    points: Array
    priors: Array
    taps: int
    feedback: int
    spike: int  # the tap of a blind start
    span: int  # symbols for which a sample is in the window
    algorithm: str
    step: float | None
    bandwidth: float

    def __post_init__(self) -> None:
        points, priors = self.points, self.priors
        self.es = priors @ abs(points) ** 2
        self.crest = max(abs(points)) ** 2 / self.es
        mean = priors @ points
        self.mean = mean if abs(mean) ** 2 > 0.01 * self.es else 0
        s = points - self.mean
        self.modulus = priors @ abs(s) ** 4 / (priors @ abs(s) ** 2)
        self.moments = {k: priors @ s**k / (priors @ abs(s) ** k) for k in (2, 4)}
        self.axes = 1 if abs(self.moments[2]) > 1 - 1e-9 else 2
        distances = abs(points[:, None] - points)
        spacings = np.where(distances > 0, distances, np.inf).min(axis=1)
        self.lock_error = self.axes * (priors @ spacings**2) / 24

    def modulus_error(self, y: complex) -> Any:
        def error(y: Any) -> Any:
            shortfall = self.modulus - abs(y) ** 2
            return y * (shortfall if self.step else max(shortfall / self.modulus, -2))

        if self.axes == 2:
            return error(y - self.mean)
        line = np.sqrt(self.moments[2])  # what lies across it is all error
        u = (y - self.mean) / line
        return line * (error(u.real) - 1j * u.imag * (self.modulus if self.step else 1))

    def blind_lag(self, y: complex, decision_lag: float) -> Any:
        if self.axes == 1 or self.mean:
            return 0.0
        for k, moment in self.moments.items():
            if abs(moment) > 0.1:
                return -(y**k / self.es ** (k / 2) * abs(moment) / moment).imag / 4
        return decision_lag


@dataclass
class _Tally:
    """Sums over a block."""

    error: float = 0.0
    power: float = 0.0
    forward_power: float = 0.0
    correlation: complex = 0j
    turned: float = 0.0
    held: int = 0
    energies: list[float] = field(default_factory=list)

    @property
    def energy(self) -> float:
        return sum(self.energies) / len(self.energies)

    @property
    def listens(self) -> bool:
        return JUMP * self.forward_power > self.power

    def fits(self, link: _Link) -> bool:
        return self.error < link.lock_error * len(self.energies) and self.listens

    def leads(self, front: "_Tally") -> bool:
        is_deaf = front.error < LEAD * front.power and not front.listens
        return self.error < LEAD * front.error or (is_deaf and self.listens)


class _Filter:
    """y = w . (gain v, past decisions)."""

    def __init__(self, link: _Link, line: Array, frequency: float = 0.0) -> None:
        self.link, self.line = link, line
        self.w: Array = np.zeros(link.taps + link.feedback, complex)
        self.p: Array | None = None
        self.gain, self.frequency, self.advance = 1 + 0j, frequency, frequency
        self.warm, self.trained, self.slow = 0, False, False
        self.age, self.block_age, self.level, self.peaks = 0, 0, 0.0, np.zeros(3)
        self.low, self.high, self.mean = 0.0, np.inf, 0.0
        self.tally = _Tally()

    def copy(self) -> "_Filter":
        other = copy.copy(self)
        other.w, other.tally = self.w.copy(), _Tally()
        return other

    def run(self, v: Array, symbol: int, fits: int, adapt: bool = True) -> tuple[complex, int]:
        """Take one window, with its training symbol or -1, after `fits` blocks that fitted."""
        link, tally, training = self.link, self.tally, symbol >= 0
        blind = link.algorithm == "cma" and not training and not (link.feedback and fits > 1)
        if training:
            self.w[link.spike] *= self.warm == WARM_UP
            self.warm, self.trained = WARM_UP, True
        if link.algorithm == "rls" and link.feedback and not self.age and v.any():
            self.gain = np.sqrt(link.es / np.mean(abs(v) ** 2))
        v = self.gain * v
        if adapt and self.warm < WARM_UP and v[link.spike]:
            self.warm += 1
            self.level += (abs(v[link.spike]) ** 2 - self.level) / self.warm
            self.w[link.spike] = np.sqrt(link.es / self.level)
        energy, u = np.vdot(v, v).real, np.concatenate([v, self.line])
        y, forward = self.w @ u, self.w[: link.taps] @ v
        index = int(np.argmin(abs(y - link.points)))
        d = link.points[symbol if training else index]
        ceiling = 2 * self.high + 8 * link.crest * self.mean / link.taps
        in_range = (0 if training else self.low / 4) <= energy <= ceiling
        if adapt and in_range and energy:
            if link.algorithm == "rls":
                self._least_squares(u, d - y)
            elif self.warm == WARM_UP and self._descend(u, energy, y, d, training, blind):
                y = forward = 0j
        self.line = np.append(d, self.line)[:-1]

        alignment, tracking = (d - y) * np.conj(forward), adapt and link.bandwidth > 0
        if link.bandwidth or (blind and adapt):
            lag = alignment.imag / (link.es * max(link.crest / 3, 1))
            lag = link.blind_lag(y, lag) if blind and not (tracking and fits) else lag
            self._turn(min(max(lag, -2), 2) * (adapt and in_range))
        tally.error += abs(d - y) ** 2
        tally.power += abs(d) ** 2
        tally.forward_power += abs(forward) ** 2
        tally.correlation += alignment
        tally.held += not in_range
        tally.energies.append(energy)
        return y, index

    def _least_squares(self, u: Array, e: complex) -> None:
        forgetting, p = self.link.step or 0.999, self.p
        if p is None:
            p = np.eye(len(u)) * 1000 * forgetting / np.mean(abs(u) ** 2)
        k = p @ u.conj() / (forgetting + u @ p @ u.conj())
        self.p, self.age = (p - np.outer(k, u @ p)) / forgetting, self.age + 1
        self.w += k * e * (self.warm == WARM_UP)

    def _descend(
        self, u: Array, energy: float, y: complex, d: complex, training: bool, blind: bool
    ) -> bool:
        """Do a step of LMS, NLMS or CMA. Tell whether NLMS had to clear its weights first."""
        link, has_run_away = self.link, False
        self.age += 1
        self.level += (energy - self.level) / min(self.age, 256)
        balance = 1 if link.step else self.level / (link.taps * link.es)
        energy += balance * np.vdot(self.line, self.line).real
        mean, youth = self.level + balance * link.feedback * link.es, len(u) / (self.block_age + 1)
        step = min(max(10 * youth, 0.005), 0.06) if blind else min(max(20 * youth, 0.1), 0.2)
        step = link.step or ((0.1 if self.slow else 0.5) if training else step)
        if link.algorithm != "nlms":
            step /= 1 if link.step else max(mean, energy / 2)
        else:
            if training or link.step:  # as in `adaptive.nlms`
                decays = 1 - np.array([2**-16, 2**-16, 1 / (4 * len(u) + 256)])
                self.peaks = np.maximum(self.peaks * decays, [energy, abs(d) ** 2, abs(d) ** 2])
                mean, slow, recent = self.peaks
                mean *= min(1000 * recent / slow, 1) if slow else 1
                if has_run_away := training and abs(y) ** 2 > 16 * slow:
                    self.w[:] = y = 0
            step /= energy + float(np.float32(0.01)) * mean
        change = step * (link.modulus_error(y) if blind else d - y) * u.conj()
        change[link.taps :] *= 0 if blind else balance
        self.w += change
        return has_run_away

    def _turn(self, lag: float) -> None:
        self.gain *= (2 + 1j * self.advance) / (2 - 1j * self.advance)
        self.tally.turned += self.advance
        self.frequency += self.link.bandwidth**2 * lag
        self.advance = self.frequency + (np.sqrt(2) * self.link.bandwidth or 0.008) * lag

    def widen_range(self) -> None:
        energies, energy = self.tally.energies, self.tally.energy
        if self.high == np.inf:
            self.low, self.high, self.mean = min(energies), max(energies), energy
            return
        self.low = min(self.low / 0.98, max(min(energies), self.low / 2))
        self.high = max(self.high * 0.98, min(max(energies), self.high * 2))
        self.mean += (min(energy, self.high) - self.mean) * len(energies) / (4 * BLOCK)


class _Receiver:
    """The front filter, with its checkpoint, the trusted filter and a challenger."""

    def __init__(self, link: _Link) -> None:
        self.link, self.recovers = link, link.step is None
        self.front = _Filter(link, np.zeros(link.feedback, complex))
        self.checkpoint = self.trusted = self.challenger = self.front.copy()
        self.windows: list[Array] = []
        self.decisions: list[int] = []
        self.progress = self.fits = self.failures = self.stranded = self.trusted_age = 0
        self.training, self.usual_error, self.last_energy = False, np.inf, 0.0
        self.frequency, self.frequency_count = 0.0, 0
        self._open_contest("", self.challenger)

    def run(self, v: Array, symbol: int) -> tuple[complex, int]:
        training = symbol >= 0
        if self.windows and self.training and not training and self.contest == "training":
            self._end_block()
        self.recovers |= not training and self.link.algorithm == "rls"
        if not training and self.contest == "step":
            self.contest = ""
        if training and self.recovers and not (self.front.trained or self.trusted_age):
            self.front = self._new_filter()
            self._start_block()
        y, index = self.front.run(v, symbol, self.fits)
        if self.contest:
            self.challenger.run(v, symbol, self.fits)
        self.windows.append(v)
        self.decisions.append(index)
        self.training, self.progress = training, self.progress + (4 if training else 1)
        if self.progress >= BLOCK:
            self._end_block()
        return y, index

    def _end_block(self) -> None:
        self.fits = self.fits + 1 if self.front.tally.fits(self.link) else 0
        if self.recovers and self.front.warm == WARM_UP:
            (self._judge_training if self.training else self._judge_decisions)()
        self._start_block()

    def _start_block(self) -> None:
        self.trusted_age += len(self.windows) if self.trusted_age else 0
        self.windows, self.decisions, self.progress = [], [], 0
        for f in self.front, self.challenger:
            f.tally, f.block_age = _Tally(), f.age
        self.checkpoint = self.front.copy()

    def _judge_training(self) -> None:
        link, tally, rival = self.link, self.front.tally, self.challenger.tally
        error = tally.error / len(self.windows)
        if error <= max(min(4 * self.usual_error, link.es), link.lock_error / 16):
            self.usual_error = 0.75 * min(self.usual_error, link.es) + 0.25 * error
            if tally.error < LEAD * tally.power:
                self._trust()
            if link.algorithm == "rls":
                self.contest = ""
            else:
                self._compare_steps()
        elif self.contest != "training" or self._has_level_jumped():
            if self.contest == "step" and self.front.slow:
                self.front = self.challenger
            self.front.slow = False
            self._open_contest("training", self._new_filter())
        elif self._count_lead():
            is_clear = self.leads > 2 or 16 * rival.error < tally.error
            if (is_clear and rival.error < LEAD * rival.power) or self._has_led_long():
                self._promote()

    def _compare_steps(self) -> None:
        if self.contest == "step":
            self.margins.append(self.front.tally.error - self.challenger.tally.error)
            if len(self.margins) < 8:
                return
            if sum(self.margins) > 0:
                self.front, self.challenger = self.challenger, self.front
        front, other = self.front, self.challenger
        if self.contest != "step" or not front.slow:
            other = front.copy()
            other.slow = not front.slow
        other.low, other.high, other.mean = front.low, front.high, front.mean
        self._open_contest("step", other)

    def _judge_decisions(self) -> None:
        front, tally, count = self.front, self.front.tally, len(self.windows)
        if self.fits and self._is_idle():
            front.w, front.p = self.checkpoint.w.copy(), self.checkpoint.p
            if not self.link.bandwidth:
                front.gain *= np.exp(1j * tally.correlation.imag / tally.forward_power)
        elif self.fits > 1:
            error = tally.error / count
            self.usual_error = min(0.75 * self.usual_error + 0.25 * error, 2 * error)
            self.contest, self.failures = "", 0
            self._trust()
        elif not self.trusted_age:
            has_jumped = front.mean > 0 and _differ(tally.energy, front.mean)
            is_within = min(tally.energies) <= front.mean <= max(tally.energies)
            has_left = not is_within or 2 * tally.held > BLOCK
            self.stranded = self.stranded + count if has_jumped and has_left else 0
            if self.stranded > self.link.span + BLOCK:
                self.front, self.stranded = self._new_filter(), 0
            elif tally.energy and not has_jumped:
                front.widen_range()
        elif not self.fits and 2 * count >= BLOCK:
            if JUMP * tally.energy < front.mean:
                front.w, front.p = self.checkpoint.w.copy(), self.checkpoint.p
                self._coast(front, self.checkpoint.gain, count)
            if tally.energy:
                self._challenge()

    def _challenge(self) -> None:
        link, front, trusted, count = self.link, self.front, self.trusted, len(self.windows)
        self.failures = 1 if _differ(front.tally.energy, self.last_energy) else self.failures + 1
        self.last_energy = front.tally.energy
        level = front.tally.energy / trusted.mean * abs(trusted.gain / front.gain) ** 2
        gain = trusted.gain * self._rotation(self.trusted_age - 1) / np.sqrt(level)
        if self.contest and not self._has_level_jumped():
            self.rival_fits = self.rival_fits + 1 if self.challenger.tally.fits(link) else 0
            has_fitted = self.rival_fits >= 3 - link.axes
            if self._count_lead() and (has_fitted or (level > 1 / 16 and self._has_led_long())):
                self._promote()
                return
        elif link.algorithm == "cma":
            self._open_contest("decisions", self._new_filter())
        elif front.tally.held:
            self._open_contest("decisions", self._coast(trusted.copy(), gain, count))
        if self.failures <= len(PROBE_TURNS) or self.failures % 5 == 0:
            self._probe(gain * np.exp(2j * np.pi * PROBE_TURNS[self.failures % len(PROBE_TURNS)]))

    def _probe(self, gain: complex) -> None:
        """Run the trusted filter over the block again, and fit its gain by least squares."""
        for _ in range(3):
            probe = self._coast(self.trusted.copy(), gain, 0)
            probe.line = self.checkpoint.line
            for v in self.windows:
                probe.run(v, -1, self.fits, adapt=False)
            gain *= 1 + probe.tally.correlation / (probe.tally.forward_power or np.inf)
        if probe.tally.fits(self.link) and probe.tally.leads(self.front.tally):
            self._open_contest("decisions", probe)
            self.rival_fits = 1
            if self.link.axes == 2:
                self._promote()

    def _is_idle(self) -> bool:
        decisions, half = np.array(self.decisions), len(self.decisions) // 2
        allowed = int(BLOCK // 16 * (1 - self.link.priors @ self.link.priors))
        periods = range(half // 2 + 1, half + 1)
        return any(sum(decisions[k : k + half] != decisions[:half]) <= allowed for k in periods)

    def _trust(self) -> None:
        front, count = self.front, len(self.windows)
        front.widen_range()
        self.trusted, self.trusted_age = self.checkpoint, 1
        self.trusted.low, self.trusted.high, self.trusted.mean = front.low, front.high, front.mean
        if not self.link.bandwidth:
            return
        change = front.tally.turned / count - self.frequency
        earlier = self.frequency_count if JUMP * abs(change) < self.link.bandwidth else 0
        self.frequency_count = min(earlier + count, 8192)
        self.frequency += change * min(4 * count / self.frequency_count, 1)

    def _open_contest(self, kind: str, challenger: _Filter) -> None:
        self.contest, self.challenger, self.contest_energy = kind, challenger, 0.0
        self.rival_fits = self.leads = 0
        self.margins: list[float] = []

    def _has_level_jumped(self) -> bool:
        tally = self.challenger.tally
        if not tally.power:
            return False
        self.contest_energy = self.contest_energy or tally.energy
        return _differ(tally.energy, self.contest_energy)

    def _count_lead(self) -> bool:
        self.leads = self.leads + 1 if self.challenger.tally.leads(self.front.tally) else 0
        return self.leads > 0

    def _has_led_long(self) -> bool:
        return (self.leads - 8) * len(self.windows) >= self.link.span

    def _promote(self) -> None:
        self.front, self.challenger = self.challenger, self.front
        self.front.widen_range()
        self.usual_error = self.front.tally.error / len(self.windows)
        self.contest, self.failures, self.fits = "", 0, 0

    def _new_filter(self) -> _Filter:
        return _Filter(self.link, self.front.line, self.frequency)

    def _coast(self, f: _Filter, gain: complex, symbols: int) -> _Filter:
        f.gain, f.frequency, f.advance = (
            gain * self._rotation(symbols),
            self.frequency,
            self.frequency,
        )
        return f

    def _rotation(self, symbols: int) -> Any:
        return np.exp(2j * np.arctan(self.frequency / 2) * symbols)


def _differ(energy: float, other: float) -> bool:
    return energy > JUMP * other or other > JUMP * energy


def equalize(
    points: Array,
    z: Array,
    taps: int,
    *,
    delay: int,
    training: Array,
    priors: Array | None = None,
    feedback: int = 0,
    carrier: float = 0.0,
    samples_per_symbol: int = 1,
    algorithm: str = "nlms",
    step: float | None = None,
) -> tuple[Array, Array]:
    """Return (soft, indices). RLS takes `step` as its forgetting."""
    hop = samples_per_symbol
    priors = np.full(len(points), 1 / len(points)) if priors is None else priors
    shape = taps, feedback, min((delay + 1) * hop, taps) - 1, taps // hop + 1
    receiver = _Receiver(_Link(points + 0j, priors, *shape, algorithm, step, 2 * np.pi * carrier))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, (taps - 1, 0)), taps)
    windows = windows[hop - 1 :: hop, ::-1]
    soft, indices = np.zeros(len(windows), complex), np.full(len(windows), np.argmin(abs(points)))
    for n in range(delay, len(windows)):
        symbol = training[n - delay] if n - delay < len(training) else -1
        soft[n], indices[n] = receiver.run(windows[n], symbol)
    return soft if np.iscomplexobj(points) or np.iscomplexobj(z) else soft.real, indices
