"""`noise`: white Gaussian noise from the simulator's generator."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer._kernels.montecarlo.noise import filler

MAX_VALUES = 1 << 32
_BLOCK = 1 << 24  # real values between two chances to hear Ctrl-C
_REAL_TYPES = {
    np.dtype(np.float32): np.float32,
    np.dtype(np.complex64): np.float32,
    np.dtype(np.float64): np.float64,
    np.dtype(np.complex128): np.float64,
}
_MAX_SINGLE_N0 = 1e74  # the largest draw then fits in float32


def noise(
    rng: Rng, shape: int | Sequence[int], n0: ArrayLike, *, dtype: DTypeLike = np.complex64
) -> Array:
    """Draw white Gaussian noise, with a variance of ``n0 / 2`` in each real dimension.

    This is the generator of `simulate`: Philox4x32-10 and the Box-Muller transform, which reaches
    9.49 sigma. It works in single precision, so the wider dtypes hold the same values.

    Parameters
    ----------
    rng : numpy.random.Generator, int or None
        The source of the key. A generator moves on by the same amount whatever `n0` is.
    shape : int or sequence of int
        The shape of the result, with up to 2^32 values.
    n0 : float or array_like
        The noise density, which is the mean power of complex noise. An array must broadcast to
        `shape`.
    dtype : {complex64, complex128, float32, float64}, default complex64
        The type of the result.

    Returns
    -------
    ndarray
        The noise.

    References
    ----------
    J. K. Salmon, M. A. Moraes, R. O. Dror and D. E. Shaw, "Parallel random numbers: as easy as
    1, 2, 3", SC11, 2011.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer.montecarlo import noise
    >>> w = noise(np.random.default_rng(1), (1000, 1000), 0.5)
    >>> print(w.dtype, f"{np.mean(abs(w) ** 2):.2f} {w.real.var():.2f}")
    complex64 0.50 0.25
    """
    real_type = _REAL_TYPES.get(np.dtype(dtype))
    if real_type is None:
        allowed = "complex64, complex128, float32 or float64"
        raise TypeError(f"dtype must be {allowed}, not {np.dtype(dtype)}")
    sizes = _sizes(shape)
    sigma = _deviation(n0, sizes, _MAX_SINGLE_N0 if real_type is np.float32 else None)
    bit_generator = _checks.generator(rng).bit_generator
    result = np.empty(sizes, dtype)
    reals, fill = result.reshape(-1).view(real_type), filler(real_type)
    for start in range(0, len(reals), _BLOCK):
        scale = sigma if isinstance(sigma, float) else 1.0
        fill(bit_generator.random_raw(2), scale, reals[start : start + _BLOCK])
    if not isinstance(sigma, float):
        result *= sigma.astype(real_type)
    return result


def _sizes(shape: int | Sequence[int]) -> tuple[int, ...]:
    listed = shape if isinstance(shape, Iterable) else (shape,)
    sizes = tuple([_checks.integer(size, "shape", 0) for size in listed])
    if math.prod(sizes) > MAX_VALUES:
        raise ValueError(f"shape must hold at most {MAX_VALUES} values, not {math.prod(sizes)}")
    return sizes


def _deviation(n0: ArrayLike, sizes: tuple[int, ...], most: float | None) -> float | Array:
    """Return sqrt(n0 / 2), as a float if it is the same for every value."""
    if isinstance(n0, float | int | np.floating):
        return math.sqrt(_checks.number(n0, "n0", at_least=0, at_most=most) / 2)
    densities = _checks.array(n0, "n0", dtype=np.float64)
    for extreme in densities.min(initial=0), densities.max(initial=0):
        _checks.number(extreme, "n0", at_least=0, at_most=most)
    try:
        np.broadcast_to(densities, sizes)
    except ValueError:
        raise ValueError(f"n0 of shape {densities.shape} must broadcast to {sizes}") from None
    return np.asarray(np.sqrt(densities / 2))
