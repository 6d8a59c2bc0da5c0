"""A real FFT that kernels can call, made for convolution.

A row of 2B real numbers is the polynomial x(t). Its spectrum holds x(r) for the B roots of
r^B = i; the other roots of r^2B = -1 give the conjugates. These are the frequencies halfway
between those of the usual DFT, so no bin is special, and a product of spectra is a convolution
whose wrapped part changes sign, which overlap-save discards anyway.

Modulo t^B - i the row is the complex vector (first half) + i (second half), and a spectrum is
stored in the same way. Each stage splits t^2n - c^2 into t^n - c and t^n + c. It reads the two
halves of its input and interleaves the results, so all stages are one loop. The bins come out in
the order of `frequencies`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.shuffle import evens, odds, zip_high, zip_low
from fastinfer._kernels.core.simd import fma, lanes, load, store


def _angles(bins: int) -> list[NDArray[np.float64]]:
    """Return the angles of c in the factors t^n - c, before each stage and after the last."""
    stages = [np.array([np.pi / 2])]
    while len(stages[-1]) < bins:
        stages.append((stages[-1][:, None] / 2 + [0, np.pi]).ravel())
    return stages


def frequencies(bins: int) -> NDArray[np.float64]:
    """Return the frequency of each bin, in radians a sample between -pi and pi."""
    return np.pi - (_angles(bins)[-1] + np.pi) % (2 * np.pi)


def plan(bins: int) -> NDArray[np.float64]:
    """Return two rows of working space, then the roots c of each stage, as one flat array."""
    angles = np.array([np.resize(stage / 2, bins // 2) for stage in _angles(bins)[:-1]])
    return np.append(np.zeros(4 * bins), np.hstack([np.cos(angles), np.sin(angles)]))


def first_halves(spectra: NDArray[Any]) -> NDArray[np.float64]:
    """Return the first halves of the rows that have these spectra. For use outside kernels."""
    real, imaginary = np.split(spectra, 2, axis=-1)
    bins = real.shape[-1]
    rising = np.argsort(_angles(bins)[-1])
    twist = np.exp(-0.5j * np.pi * np.arange(bins) / bins) / bins
    return (np.fft.fft((real + 1j * imaginary)[..., rising]) * twist).real


@borrowing
def forward(plan: Any, source: Any, target: Any) -> None:
    """Put the spectrum of the row `source` in the row `target`, which may be the same."""
    bins, width = len(source) >> 1, lanes(source)
    half, spare, last = bins >> 1, 0, len(plan) - bins
    for roots in range(4 * bins, len(plan), bins):
        to = target if roots == last else plan[spare:]
        for k in range(0, half, width):
            cr, ci = load(plan, roots + k), load(plan, roots + half + k)
            ar, br = load(source, k), load(source, half + k)
            ai, bi = load(source, bins + k), load(source, bins + half + k)
            pr, pi = fma(cr, br, fma(-ci, bi, ar)), fma(cr, bi, fma(ci, br, ai))  # a + c b
            mr, mi = fma(ar, 2, -pr), fma(ai, 2, -pi)  # a - c b
            store(to, 2 * k, zip_low(pr, mr))
            store(to, 2 * k + width, zip_high(pr, mr))
            store(to, bins + 2 * k, zip_low(pi, mi))
            store(to, bins + 2 * k + width, zip_high(pi, mi))
        source, spare = to, 2 * bins - spare


@borrowing
def inverse(plan: Any, source: Any, target: Any) -> None:
    """Undo `forward`, stage by stage, but for a factor: the result is B times the row."""
    bins, width = len(source) >> 1, lanes(source)
    half, spare, last = bins >> 1, 0, 4 * bins
    for roots in range(len(plan) - bins, last - 1, -bins):
        to = target if roots == last else plan[spare:]
        for k in range(0, half, width):
            cr, ci = load(plan, roots + k), load(plan, roots + half + k)
            r0, r1 = load(source, 2 * k), load(source, 2 * k + width)
            i0, i1 = load(source, bins + 2 * k), load(source, bins + 2 * k + width)
            pr, mr, pi, mi = evens(r0, r1), odds(r0, r1), evens(i0, i1), odds(i0, i1)
            dr, di = pr - mr, pi - mi
            store(to, k, pr + mr)
            store(to, bins + k, pi + mi)
            store(to, half + k, fma(dr, cr, di * ci))
            store(to, bins + half + k, fma(di, cr, -(dr * ci)))
        source, spare = to, 2 * bins - spare
