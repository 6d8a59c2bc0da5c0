"""One filter of the equaliser, a symbol at a time. RLS is the textbook's, with no safeguards."""

import copy
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

WARM_UP = 64
_EPS_SHARE = float(np.float32(0.01))


class Link:
    """The settings, and what follows from the constellation."""

    def __init__(self, points: Array, priors: Array, taps: int, hop: int, delay: int) -> None:
        self.points, self.priors, self.taps, self.hop = points, priors, taps, hop
        self.spike, self.span = min((delay + 1) * hop, taps) - 1, taps // hop + 1
        self.es = float(priors @ abs(points) ** 2)
        self.crest = max(abs(points)) ** 2 / self.es
        self.mean = priors @ points if abs(priors @ points) ** 2 > 0.01 * self.es else 0
        s = points - self.mean
        self.worst_crest = max(self.crest, max(abs(s)) ** 2 / (priors @ abs(s) ** 2))
        self.background = points[priors.argmax()] if priors.max() > 0.5 else self.mean
        self.modulus = priors @ abs(s) ** 4 / (priors @ abs(s) ** 2)
        moments = {k: priors @ s**k / (priors @ abs(s) ** k) for k in (2, 4)}
        self.moments = {k: moment for k, moment in moments.items() if abs(moment) > 0.1}
        self.axes = 1 if abs(moments[2]) > 1 - 1e-9 else 2
        distances = abs(points[:, None] - points)
        spacings = np.where(distances > 0, distances, np.inf).min(axis=1)
        self.spacings = spacings
        self.chance_error = self.axes * (priors @ spacings**2) / 12
        self.pitch = 2 * np.arcsin(min(spacings[np.argmax(abs(points))] / max(abs(points)) / 2, 1))

    def modulus_error(self, y: complex, step: float | None) -> Any:
        def error(y: Any) -> Any:
            shortfall = self.modulus - abs(y) ** 2
            return y * (shortfall if step else max(shortfall / self.modulus, -2))

        if self.axes == 2:
            return error(y - self.mean)
        line = np.sqrt(self.moments[2])  # what lies across it is all error
        u = (y - self.mean) / line
        return line * (error(u.real) - 1j * u.imag * (self.modulus if step else 1))

    def blind_lag(self, y: complex, decision_lag: float) -> Any:
        if self.axes == 1 or self.mean:
            return decision_lag
        for k, moment in self.moments.items():
            return -(y**k / self.es ** (k / 2) * abs(moment) / moment).imag / 4
        return decision_lag


