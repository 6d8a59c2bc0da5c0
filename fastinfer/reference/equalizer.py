"""The equaliser, for one call: the recovery around the filters of `equalizer_filter`.

`evidence` and `recovery` in `_kernels.equalizer` give the reason for each number.
"""

import numpy as np

from fastinfer.reference.equalizer_filter import Array, Filter, Link

BLOCK, LEAD, JUMP = 64, 0.6, 4.0


class _Verdict:
    """What a block shows about a filter, which is brought up to date with it."""

    def __init__(self, f: Filter, training: bool, is_repeated: bool) -> None:
        link, count = f.link, len(f.block)
        e, d, forward, energies, calm, advances = map(np.array, zip(*f.block, strict=True))
        if calm.any() and f.level / JUMP <= energies[calm].mean() <= f.level * JUMP:
            energies = energies[calm]  # the others held impulses
        self.error, power, self.energy = np.mean(abs(e) ** 2), np.mean(abs(d) ** 2), energies.mean()
        self.frequency, f.block = advances.mean(), []
        across, forward_power = (e * forward.conj()).imag, np.mean(abs(forward) ** 2)
        self.listens = self.error < LEAD * power and JUMP * forward_power > power
        other = 2 * np.mean(across**2) / forward_power if self.listens else link.chance_error
        f.misfit = max(self.error, other) / link.chance_error
        f.fits = f.fits + 1 if f.misfit < 0.5 else 0
        f.sound = f.fits > 0 or (training and self.listens)
        f.idle = f.sound and is_repeated

        knows_level = f.knows_level
        has_jumped = knows_level and not f.level / JUMP <= self.energy <= f.level * JUMP
        f.stranded = f.stranded + count if has_jumped else 0
        f.faint = has_jumped and self.energy < f.level and not f.sound
        self.has_new_level = f.stranded > link.span + 2 * BLOCK
        is_confirmed = self.has_new_level and (training or f.sound)
        if is_typical := self.energy > 0 and not f.idle and (is_confirmed or not has_jumped):
            f.age += count
            earlier = f.last_energy if knows_level else self.energy
            memory = min(f.age, max(256, 16 * link.worst_crest))
            f.level += (earlier - f.level) * min(count / memory, 1)
        f.last_energy = self.energy if is_typical else f.level


