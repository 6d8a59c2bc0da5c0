"""The equaliser, for one call: the recovery around the filters of `equalizer_filter`.

`_kernels.equalizer.recovery` gives the reason for each number.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.reference.equalizer_filter import BLOCK, JUMP, LEAD, WARM_UP, Filter, Link, Tally

Array: TypeAlias = NDArray[Any]

PROBE_TURNS = 0, 0, 0, 0, 1 / 16, -1 / 16, 0, 1 / 8


class _Receiver:
    """The front filter, with its checkpoint, the trusted filter and a challenger."""

    contest: str  # "decisions", "training", "step" or none
    rival_fits: int
    blocks: int
    margin: float
    usual_error: float

    def __init__(self, link: Link) -> None:
        self.link, self.recovers = link, link.step is None
        self.front = Filter(link, np.zeros(link.feedback, complex))
        self.checkpoint = self.trusted = self.challenger = self.front.copy()
        self.windows: list[Array] = []
        self.symbols = [0] * BLOCK  # the last ones, known or decided
        self.progress = self.fits = self.failures = self.stranded = self.trusted_age = 0
        self.training, self.usual_error, self.last_energy = False, np.inf, 0.0
        self.frequency, self.frequency_count, self.untrained = 0.0, 0, 0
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
        elif training and self.untrained >= BLOCK:
            self._start_block()
        self.untrained = 0 if training else self.untrained + 1
        y, index = self.front.run(v, symbol, self.fits)
        if self.contest:
            self.challenger.run(v, symbol, self.fits)
        self.windows.append(v)
        self.symbols = [*self.symbols[1:], symbol if training else index]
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
        self.windows, self.progress = [], 0
        for f in self.front, self.challenger:
            f.tally, f.block_age = Tally(), f.age
        self.checkpoint = self.front.copy()

    def _judge_training(self) -> None:
        link, tally, rival = self.link, self.front.tally, self.challenger.tally
        error = tally.error / len(self.windows)
        is_usual = error <= max(min(4 * self.usual_error, link.es), link.lock_error / 16)
        is_idle = self.trusted_age and self._is_idle()
        if is_usual and tally.error < LEAD * tally.power and not is_idle:
            self._trust()
        elif max(tally.energies) > self.front.high:
            self.front.widen_range()
        if is_usual:
            self.usual_error = 0.75 * min(self.usual_error, link.es) + 0.25 * error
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
            is_stuck = link.algorithm == "rls" or not tally.error < LEAD * tally.power
            is_clear = 16 * rival.error < tally.error or (is_stuck and self.leads > 2)
            has_won = is_clear and rival.error < LEAD * rival.power
            if has_won or (is_stuck and self._has_led_long()):
                self._promote()

    def _compare_steps(self) -> None:
        front, other = self.front, self.challenger
        other.low, other.high, other.mean = front.low, front.high, front.mean
        if self.contest == "step":
            fast, slow = (other, front) if front.slow else (front, other)
            gain = (1 if front.slow else 0.9) * fast.tally.error - slow.tally.error
            self.margin, self.blocks = self.margin * 7 / 8 + gain, self.blocks + 1
            if not front.slow and self.blocks < 8:
                return
            self.front, self.challenger = (slow, fast) if self.margin > 0 else (fast, slow)
            if self.front.slow:
                return
        self._open_contest("step", self.front.copy())
        self.challenger.slow = not self.front.slow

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
        symbols, half = np.array(self.symbols), BLOCK // 2
        allowed = int(BLOCK // 16 * (1 - self.link.priors @ self.link.priors))
        periods = range(half // 2 + 1, half + 1)
        return any(sum(symbols[k : k + half] != symbols[:half]) <= allowed for k in periods)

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

    def _open_contest(self, kind: str, challenger: Filter) -> None:
        self.contest, self.challenger, self.contest_energy = kind, challenger, 0.0
        self.rival_fits, self.leads, self.blocks, self.margin = 0, 0, 0, 0.0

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

    def _new_filter(self) -> Filter:
        return Filter(self.link, self.front.line, self.frequency)

    def _coast(self, f: Filter, gain: complex, symbols: int) -> Filter:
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
    receiver = _Receiver(Link(points + 0j, priors, *shape, algorithm, step, 2 * np.pi * carrier))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, (taps - 1, 0)), taps)
    windows = windows[hop - 1 :: hop, ::-1]
    soft, indices = np.zeros(len(windows), complex), np.full(len(windows), np.argmin(abs(points)))
    for n in range(delay, len(windows)):
        symbol = training[n - delay] if n - delay < len(training) else -1
        soft[n], indices[n] = receiver.run(windows[n], symbol)
    return soft if np.iscomplexobj(points) or np.iscomplexobj(z) else soft.real, indices
