"""The named constellations. Each has unit energy and equal priors."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations.constellation import MAX_POINTS, Constellation

_MAX_ORTHOGONAL = 4096
# A loop that calls ``detect(qam(16), ...)`` then analyses the points once. They cannot change.
_shared = functools.lru_cache(16)

# DVB-S2 (ETSI EN 302 307): each label's ring, its angle in degrees, and the default ring ratios.
# fmt: off
_APSK: dict[int, tuple[list[int], list[float], list[float]]] = {
    16: (
        [1] * 12 + [0] * 4,
        [45, -45, 135, -135, 15, -15, 165, -165, 75, -75, 105, -105, 45, -45, 135, -135],
        [3.15],
    ),
    32: (
        [1] * 8 + [2] * 8 + [1, 0] * 4 + [2] * 8,
        [45, 75, -45, -75, 135, 105, -135, -105, 22.5, 67.5, -45, -90, 135, 90, -157.5, -112.5,
         15, 45, -15, -45, 165, 135, -165, -135, 0, 45, -22.5, -67.5, 157.5, 112.5, 180, -135],
        [2.84, 5.27],
    ),
}
# fmt: on


def pam(M: int, *, gray: bool = True) -> Constellation:
    """M equally spaced real points. Position k, from the left, has the label ``k ^ (k >> 1)``.

    With ``gray=False``, or where M is not a power of two, the label is k.

    >>> pam(4).points * 5**0.5
    array([-3., -1.,  3.,  1.])
    """
    return _pam(_checks.integer(M, "M", 2, MAX_POINTS), _checks.choice(gray, "gray", (True, False)))


@_shared
def _pam(size: int, gray: bool) -> Constellation:
    return _unit_energy(_labelled(np.arange(1.0 - size, size, 2), gray))


def psk(M: int, *, gray: bool = True) -> Constellation:
    """M complex points anticlockwise from +1, labelled as in `pam`.

    >>> psk(4).points
    array([ 1.+0.j,  0.+1.j,  0.-1.j, -1.+0.j])
    """
    return _psk(_checks.integer(M, "M", 2, MAX_POINTS), _checks.choice(gray, "gray", (True, False)))


@_shared
def _psk(size: int, gray: bool) -> Constellation:
    # Whole quarter turns are applied exactly, so that points on an axis lie on it.
    quarters, rest = np.divmod(4 * np.arange(size), size)
    points = np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / size)
    return Constellation(_labelled(points, gray))


def qam(M: int) -> Constellation:
    """Gray QAM as in 3GPP TS 38.211: even bits set the real part, odd bits the imaginary.

    M is a power of two. 8 is a 4 x 2 rectangle; 32, 128, ... are crosses, only nearly Gray.

    >>> complex(qam(16).points[1] * 10**0.5)
    (1+3j)
    """
    size = _checks.integer(M, "M", 4, MAX_POINTS)
    if size.bit_count() != 1:
        raise ValueError(f"M must be a power of two for QAM, not {size}")
    return _qam(size)


@_shared
def _qam(size: int) -> Constellation:
    width = size.bit_length() - 1
    # With an axis for each bit of the label, each part of a point varies along every other axis.
    x, y = (
        _gray_levels((width + 1 - part) // 2).reshape([2 - (k + part) % 2 for k in range(width)])
        for part in (0, 1)
    )
    if width % 2 and size > 8:
        x, y = _fold_into_cross(x, y)
    return _unit_energy((x + 1j * y).reshape(-1))


def apsk(M: int, *, ratios: ArrayLike | None = None) -> Constellation:
    """DVB-S2's 16- or 32-APSK. `ratios` are the outer radii over the innermost.

    The defaults are 3.15 for 16 points (code rate 2/3) and (2.84, 5.27) for 32 (rate 3/4).
    """
    size = _checks.choice(_checks.integer(M, "M", 2), "M", _APSK)
    rings, degrees, default = _APSK[size]
    radii = np.append(1, _checks.array(default if ratios is None else ratios, "ratios"))
    if len(radii) != len(default) + 1 or (np.diff(radii) <= 0).any():
        raise ValueError(f"ratios must rise from above 1, like {default}, not {ratios!r}")
    return _unit_energy(radii[rings] * np.exp(1j * np.radians(degrees)))


def orthogonal(M: int) -> Constellation:
    """The M unit vectors in M dimensions: coherent FSK or PPM."""
    return Constellation(np.eye(_checks.integer(M, "M", 2, _MAX_ORTHOGONAL)))


def biorthogonal(M: int) -> Constellation:
    """M / 2 unit vectors and their negatives. Opposite signals have complementary labels."""
    size = _checks.integer(M, "M", 2, _MAX_ORTHOGONAL)
    if size % 2:
        raise ValueError(f"M must be even for biorthogonal signals, not {size}")
    axes = np.eye(size // 2)
    return Constellation(np.vstack([axes, -axes[::-1]]))


def simplex(M: int) -> Constellation:
    """M equidistant signals with zero mean, in M - 1 dimensions."""
    size = _checks.integer(M, "M", 2, _MAX_ORTHOGONAL)
    last = np.full(size - 1, (1 - size**0.5) / (size - 1))
    points = np.vstack([np.eye(size - 1), last])
    return _unit_energy(points - points.mean(axis=0))


def _labelled(points: Array, gray: bool) -> Array:
    if not gray or len(points).bit_count() != 1:
        return points
    positions = np.arange(len(points))
    ordered = np.empty_like(points)
    ordered[positions ^ (positions >> 1)] = points
    return ordered


def _gray_levels(bits: int) -> Array:
    """Return each label's odd integer: with its bits as signs, s0 (4 - s1 (2 - s2)) for three."""
    levels = [0]
    for depth in range(bits):
        levels = [sign * (2**depth - level) for sign in (1, -1) for level in levels]
    return np.array(levels)


def _fold_into_cross(x: Array, y: Array) -> tuple[Array, Array]:
    """Move the outer columns of a 2 : 1 rectangle to its top and bottom."""
    unit = (x.max() + 1) // 4
    moves, high = abs(x) > 3 * unit, abs(y) > unit
    new_x = np.sign(x) * np.where(high, abs(x) - 2 * unit, 4 * unit - abs(x))
    new_y = np.sign(y) * np.where(high, 4 * unit - abs(y), abs(y) + 2 * unit)
    return np.where(moves, new_x, x), np.where(moves, new_y, y)


def _unit_energy(points: Array) -> Constellation:
    return Constellation(points / np.sqrt(np.vdot(points, points).real / len(points)))
