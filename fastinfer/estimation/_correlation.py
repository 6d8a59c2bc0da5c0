"""Sample correlations at the first few lags."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.estimation import toeplitz

_MAX_DIRECT_LAGS = 48 * toeplitz.LAG_GROUP  # of real signals; beyond, the FFT is quicker
_COMPLEX_LAG_COST = 3  # in real lags, relative to what the FFT costs
_DIRECT_SPAN = 1 << 19  # samples between two checks for Ctrl-C
_FFT_SPAN = 1 << 15  # samples transformed together: few enough to stay in the cache


def correlation_sums(x: Array, d: Array, lags: int) -> tuple[Array, Array, float]:
    """Return the sums of x[n] conj(x[n-k]), of d[n] conj(x[n-k]) and of |d[n]|^2, as doubles."""
    dtype = np.promote_types(x.dtype, d.dtype)
    double = np.promote_types(dtype, np.float64)
    lag_cost = _COMPLEX_LAG_COST if dtype.kind == "c" else 1
    if lags * lag_cost > _MAX_DIRECT_LAGS:
        with np.errstate(all="ignore"):
            return _by_fft(x, d, lags, double)
    x, d = x.astype(dtype, copy=False), d.astype(dtype, copy=False)
    sums = np.zeros((2, lags + toeplitz.SPARE_LAGS), double)
    kernel = toeplitz.correlate(dtype)
    energy = 0.0
    for span in _parallel.spans(len(x), _DIRECT_SPAN):
        energy += kernel(x, d, span.start, span.stop, sums)
    return sums[0, :lags], sums[1, :lags], energy


def _by_fft(x: Array, d: Array, lags: int, dtype: np.dtype) -> tuple[Array, Array, float]:
    """Correlate by overlap-save, adding up the frames' cross-spectra before one inverse FFT.

    A frame holds `hop` new samples after `lags` earlier ones. In one factor those are zero, so
    the circular correlation is the linear one at the lags wanted.
    """
    from scipy import fft

    forward, inverse = (fft.fft, fft.ifft) if dtype.kind == "c" else (fft.rfft, fft.irfft)
    # A longer frame wastes less on the overlap, and costs more for each sample.
    least_size = min(max(4 * lags, 512), len(x) + lags)
    size = 1 << (least_size - 1).bit_length()
    hop = size - lags
    spectra, energy = np.zeros(()), 0.0
    for span in _parallel.spans(len(x), hop * max(_FFT_SPAN // size, 1)):
        frame_count = math.ceil((span.stop - span.start) / hop)
        history = min(lags, span.start)
        padded = np.zeros((2, lags + frame_count * hop), dtype)
        end = lags + span.stop - span.start
        padded[0, lags - history : end] = x[span.start - history : span.stop]
        padded[1, lags:end] = d[span]
        energy += np.vdot(padded[1], padded[1]).real
        frames = np.zeros((2, frame_count, size), dtype)
        frames[:, :, lags:] = padded[:, lags:].reshape(2, frame_count, hop)
        input_spectra = forward(sliding_window_view(padded[0], size)[::hop])
        spectra = spectra + np.einsum("ijk,jk->ik", forward(frames), input_spectra.conj())
    sums = inverse(spectra, size)
    return sums[0, :lags], sums[1, :lags], energy
