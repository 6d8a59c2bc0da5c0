"""The equaliser, a symbol at a time.

It has no restarts, and no guard against impulses, dropouts or a new level. Its CMA is the textbook
one: the phase is left as it falls, the signals have no mean, and real signals need real input.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def _default_step(age: int, taps: int, training: bool, blind: bool) -> float:
    if blind:
        return min(max(10 * taps / age, 0.005), 0.06)
    return min(max(20 * taps / age, 0.1), 0.6 if training else 0.2)


def equalize(
    points: Array,
    z: Array,
    taps: int,
    *,
    delay: int,
    training: Array,
    samples_per_symbol: int = 1,
    algorithm: str = "nlms",
    step: float | None = None,
) -> tuple[Array, Array]:
    """Return (soft, indices) for equally likely `points`. RLS takes `step` as its forgetting."""
    hop, es = samples_per_symbol, np.mean(abs(points) ** 2)
    modulus = np.mean(abs(points) ** 4) / es
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, (taps - 1, 0)), taps)
    windows = windows[hop - 1 :: hop, ::-1]
    w, p = np.zeros(taps, np.result_type(points, z)), None
    soft, indices = np.zeros(len(windows), w.dtype), np.zeros(len(windows), np.int64)
    spike, level, age = min((delay + 1) * hop, taps) - 1, 0.0, 0
    for n, v in enumerate(windows):
        sent = n - delay
        trained, warming = 0 <= sent < len(training), not len(training) and 0 <= sent < 64
        if warming:
            w[spike] = np.sqrt(es / np.mean(abs(windows[delay : n + 1, spike]) ** 2))
        soft[n] = y = w @ v
        indices[n] = np.argmin(abs(y - points))
        if sent < 0 or (warming and sent < 63 and algorithm != "rls"):
            continue
        e = points[training[sent] if trained else indices[n]] - y
        blind, energy = algorithm == "cma" and not trained, np.vdot(v, v).real
        if blind:
            e = y * (modulus - abs(y) ** 2 if step else max(1 - abs(y) ** 2 / modulus, -2))
        if algorithm == "rls":
            forgetting = step or 0.999
            p = np.eye(taps) * 1000 * taps / energy * forgetting if p is None else p
            gain = p @ v.conj() / (forgetting + v @ p @ v.conj())
            p = (p - np.outer(gain, v @ p)) / forgetting
            w = w + gain * e * (not warming or sent == 63)
            continue
        age += 1
        level += (energy - level) / min(age, 256)
        size = step or _default_step(age, taps, trained, blind)
        if algorithm == "nlms":
            size /= energy + float(np.float32(0.01)) * level
        elif not step:
            size /= max(level, energy / 2)
        w = w + size * e * v.conj()
    return soft, indices
