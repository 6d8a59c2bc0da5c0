"""One filter of the equaliser, a symbol at a time. RLS has no bound on P here."""

import copy
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

BLOCK, WARM_UP, LEAD, JUMP = 64, 64, 0.6, 4.0


@dataclass
class Link:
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
        self.es = float(priors @ abs(points) ** 2)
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
class Tally:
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

    def fits(self, link: Link) -> bool:
        return self.error < link.lock_error * len(self.energies) and self.listens

    def leads(self, front: "Tally") -> bool:
        is_deaf = front.error < LEAD * front.power and not front.listens
        return self.error < LEAD * front.error or (is_deaf and self.listens)


class Filter:
    """y = w . (gain v, past decisions)."""

    def __init__(self, link: Link, line: Array, frequency: float = 0.0) -> None:
        self.link, self.line = link, line
        self.w: Array = np.zeros(link.taps + link.feedback, complex)
        self.p: Array | None = None
        self.gain, self.frequency, self.advance = 1 + 0j, frequency, frequency
        self.warm, self.trained, self.slow = 0, False, False
        self.age, self.block_age, self.level, self.peaks = 0, 0, 0.0, np.zeros(3)
        self.low, self.high, self.mean = 0.0, np.inf, 0.0
        self.tally = Tally()

    def copy(self) -> "Filter":
        other = copy.copy(self)
        other.w, other.tally = self.w.copy(), Tally()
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
        energy, u = float(np.vdot(v, v).real), np.concatenate([v, self.line])
        y, forward = complex(self.w @ u), complex(self.w[: link.taps] @ v)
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
            self._turn(min(max(float(lag), -2), 2) * (adapt and in_range))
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
            elif self.high < np.inf:
                mean = max(mean, self.high)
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
        growth = 1 + len(energies) / (4 * self.link.span + BLOCK) if self.tally.held else 2
        self.high = max(self.high * 0.98, min(max(energies), self.high * growth))
        self.mean += (min(energy, self.high) - self.mean) * len(energies) / (4 * BLOCK)