class _Receiver:
    """The front filter, its rivals, and the trusted filter."""

    def __init__(self, blank: Filter) -> None:
        self.blank, self.front, self.link = blank, blank.copy(), blank.link
        self.rivals: dict[str, Filter] = {}
        self.trusted: Filter | None = None
        self.symbols = [0] * BLOCK  # the last decisions
        self.recovers, self.training, self.progress = blank.step is None, False, 0
        self.usual_error, self.failures = self.link.es, 0
        self.drift, self.frequency, self.frequency_count = 0.0, 0.0, 0

    def run(self, v: Array, symbol: int) -> tuple[complex, int]:
        if (symbol >= 0) != self.training and 2 * self.progress >= BLOCK:
            self._end_block()
        self.training = symbol >= 0
        self.recovers |= self.blank.algorithm == "rls" and not self.training
        for rival in self.rivals.values():
            rival.run(v, symbol, self.recovers)
        y, index = self.front.run(v, symbol, self.recovers)
        self.symbols = [*self.symbols[1:], index]
        self.progress += 4 if self.training else 1
        if self.progress >= BLOCK:
            self._end_block()
        return y, index

    def _end_block(self) -> None:
        self.progress, count = 0, len(self.front.block)
        chance_of_silence = (self.link.priors @ (self.link.points == self.link.background)) ** count
        if chance_of_silence > 1e-6 and not any(d for _, d, *_ in self.front.block):
            return
        is_repeated = self.trusted is not None and self._is_idle()
        verdict = _Verdict(self.front, self.training, is_repeated)
        for role in "twin", "probe", "fresh":
            if rival := self.rivals.get(role):
                its_verdict = _Verdict(rival, self.training, is_repeated)
                if self._wins(role, its_verdict, verdict, count):
                    plain = self.rivals.get("twin") if self.front.variant else self.front
                    self.rivals = {"twin": plain} if plain and rival.variant else {}
                    self.front, verdict = rival, its_verdict
                    if plain:
                        plain.lead = 0.0
        if self.blank.bandwidth:
            self._review_carrier(verdict, count)
        if self.recovers:
            self._field_rivals(verdict, self._review_front(verdict))

    def _is_idle(self) -> bool:
        symbols, half = np.array(self.symbols), BLOCK // 2
        allowed = int(half / 8 * (1 - self.link.priors @ self.link.priors))
        periods = range(half // 2 + 1, half + 1)
        return any(sum(symbols[k : k + half] != symbols[:half]) <= allowed for k in periods)

    def _wins(self, role: str, its: _Verdict, fronts: _Verdict, count: int) -> bool:
        rival, is_twin = self.rivals[role], role == "twin"
        if self.training:
            share, enough = (0.9, 4) if is_twin and rival.variant else (1 if is_twin else LEAD, 1)
            saved = (share * fronts.error - its.error) * count
            rival.lead, rival.trial = max(rival.lead + saved, 0), rival.trial + count
            is_ready = its.listens and (is_twin or rival.age > len(rival.w))
            return bool(is_ready and saved > 0 and rival.lead > enough * its.error * count)
        is_audible = self.trusted is None or its.energy > self.trusted.level / 16
        is_better = rival.misfit < (0.7 if self.front.fits else LEAD) * self.front.misfit
        is_needed = fronts.has_new_level and is_audible and (is_better or self.trusted is None)
        must_wait = role == "fresh" and rival.spike_power > 0 and self.trusted is not None
        return bool(is_needed or (is_better and rival.fits > must_wait))

    def _review_carrier(self, verdict: _Verdict, count: int) -> None:
        front, change = self.front, verdict.frequency - self.frequency
        self.drift += 2 * np.arctan((self.frequency + change * front.sound) / 2) * count
        if front.sound:
            earlier = self.frequency_count if 4 * abs(change) < front.bandwidth else 0
            self.frequency_count = min(earlier + count, 8192)
            self.frequency += change * min(4 * count / self.frequency_count, 1)
        elif front.faint and not self.training:
            front.frequency = front.advance = self.frequency

    def _review_front(self, verdict: _Verdict) -> bool:
        front, chance_error = self.front, self.link.chance_error
        is_usual = verdict.error < max(4 * self.usual_error, chance_error / 32)
        self.usual_error *= 1.05 if front.sound and not is_usual else 1
        is_good = is_usual and (front.sound if self.training else front.fits > 1)
        is_worse = LEAD * front.misfit * chance_error > self.usual_error or not verdict.listens
        has_failed = (
            not is_good if self.training else not front.fits and (is_worse or front.stranded)
        )
        if is_good and not front.idle:
            self.usual_error = min(
                0.75 * self.usual_error + 0.25 * verdict.error, 2 * verdict.error
            )
        if self.trusted:
            self.trusted.doubt = max(self.trusted.doubt, front.doubt)
        is_doubted = self.trusted is not None and self.trusted.doubt >= 0.5
        if (is_good or (self.training and front.sound and is_doubted)) and not front.idle:
            self.trusted, self.drift = front.copy(), 0.0
        self.failures = self.failures + 1 if has_failed else 0
        return bool(has_failed)

    def _field_rivals(self, verdict: _Verdict, has_failed: bool) -> None:
        link, front, trusted, algorithm = self.link, self.front, self.trusted, self.blank.algorithm
        twin, fresh, self.rivals = self.rivals.get("twin"), self.rivals.get("fresh"), {}
        start = {"line": front.line, "frequency": self.frequency, "advance": self.frequency}
        front.variant &= self.training
        if self.training and algorithm != "rls" and not front.variant and _is_due(twin):
            twin = front.copy(variant=True, lead=0.0, trial=0)
        if self.training and twin:
            self.rivals["twin"] = twin
        if has_failed and fresh and not _is_due(fresh) and (fresh.sound or not fresh.stranded):
            self.rivals["fresh"] = fresh
        elif has_failed and (self.training or algorithm == "cma" or not trusted):
            is_rls = algorithm == "rls"
            self.rivals["fresh"] = self.blank.copy(**start, variant=is_rls, doubt=front.doubt)

        has_rings = link.axes == 2 and min(abs(link.points)) < 0.99 * max(abs(link.points))
        blocks = self.failures if link.moments or link.mean else 0 if front.idle else front.fits
        turns = blocks // 4 if has_rings and blocks % 4 == 0 else 0
        if (has_failed or turns) and trusted and verdict.energy and not self.training:
            level = verdict.energy if has_failed else trusted.level
            pitches = (turns + 1) // 2 * (1 if turns % 2 else -1)
            angle = self.drift + (pitches * link.pitch + np.pi / 4) % (np.pi / 2) - np.pi / 4
            start["gain"] = trusted.gain * np.sqrt(trusted.level / level) * np.exp(1j * angle)
            self.rivals["probe"] = trusted.copy(
                **start, level=level, last_energy=level, fits=0, variant=False
            )


def _is_due(rival: Filter | None) -> bool:
    return not rival or (rival.trial > 8 * len(rival.w) + BLOCK and not rival.lead)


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
    priors = np.full(len(points), 1 / len(points)) if priors is None else priors
    link = Link(points + 0j, priors, taps, samples_per_symbol, delay)
    receiver = _Receiver(Filter(link, feedback, carrier, algorithm, step))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, (taps - 1, 0)), taps)
    windows = windows[samples_per_symbol - 1 :: samples_per_symbol, ::-1]
    soft, indices = np.zeros(len(windows), complex), np.full(len(windows), np.argmin(abs(points)))
    for n in range(delay, len(windows)):
        symbol = training[n - delay] if n - delay < len(training) else -1
        soft[n], indices[n] = receiver.run(windows[n], symbol)
    return soft if np.iscomplexobj(points) or np.iscomplexobj(z) else soft.real, indices
