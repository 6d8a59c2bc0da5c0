"""The adaptive filters' baselines: textbook loops, compiled by Numba with reassociation.

`x` starts with taps - 1 zeros, and the weights are oldest tap first, so that each window is a
contiguous slice. Each function returns the errors.
"""

import numba
import numpy as np

compiled = numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy", cache=True)


@compiled
def lms(x, d, taps, step):
    w, y, e = np.zeros(taps, d.dtype), np.empty_like(d), np.empty_like(d)
    for n in range(len(d)):
        v, output = x[n : n + taps], d.dtype.type(0)
        for k in range(taps):
            output += w[k] * v[k]
        y[n], e[n] = output, d[n] - output
        gain = step * (d[n] - output)
        for k in range(taps):
            w[k] += gain * np.conj(v[k])
    return e


@compiled
def nlms(x, d, taps, step, eps):
    w, y, e = np.zeros(taps, d.dtype), np.empty_like(d), np.empty_like(d)
    for n in range(len(d)):
        v, output, energy = x[n : n + taps], d.dtype.type(0), eps
        for k in range(taps):
            output += w[k] * v[k]
            energy += (v[k] * np.conj(v[k])).real
        y[n], e[n] = output, d[n] - output
        gain = step / energy * (d[n] - output)
        for k in range(taps):
            w[k] += gain * np.conj(v[k])
    return e


@compiled
def rls(x, d, taps, forgetting, delta):
    """Real signals only."""
    w, y, e = np.zeros(taps, d.dtype), np.empty_like(d), np.empty_like(d)
    zero, one = d.dtype.type(0), d.dtype.type(1)
    p, u, growth = np.eye(taps).astype(d.dtype) / delta, np.empty_like(w), one / forgetting
    for n in range(len(d)):
        v, output, denominator = x[n : n + taps], zero, forgetting
        for i in range(taps):
            total = zero
            for j in range(taps):
                total += p[i, j] * v[j]
            u[i] = total
        for i in range(taps):
            output += w[i] * v[i]
            denominator += v[i] * u[i]
        y[n], e[n] = output, d[n] - output
        inverse = one / denominator
        for i in range(taps):
            gain = u[i] * inverse
            w[i] += gain * (d[n] - output)
            for j in range(taps):
                p[i, j] = (p[i, j] - gain * u[j]) * growth
    return e


@compiled
def lms_ensemble(system, step, samples, runs, noise_rms, rng):
    """Return the mean squared error of `lms` over runs, drawing each run's signals."""
    taps, mse = len(system), np.zeros(samples)
    for _ in range(runs):
        x, d = rng.standard_normal(samples + taps - 1), noise_rms * rng.standard_normal(samples)
        for k in range(taps):
            past = x[taps - 1 - k :]
            for n in range(samples):
                d[n] += system[k] * past[n]
        mse += lms(x, d, taps, step) ** 2
    return mse / runs