class Filter:
    """y = w . (gain v, past symbols). `_kernels.equalizer.layout` describes the attributes."""

    gain, frequency, advance, warm, spike_power = 1 + 0j, 0.0, 0.0, 0, 0.0
    level, last_energy, age, misfit, fits, stranded, doubt = 0.0, 0.0, 0, 0.0, 0, 0, 0.0
    sound, idle, faint, variant, lead, trial = False, False, False, False, 0.0, 0

    def __init__(
        self, link: Link, feedback: int, carrier: float, algorithm: str, step: float | None
    ) -> None:
        self.link, self.algorithm, self.step = link, algorithm, step
        self.bandwidth = 2 * np.pi * carrier
        self.w, self.line = np.zeros(link.taps + feedback, complex), np.zeros(feedback, complex)
        self.p: Array | None = None
        self.peaks = np.zeros(3)
        self.block: list[tuple[Any, ...]] = []  # (e, d, forward part of y, energy, calm, advance)

    def copy(self, **changes: Any) -> "Filter":
        other = copy.copy(self)
        vars(other).update(changes, w=self.w.copy(), block=[])
        return other

    @property
    def knows_level(self) -> bool:
        return bool(self.age > 2 * self.link.span + 16 * (self.link.worst_crest - 1))

    def run(self, v: Array, symbol: int, guarded: bool) -> tuple[complex, int]:
        """Take one window, with its training symbol or -1."""
        link, training, energy = self.link, symbol >= 0, float(np.vdot(v, v).real)
        blind = self.algorithm == "cma" and not training and not (len(self.line) and self.fits > 1)
        resting = self.idle and not training
        if self.algorithm == "rls" and len(self.line) and self.p is None and energy:
            self.gain = np.sqrt(link.taps * link.es / energy)
        if self.warm < WARM_UP and training:
            self.warm, self.w[link.spike] = WARM_UP, 0
        elif self.warm < WARM_UP and v[link.spike]:
            self.warm += 1
            self.spike_power += (abs(v[link.spike]) ** 2 - self.spike_power) / self.warm
            self.w[link.spike] = np.sqrt(link.es / self.spike_power) / abs(self.gain)

        u = np.concatenate([self.gain * v, self.line])
        y, forward = self.w @ u, self.w[: link.taps] @ u[: link.taps]
        index = int(np.argmin(abs(y - link.points)))
        d = link.points[symbol if training else index]
        room, guarded = 16 * link.hop / link.taps, guarded and self.knows_level
        floor = self.level / (3 + room * link.crest)
        is_calm = not guarded or energy <= self.level * (3 + room * link.worst_crest)
        is_faint = guarded and not training and (self.faint or energy <= floor)
        in_range = energy > 0 and is_calm and not is_faint
        if in_range and not resting and self.algorithm == "rls":
            self._least_squares(u, d - y)
        elif in_range and not resting and self.warm == WARM_UP:
            y, forward = (0j, 0j) if self._descend(u, y, d, training, blind) else (y, forward)
        self.line = np.append(d, self.line)[:-1]
        news = d - link.background if training else d
        self.block.append((d - y, news, forward, energy, is_calm, self.advance))
        if training and not self.idle:
            shows_phase = bool(link.moments or link.mean)
            reach = max(0.49 * link.spacings[symbol], abs(d) / 2 * shows_phase)
            self.doubt += (float(abs(d - y) > reach) - self.doubt) / 4

        if self.bandwidth or blind or resting:
            lag = ((d - y) * np.conj(forward)).imag / (link.es * max(link.crest / 3, 1))
            if blind and not (resting or (self.bandwidth and self.fits)):
                lag = link.blind_lag(y, lag)
            self._turn(min(max(lag, -2), 2) * in_range, training)
        return y, index

    def _least_squares(self, u: Array, e: complex) -> None:
        forgetting, p = self.step or 0.999, self.p
        if p is None:
            p = np.eye(len(u)) * 1000 * forgetting / np.mean(abs(u) ** 2)
        k = p @ u.conj() / (forgetting + u @ p @ u.conj())
        self.p = (p - np.outer(k, u @ p)) / forgetting
        self.w += k * e * (self.warm == WARM_UP)

    def _descend(self, u: Array, y: complex, d: complex, training: bool, blind: bool) -> bool:
        """Do a step of LMS, NLMS or CMA. Tell whether NLMS had to clear its weights first."""
        link, level, has_run_away = self.link, self.level * abs(self.gain) ** 2, False
        balance = np.ones(len(u))
        balance[link.taps :] = 1 if self.step else level / (link.taps * link.es)
        energy = float(balance @ abs(u) ** 2)
        mean = level + float(balance[link.taps :].sum()) * link.es
        youth = len(u) / (self.age + 1)
        step = min(max(10 * youth, 0.005), 0.06) if blind else min(max(20 * youth, 0.1), 0.2)
        step = self.step or ((0.1 if self.variant else 0.5) if training else step)
        if self.algorithm != "nlms":
            step /= 1 if self.step else max(mean, energy / 2)
        elif training or self.step:  # as in `adaptive.nlms`
            decays = 1 - np.array([2**-16, 2**-16, 1 / (4 * len(u) + 256)])
            self.peaks = np.maximum(self.peaks * decays, [energy, abs(d) ** 2, abs(d) ** 2])
            peak, slow, recent = self.peaks
            step /= energy + _EPS_SHARE * peak * (min(1000 * recent / slow, 1) if slow else 1)
            if has_run_away := training and bool(abs(y) ** 2 > 16 * slow):
                self.w[:] = y = 0
        else:
            step /= energy + _EPS_SHARE * max(mean, self.peaks[0])
        balance[link.taps :] *= not blind
        self.w += step * (link.modulus_error(y, self.step) if blind else d - y) * balance * u.conj()
        return has_run_away

    def _turn(self, lag: float, training: bool) -> None:
        bandwidth = self.bandwidth and max(self.bandwidth, training * 8 / (self.age + 64))
        self.gain *= (2 + 1j * self.advance) / (2 - 1j * self.advance)
        self.frequency += bandwidth**2 * lag
        self.advance = self.frequency + (np.sqrt(2) * bandwidth or 0.008) * lag
