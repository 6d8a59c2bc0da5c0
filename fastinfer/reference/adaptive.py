"""The adaptive filters as textbooks write them. Each returns (y, e, final weights).

`x` is (N,) or (N, inputs); the weights are (taps,) or (taps, inputs), newest tap first.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = tuple[Array, Array, Array]


def _run(
    x: Array,
    d: Array,
    taps: int,
    update: Callable[[Array, Array, Any], Array],
    weights: Array | None = None,
    adapt: Array | None = None,
    inspect: Callable[[Array, Array, Any, bool], Array] = lambda w, *_: w,
) -> Run:
    dtype = np.result_type(x, d, np.float32)
    padded = np.concatenate([np.zeros((taps - 1, *x.shape[1:]), dtype), x])
    w = np.zeros(padded[:taps].size, dtype) if weights is None else weights.ravel()
    y = np.zeros(len(d), dtype)
    for n in range(len(d)):
        v, adapting = padded[n : n + taps][::-1].ravel(), adapt is None or adapt[n]
        w = inspect(w, v, d[n], adapting)
        y[n] = w @ v
        if adapting:
            w = update(w, v, d[n] - y[n])
    return y, d - y, w.reshape(taps, *x.shape[1:])


def _sign(z: Any) -> Any:
    return np.sign(z.real) + 1j * np.sign(z.imag) if np.iscomplexobj(z) else np.sign(z)


def lms(
    x: Array,
    d: Array,
    taps: int,
    step: float,
    *,
    leakage: float = 0.0,
    sign: str | None = None,
    block: int = 1,
    **start: Any,
) -> Run:
    gradients = []

    def update(w: Array, v: Array, e: Any) -> Any:
        e = _sign(e) if sign in ("error", "both") else e
        v = _sign(v) if sign in ("data", "both") else v
        gradients.append(e * v.conj())
        if len(gradients) == block:
            w = (1 - leakage) * w + step / block * sum(gradients)
            gradients.clear()
        return w

    return _run(x, d, taps, update, **start)


def nlms(
    x: Array,
    d: Array,
    taps: int,
    step: float = 0.5,
    *,
    eps: float | None = None,
    leakage: float = 0.0,
    **start: Any,
) -> Run:
    floor, energy_peak, d_peak, d_recent = eps or 0.0, 0.0, 0.0, 0.0
    start_power = 0 if start.get("weights") is None else np.sum(abs(start["weights"]) ** 2)

    def guard(w: Array, v: Array, desired: Any, adapting: bool) -> Array:
        nonlocal floor, energy_peak, d_peak, d_recent
        energy, power = float(np.vdot(v, v).real), float(abs(desired)) ** 2
        slow = 1 - 2**-16 if energy else 1
        energy_peak, d_peak = max(energy_peak * slow, energy), max(d_peak * slow, power)
        d_recent = max(d_recent * (1 - 1 / (4 * taps + 256)), power)
        floor = float(np.float32(0.01)) * energy_peak
        floor *= min(1000 * d_recent / d_peak, 1) if d_peak else 1
        runaway = adapting and abs(w @ v) ** 2 > 16 * (d_peak + start_power * energy)
        return 0 * w if runaway else w

    def update(w: Array, v: Array, e: Any) -> Any:
        energy = np.vdot(v, v).real + floor
        return (1 - leakage) * w + (step * e / energy * v.conj() if energy else 0)

    if eps is None:
        start["inspect"] = guard
    return _run(x, d, taps, update, **start)


def rls(
    x: Array, d: Array, taps: int, forgetting: float = 0.999, *, delta: float, **start: Any
) -> Run:
    """Without the bound on P, so this one does wind up."""
    p: Array = np.eye(taps * x[0].size, dtype=np.result_type(x, d, np.float32)) / delta

    def update(w: Array, v: Array, e: Any) -> Any:
        nonlocal p
        k = p @ v.conj() / (forgetting + v @ p @ v.conj())
        p = (p - np.outer(k, v @ p)) / forgetting
        return w + k * e

    return _run(x, d, taps, update, **start)


def learning_curve(
    system: Array, step: float, *, samples: int, runs: int, snr_db: float, rng: np.random.Generator
) -> Array:
    """Return the mean squared error of LMS on white input, all runs at once."""
    taps, mse = len(system), np.empty(samples)
    x = rng.standard_normal((samples + taps - 1, runs))
    noise_rms = np.linalg.norm(system) * 10 ** (-snr_db / 20)
    w = np.zeros((taps, runs))
    for n in range(samples):
        v = x[n : n + taps][::-1]
        e = system @ v + noise_rms * rng.standard_normal(runs) - (w * v).sum(axis=0)
        w += step * e * v
        mse[n] = np.mean(e**2)
    return mse
