"""The named constellations. Each has unit energy and equal priors."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations.constellation import MAX_POINTS, Constellation

_MAX_ORTHOGONAL = 4096  # M signals in M dimensions reach the limit of 2^24 coordinates
# Constellations are immutable, so a stream that calls ``detect(qam(16), ...)`` on each block can
# share one object, and with it the detector's tables.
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
    """Return M-ary pulse-amplitude modulation (PAM).

    Position k = 0, ..., M - 1 has the amplitude ``(2 k + 1 - M) sqrt(3 / (M^2 - 1))``.

    Parameters
    ----------
    M : int
        The number of points, from 2 to 65,536.
    gray : bool, default True
        Give position k the Gray label ``k ^ (k >> 1)``. If false, or if M is not a power of two,
        the label is k.

    Returns
    -------
    Constellation
        (M,) real points with unit energy and equal priors.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import pam
    >>> pam(4).points * 5**0.5
    array([-3., -1.,  3.,  1.])
    """
    size = _checks.integer(M, "M", 2, MAX_POINTS)
    return _pam(size, _checks.choice(gray, "gray", (True, False)))


@_shared
def _pam(size: int, gray: bool) -> Constellation:
    return _with_unit_energy(_in_label_order(np.arange(1.0 - size, size, 2), gray))


def psk(M: int, *, gray: bool = True) -> Constellation:
    """Return M-ary phase-shift keying (PSK).

    Position k = 0, ..., M - 1 is the point ``exp(2 pi j k / M)``.

    Parameters
    ----------
    M : int
        The number of points, from 2 to 65,536.
    gray : bool, default True
        Give position k the Gray label ``k ^ (k >> 1)``. If false, or if M is not a power of two,
        the label is k.

    Returns
    -------
    Constellation
        (M,) complex points with unit energy and equal priors.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> psk(4).points
    array([ 1.+0.j,  0.+1.j,  0.-1.j, -1.+0.j])
    """
    size = _checks.integer(M, "M", 2, MAX_POINTS)
    return _psk(size, _checks.choice(gray, "gray", (True, False)))


@_shared
def _psk(size: int, gray: bool) -> Constellation:
    # Whole quarter turns are applied exactly, so that points on an axis lie on it.
    quarters, rest = np.divmod(4 * np.arange(size), size)
    points = np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / size)
    return Constellation(_in_label_order(points, gray))


def qam(M: int) -> Constellation:
    """Return Gray-labelled quadrature amplitude modulation (QAM).

    Even bits set the real part and odd bits the imaginary part. For 16 points, with the bits as
    signs s_i = 1 - 2 b_i, the point is ``(s0 (2 - s2) + j s1 (2 - s3)) / sqrt(10)``.

    Parameters
    ----------
    M : int
        A power of two from 4 to 65,536. 8 gives a 4 x 2 rectangle. 32, 128, ... give crosses,
        whose labels are only nearly Gray.

    Returns
    -------
    Constellation
        (M,) complex points with unit energy and equal priors.

    References
    ----------
    .. [1] 3GPP TS 38.211, *NR; Physical channels and modulation*, section 5.1.

    Examples
    --------
    >>> from fastinfer.constellations import qam
    >>> complex(qam(16).points[1] * 10**0.5)
    (1+3j)
    """
    size = _checks.integer(M, "M", 4, MAX_POINTS)
    if size.bit_count() != 1:
        raise ValueError(f"M must be a power of two for QAM, not {size}")
    return _qam(size)


@_shared
def _qam(size: int) -> Constellation:
    bits = size.bit_length() - 1
    # In an array with an axis for each bit of the label, x varies along the even axes and y along
    # the odd ones.
    x = _gray_levels((bits + 1) // 2).reshape([1 if bit % 2 else 2 for bit in range(bits)])
    y = _gray_levels(bits // 2).reshape([2 if bit % 2 else 1 for bit in range(bits)])
    if bits % 2 and size > 8:
        x, y = _fold_into_cross(x, y)
    return _with_unit_energy((x + 1j * y).reshape(-1))


def apsk(M: int, *, ratios: ArrayLike | None = None) -> Constellation:
    """Return the amplitude and phase-shift keying (APSK) of DVB-S2.

    Parameters
    ----------
    M : {16, 32}
        The number of points: rings of 4 and 12, or of 4, 12 and 16.
    ratios : array_like, optional
        The outer radii over the innermost. The defaults are 3.15 for 16 points (code rate 2/3)
        and (2.84, 5.27) for 32 (rate 3/4).

    Returns
    -------
    Constellation
        (M,) complex points with unit energy, equal priors and the standard's labels.

    References
    ----------
    .. [1] ETSI EN 302 307, *Digital Video Broadcasting, second generation*, section 5.4.

    Examples
    --------
    >>> from fastinfer.constellations import apsk
    >>> radii = abs(apsk(16).points)
    >>> print(f"{radii.max() / radii.min():.2f}")
    3.15
    """
    size = _checks.choice(_checks.integer(M, "M", 2), "M", _APSK)
    rings, degrees, default = _APSK[size]
    radii = np.append(1, _checks.array(default if ratios is None else ratios, "ratios"))
    if len(radii) != len(default) + 1 or (np.diff(radii) <= 0).any():
        raise ValueError(f"ratios must rise from above 1, like {default}, not {ratios!r}")
    return _with_unit_energy(radii[rings] * np.exp(1j * np.radians(degrees)))


def orthogonal(M: int) -> Constellation:
    """Return M orthogonal signals, as in coherent FSK or pulse-position modulation.

    Parameters
    ----------
    M : int
        The number of signals, from 2 to 4,096.

    Returns
    -------
    Constellation
        The (M, M) identity matrix as points, with equal priors.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import orthogonal
    >>> orthogonal(2).points
    array([[1., 0.],
           [0., 1.]])
    """
    return Constellation(np.eye(_checks.integer(M, "M", 2, _MAX_ORTHOGONAL)))


def biorthogonal(M: int) -> Constellation:
    """Return M / 2 orthogonal signals and their negatives.

    Parameters
    ----------
    M : int
        The number of signals: even, from 2 to 4,096.

    Returns
    -------
    Constellation
        (M, M / 2) unit vectors with equal priors. Rows i and M - 1 - i are opposite, so opposite
        signals have complementary labels.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import biorthogonal
    >>> biorthogonal(4).points.tolist()
    [[1.0, 0.0], [0.0, 1.0], [0.0, -1.0], [-1.0, 0.0]]
    """
    size = _checks.integer(M, "M", 2, _MAX_ORTHOGONAL)
    if size % 2:
        raise ValueError(f"M must be even for biorthogonal signals, not {size}")
    axes = np.eye(size // 2)
    return Constellation(np.vstack([axes, -axes[::-1]]))


def simplex(M: int) -> Constellation:
    """Return M equidistant signals with zero mean.

    Each pair has the correlation ``-1 / (M - 1)``. The set has the error rate of M orthogonal
    signals at ``(M - 1) / M`` of their energy.

    Parameters
    ----------
    M : int
        The number of signals, from 2 to 4,096.

    Returns
    -------
    Constellation
        (M, M - 1) points with unit energy and equal priors.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import simplex
    >>> points = simplex(3).points
    >>> print(f"{points[0] @ points[1]:.3f}")
    -0.500
    """
    size = _checks.integer(M, "M", 2, _MAX_ORTHOGONAL)
    # The unit vectors are sqrt(2) apart, and this point on the diagonal is as far from each.
    last = np.full(size - 1, (1 - size**0.5) / (size - 1))
    points = np.vstack([np.eye(size - 1), last])
    return _with_unit_energy(points - points.mean(axis=0))


def _in_label_order(points: Array, gray: bool) -> Array:
    """Reorder points that are given by position, so that each row's index is its label."""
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
    is_outer = abs(x) > 3 * unit
    is_high = abs(y) > unit
    new_x = np.sign(x) * np.where(is_high, abs(x) - 2 * unit, 4 * unit - abs(x))
    new_y = np.sign(y) * np.where(is_high, 4 * unit - abs(y), abs(y) + 2 * unit)
    return np.where(is_outer, new_x, x), np.where(is_outer, new_y, y)


def _with_unit_energy(points: Array) -> Constellation:
    return Constellation(points / np.sqrt(np.vdot(points, points).real / len(points)))
