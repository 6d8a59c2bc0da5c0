"""Sample correlations at the first few lags."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.estimation import toeplitz

_MOST_DIRECT_LAGS = 48 * toeplitz.LAG_GROUP  # of real signals; transforms are quicker beyond
_DIRECT_SPAN = 1 << 19
_TRANSFORM_SPAN = 1 << 15


def correlation_sums(x: Array, d: Array, lags: int) -> tuple[Array, Array, float]:
    """Return the sums of x[n] conj(x[n-k]), of d[n] conj(x[n-k]) and of |d[n]|^2, as doubles."""
    dtype = np.promote_types(x.dtype, d.dtype)
    wide = np.promote_types(dtype, np.float64)
    if lags * (3 if dtype.kind == "c" else 1) > _MOST_DIRECT_LAGS:
        with np.errstate(all="ignore"):
            return _by_transforms(x, d, lags, wide)
    x, d = x.astype(dtype, copy=False), d.astype(dtype, copy=False)
    sums, kernel = np.zeros((2, lags + toeplitz.SPARE_LAGS), wide), toeplitz.correlate(dtype)
    energy = 0.0
    for start in range(0, len(x), _DIRECT_SPAN):
        energy += kernel(x, d, start, min(start + _DIRECT_SPAN, len(x)), sums)
    return sums[0, :lags], sums[1, :lags], energy


def _by_transforms(x: Array, d: Array, lags: int, dtype: np.dtype) -> tuple[Array, Array, float]:
    """Correlate short frames, which stay in the cache, and add up their spectra."""
    from scipy import fft

    forward, inverse = (fft.fft, fft.ifft) if dtype.kind == "c" else (fft.rfft, fft.irfft)
    size = 1 << (min(max(4 * lags, 512), len(x) + lags) - 1).bit_length()
    hop = size - lags
    spectra, energy = np.zeros(()), 0.0
    for span in _parallel.spans(len(x), hop * max(_TRANSFORM_SPAN // size, 1)):
        count = -((span.start - span.stop) // hop)
        known = min(lags, span.start)
        padded = np.zeros((2, lags + count * hop), dtype)
        end = lags + span.stop - span.start
        padded[0, lags - known : end] = x[span.start - known : span.stop]
        padded[1, lags:end] = d[span]
        energy += np.vdot(padded[1], padded[1]).real
        frames = np.zeros((2, count, size), dtype)
        frames[:, :, lags:] = padded[:, lags:].reshape(2, count, hop)
        with_past = forward(sliding_window_view(padded[0], size)[::hop])
        spectra = spectra + np.einsum("ijk,jk->ik", forward(frames), with_past.conj())
    sums = inverse(spectra, size)
    return sums[0, :lags], sums[1, :lags], energy
