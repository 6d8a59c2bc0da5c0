"""An odd-frequency real FFT that kernels can call, made for convolution.

A row of 2B real numbers is the polynomial x(t). Its spectrum holds x(r) for the B roots of
r^B = i; the other roots of r^2B = -1 give the conjugates. These are the frequencies halfway
between those of the usual DFT, so no bin is special. A product of spectra is a negacyclic
convolution, whose wrapped part changes sign; overlap-save discards that part anyway.

Modulo t^B - i the row is the complex vector (first half) + i (second half), and a spectrum is
packed in the same way. Each radix-2 stage splits t^2n - c^2 into t^n - c and t^n + c. It reads the
two halves of its input and interleaves the results (the constant geometry of Pease, 1968), so all
stages are one loop. The bins come out in the order of `frequencies`.
"""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.shuffle import evens, odds, zip_high, zip_low
from fastinfer._kernels.core.simd import fma, lanes, load, store

Floats: TypeAlias = NDArray[np.float32]


def _angles(bins: int) -> list[NDArray[np.float64]]:
    """Return the angles of c in the factors t^n - c, before each stage and after the last."""
    stages = [np.array([np.pi / 2])]
    while len(stages[-1]) < bins:
        stages.append((stages[-1][:, None] / 2 + [0, np.pi]).ravel())
    return stages


@functools.cache
def frequencies(bins: int) -> NDArray[np.float64]:
    """Return the frequency of each bin, in radians a sample between -pi and pi."""
    return np.pi - (_angles(bins)[-1] + np.pi) % (2 * np.pi)


def rising_order(bins: int) -> NDArray[np.intp]:
    """Return the bins sorted by the magnitude of their frequency."""
    return np.argsort(abs(frequencies(bins)))


def unpack(packed: NDArray[np.float32]) -> NDArray[np.complex64]:
    """Turn (..., 2B) spectra into (..., B) complex ones at rising positive frequencies."""
    real, imaginary = np.split(packed, 2, axis=-1)
    bins = real.shape[-1]
    spectra = real + 1j * np.where(frequencies(bins) < 0, -imaginary, imaginary)
    return np.asarray(spectra[..., rising_order(bins)], np.complex64)


def pack(spectra: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Undo `unpack`."""
    bins = spectra.shape[-1]
    spectra = spectra[..., np.argsort(rising_order(bins))]
    imaginary = np.where(frequencies(bins) < 0, -spectra.imag, spectra.imag)
    return np.concatenate([spectra.real, imaginary], axis=-1)


def first_halves(packed: NDArray[Any]) -> NDArray[np.float64]:
    """Return the first B samples of the rows that have these spectra. For use outside kernels."""
    real, imaginary = np.split(packed, 2, axis=-1)
    bins = real.shape[-1]
    by_angle = np.argsort(_angles(bins)[-1])
    twiddles = np.exp(-0.5j * np.pi * np.arange(bins) / bins) / bins
    return (np.fft.fft((real + 1j * imaginary)[..., by_angle]) * twiddles).real


@functools.cache
def make_plan(bins: int) -> NDArray[np.float32]:
    """Return, flat, four rows of scratch and then each stage's B / 2 cosines and B / 2 sines."""
    angles = np.array([np.resize(stage / 2, bins // 2) for stage in _angles(bins)[:-1]])
    twiddles = np.hstack([np.cos(angles), np.sin(angles)])
    return np.append(np.zeros(8 * bins), twiddles).astype(np.float32)


@borrowing
def forward(plan: Floats, source: Floats, target: Floats) -> None:
    """Put the spectra of `source` in `target`, which may be the same. Both are (2B,) or (2, 2B).

    Two rows take little longer than one, since a stage of one row mostly waits for the last.
    """
    _forward(plan, source.shape[-1] >> 1, reals(source, 0), reals(target, 0))


@borrowing
def inverse(plan: Floats, source: Floats, target: Floats) -> None:
    """Undo `forward`, stage by stage, but for a factor: the result is B times the rows."""
    _inverse(plan, source.shape[-1] >> 1, reals(source, 0), reals(target, 0))


@outlined
def _forward(plan: Floats, bins: int, source: Floats, target: Floats) -> None:
    half, width = bins >> 1, lanes(source)
    stage, last_stage = 8 * bins, len(plan) - bins  # where their twiddles start
    scratch = 0  # the stages write to the two halves of the plan's scratch by turns
    while stage <= last_stage:  # a `range` would divide by its step
        out = target if stage == last_stage else reals(plan, scratch)
        for n in range(0, len(target) >> 2, width):
            k = n & (half - 1)
            at, to = 4 * n - 3 * k, 4 * n - 2 * k  # k and 2 k in this row
            cr, ci = load(plan, stage + k), load(plan, stage + half + k)
            ar, br = load(source, at), load(source, half + at)
            ai, bi = load(source, bins + at), load(source, bins + half + at)
            plus_re = fma(cr, br, fma(-ci, bi, ar))  # a + c b
            plus_im = fma(cr, bi, fma(ci, br, ai))
            minus_re, minus_im = fma(ar, 2, -plus_re), fma(ai, 2, -plus_im)  # a - c b
            store(out, to, zip_low(plus_re, minus_re))
            store(out, to + width, zip_high(plus_re, minus_re))
            store(out, bins + to, zip_low(plus_im, minus_im))
            store(out, bins + to + width, zip_high(plus_im, minus_im))
        source, scratch, stage = out, 4 * bins - scratch, stage + bins


@outlined
def _inverse(plan: Floats, bins: int, source: Floats, target: Floats) -> None:
    half, width = bins >> 1, lanes(source)
    stage, last_stage = len(plan) - bins, 8 * bins
    scratch = 0
    while stage >= last_stage:
        out = target if stage == last_stage else reals(plan, scratch)
        for n in range(0, len(target) >> 2, width):
            k = n & (half - 1)
            at, to = 4 * n - 2 * k, 4 * n - 3 * k
            cr, ci = load(plan, stage + k), load(plan, stage + half + k)
            re0, re1 = load(source, at), load(source, at + width)
            im0, im1 = load(source, bins + at), load(source, bins + at + width)
            plus_re, minus_re = evens(re0, re1), odds(re0, re1)
            plus_im, minus_im = evens(im0, im1), odds(im0, im1)
            dr, di = plus_re - minus_re, plus_im - minus_im  # 2 c b
            store(out, to, plus_re + minus_re)  # 2 a
            store(out, bins + to, plus_im + minus_im)
            store(out, half + to, fma(dr, cr, di * ci))  # 2 b
            store(out, bins + half + to, fma(di, cr, -(dr * ci)))
        source, scratch, stage = out, 4 * bins - scratch, stage - bins
