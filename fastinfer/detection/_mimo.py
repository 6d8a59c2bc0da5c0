"""Decisions on the vectors z = H s + w that several antennas receive."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.mimo import detect, workspace
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import settle_ties
from fastinfer.constellations.geometry import geometry
from fastinfer.detection.antennas import MimoReceiver, stoppably

_BLOCK_NUMBERS = 1 << 17  # of z and H in one block: about a millisecond, which repays a thread
_MAX_BLOCK_DISTANCES = 1 << 26  # from an estimate to a point, where there is no grid to round to


def detect_mimo(
    c: Constellation,
    z: ArrayLike,
    H: ArrayLike,
    n0: ArrayLike,
    *,
    rule: str = "map",
    workers: int | None = None,
) -> Array:
    """Decide which signal each antenna sent, from the vectors ``z = H s + w``.

    Parameters
    ----------
    c : Constellation
        The real or complex signals, which each of T antennas sends independently by their priors.
    z : array_like, shape (N, R) or (R,)
        What the R receiving antennas saw.
    H : array_like, shape (R, T) or (N, R, T)
        The known channel, for all vectors or for each. T is at most 16, and R at most 64.
    n0 : float or array_like, shape (N,)
        The noise level at each antenna: the variance is ``n0 / 2`` in each real dimension.
    rule : {"map", "ml", "zf", "mmse", "dfe"}, default "map"
        - "map" finds the vector s that minimises ``|z - H s|^2 / n0 - ln P(s)``, exactly. "ml"
          takes the priors as equal. They need M^T <= 2^64 and M^(T - R) <= 2^24, for M signals.
        - "zf" takes the signals nearest to the least-squares solution. H must have rank T.
        - "mmse" takes those nearest to the linear MMSE estimate, with its bias removed.
        - "dfe" decides the antenna with the greatest SINR by "mmse", subtracts it, and repeats.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray of int64, shape (N, T)
        The index of each decision. Among vectors that tie, any may be chosen.

    Notes
    -----
    MMSE uses the mean and the variance of the signals under their priors. Where the signals lie on
    a line and H has no imaginary part, it counts only the noise along that line, ``n0 / 2``.

    References
    ----------
    .. [1] E. Agrell, T. Eriksson, A. Vardy and K. Zeger, "Closest point search in lattices",
       IEEE Transactions on Information Theory 48, 2002.
    .. [2] P. W. Wolniansky, G. J. Foschini, G. D. Golden and R. A. Valenzuela, "V-BLAST: an
       architecture for realizing very high data rates over the rich-scattering wireless channel",
       Proceedings of ISSSE, 1998.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import detect_mimo
    >>> c, H = Constellation([-1, 1]), [[1, 0.9], [0.9, 1]]
    >>> z = [[2.1, 1.7]]  # both antennas sent +1
    >>> detect_mimo(c, z, H, 0.1), detect_mimo(c, z, H, 0.1, rule="zf")
    (array([[1, 1]]), array([[1, 0]]))
    """
    _checks.instance(c, "c", Constellation)
    given_z = _checks.array(z, "z", allow_complex=True, scan=False)
    given_H = _checks.array(H, "H", ndim=(2, 3), allow_complex=True, scan=False)
    receive, transmit = given_H.shape[-2:]
    receiver = MimoReceiver(c, rule, transmit, receive)
    z = _as_vectors(given_z, given_H)
    n0 = _noise_levels(n0, len(z))
    threads = _parallel.worker_count(workers)

    H = given_H.reshape(-1, receive, transmit)
    is_fixed = len(H) == 1
    is_reduced = is_fixed and receive > transmit
    if is_reduced:  # with H = Q R, the decisions on Q' z = R s + Q' w are the same and cost less
        _checks.finite(given_H, "H")
        Q, H = np.linalg.qr(H.astype(np.complex128))
        rotation = Q[0].conj()
    if is_fixed and not (receiver.regulariser or receiver.uses_priors):
        n0 = np.full(1, n0.max(initial=0))  # it changes no decision, so H is prepared once
    is_real = geometry(c).rank == 1 and not _has_imaginary_part(given_H)
    frame = detect.Frame(
        inverse_unit=1 / receiver.plane.unit,
        offset=receiver.plane.mean / receiver.plane.unit,
        regulariser=receiver.regulariser / 2 if is_real else receiver.regulariser,
        needs_inverse=rule == "zf",
    )
    alphabet, kernel = receiver.alphabet(np.float64), detect.compiled(receiver.detector)
    out = np.empty((len(z), transmit), np.int64)
    stop = np.zeros(1, np.uint8)

    def decide(rows: slice) -> None:
        if stop[0]:
            return
        vectors = z[rows].astype(np.complex128, copy=False)
        if is_reduced:
            with np.errstate(all="ignore"):  # the kernel finds what is not finite
                vectors = vectors @ rotation
        channels = np.ascontiguousarray(H if is_fixed else H[rows], np.complex128)
        memory = aligned_zeros(detect.LANES * workspace.size(transmit, H.shape[1]))
        problem = vectors, channels, n0 if len(n0) == 1 else n0[rows], is_reduced, frame
        fault, at = kernel(*problem, alphabet, receiver.labels, memory, stop, out[rows])
        if fault != detect.DONE:
            _raise(fault, rows.start + at, given_z, given_H)

    by_numbers = _BLOCK_NUMBERS // (receive if is_fixed else receive * transmit)
    batches = min(by_numbers, _MAX_BLOCK_DISTANCES // (len(c) * transmit)) // detect.LANES
    blocks = _parallel.spans(len(z), batches * detect.LANES)
    stoppably(lambda: _parallel.run(decide, blocks, threads), len(z) * receiver.operations, stop)
    return settle_ties(c, out, use_priors=rule == "map")


def _as_vectors(z: Array, H: Array) -> Array:
    """Return z as (N, R). One vector alone becomes a row, as does each sample of one antenna."""
    receive = H.shape[-2]
    is_flat = z.shape in ((receive,), (0,)) or (receive == 1 and z.ndim == 1)
    if z.shape[1:] != (receive,) and not is_flat:
        raise ValueError(
            f"z must have shape (N, {receive}), to match H of shape {H.shape}, not {z.shape}"
        )
    vectors = z.reshape(-1, receive)
    if H.ndim == 3 and len(H) != 1:
        _checks.same_length(z=vectors, H=H)
    return vectors


def _has_imaginary_part(H: Array) -> bool:
    """The first item nearly always tells, which saves a pass over all the matrices."""
    return H.dtype.kind == "c" and bool(H[:1].imag.any() or H.imag.any())


def _noise_levels(value: ArrayLike, count: int) -> Array:
    """Return N0 for each of `count` vectors, or one for all."""
    n0 = _checks.array(value, "n0", dtype=np.float64)
    if n0.size == 1:
        return np.array([_checks.number(n0.item(), "n0", above=0)])
    if n0.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"n0 must be a scalar or one value for each of {count} vectors, not of shape {n0.shape}"
        )
    if (n0 <= 0).any():
        at = _checks.first_index(n0 <= 0)
        raise ValueError(f"n0 must be above 0: index {at} is {n0[at]}")
    return n0.reshape(-1)


def _raise(fault: int, index: int, z: Array, H: Array) -> NoReturn:
    _checks.finite(z, "z")
    _checks.finite(H, "H")
    if fault == detect.SINGULAR:
        name = f"H[{index}]" if H.ndim == 3 else "H"
        raise ValueError(
            f'{name} is singular, so zero forcing has no answer; use the rule "mmse", "dfe" or "ml"'
        )
    raise ValueError(f"z[{index}] is over 1e100 times the size of H s, or H is out of range")
