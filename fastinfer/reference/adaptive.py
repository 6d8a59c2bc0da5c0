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
    before_output: Callable[[Array, Array, Any, bool], Array] = lambda w, *_: w,
) -> Run:
    """Do y = w . v and w = update(w, v, e) for each sample. `before_output` may replace w."""
    dtype = np.result_type(x, d, np.float32)
    padded = np.concatenate([np.zeros((taps - 1, *x.shape[1:]), dtype), x])
    w = np.zeros(padded[:taps].size, dtype) if weights is None else weights.ravel()
    y = np.zeros(len(d), dtype)
    for n in range(len(d)):
        v = padded[n : n + taps][::-1].ravel()
        adapting = adapt is None or adapt[n]
        w = before_output(w, v, d[n], adapting)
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
    **options: Any,
) -> Run:
    """LMS: w <- (1 - leakage) w + step e conj(v), with the mean gradient of each block."""
    gradients = []

    def update(w: Array, v: Array, e: Any) -> Any:
        e = _sign(e) if sign in ("error", "both") else e
        v = _sign(v) if sign in ("data", "both") else v
        gradients.append(e * v.conj())
        if len(gradients) == block:
            w = (1 - leakage) * w + step / block * sum(gradients)
            gradients.clear()
        return w

    return _run(x, d, taps, update, **options)


def nlms(
    x: Array,
    d: Array,
    taps: int,
    step: float = 0.5,
    *,
    eps: float | None = None,
    leakage: float = 0.0,
    **options: Any,
) -> Run:
    """Normalised LMS: w <- (1 - leakage) w + step e conj(v) / (eps + |v|^2)."""
    regulariser = eps or 0.0
    energy_peak = d_peak = d_recent = 0.0
    start_power = 0 if options.get("weights") is None else np.sum(abs(options["weights"]) ** 2)

    def follow_levels(w: Array, v: Array, desired: Any, adapting: bool) -> Array:
        """Take eps from decaying peaks of |v|^2 and |d|^2; clear w if its output runs away."""
        nonlocal regulariser, energy_peak, d_peak, d_recent
        energy, power = float(np.vdot(v, v).real), float(abs(desired)) ** 2
        slow = 1 - 2**-16 if energy else 1
        energy_peak = max(energy_peak * slow, energy)
        d_peak = max(d_peak * slow, power)
        d_recent = max(d_recent * (1 - 1 / (4 * taps + 256)), power)
        regulariser = float(np.float32(0.01)) * energy_peak
        regulariser *= min(1000 * d_recent / d_peak, 1) if d_peak else 1
        runaway = adapting and abs(w @ v) ** 2 > 16 * (d_peak + start_power * energy)
        return 0 * w if runaway else w

    def update(w: Array, v: Array, e: Any) -> Any:
        energy = np.vdot(v, v).real + regulariser
        return (1 - leakage) * w + (step * e / energy * v.conj() if energy else 0)

    if eps is None:
        options["before_output"] = follow_levels
    return _run(x, d, taps, update, **options)


def rls(
    x: Array, d: Array, taps: int, forgetting: float = 0.999, *, delta: float, **options: Any
) -> Run:
    """Exponentially weighted RLS from P = I / delta. It has no bound on P, so it winds up."""
    p: Array = np.eye(taps * x[0].size, dtype=np.result_type(x, d, np.float32)) / delta

    def update(w: Array, v: Array, e: Any) -> Any:
        nonlocal p
        k = p @ v.conj() / (forgetting + v @ p @ v.conj())
        p = (p - np.outer(k, v @ p)) / forgetting
        return w + k * e

    return _run(x, d, taps, update, **options)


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
