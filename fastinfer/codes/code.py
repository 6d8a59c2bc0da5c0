"""What all codes share: the checks and shapes of `encode` and `decode`."""

import abc
import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.codes import bitslice
from fastinfer._stored import Stored

_ENCODE_BLOCK_BITS = 1 << 25  # between two chances to hear Ctrl-C


class Code(Stored, abc.ABC):
    """A binary block code: k information bits become a frame of n code bits.

    A subclass gives `k`, `n`, `_encode`, `_decode` and `_definition`. The coded link needs no more:
    it calls `encode`, and `decode` with float32 LLRs and one worker, on about 2^20 code bits at a
    time and from several threads at once. A frame's result must not depend on the others.
    """

    @property
    @abc.abstractmethod
    def k(self) -> int:
        """The number of information bits in a frame."""

    @property
    @abc.abstractmethod
    def n(self) -> int:
        """The number of code bits that are sent for a frame."""

    @property
    def rate(self) -> float:
        """The code rate, k / n."""
        return self.k / self.n

    @property
    def fingerprint(self) -> str:
        """A digest of the code and its decoder's settings, by which a checkpoint knows them."""
        text = json.dumps(self._definition(), sort_keys=True, default=np.ndarray.tolist)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def encode(self, bits: ArrayLike) -> Array:
        """Return the codeword of each frame of information bits.

        Parameters
        ----------
        bits : array_like, shape (frames, k) or (k,)
            Zeros and ones, of any dtype.

        Returns
        -------
        ndarray of uint8, shape (frames, n) or (n,)
            The code bits, in the order in which they are sent.
        """
        given = _checked_bits(bits)
        messages = _as_frames(given, "bits", "k", self.k)
        codewords = np.empty((len(messages), self.n), np.uint8)
        groups = max(_ENCODE_BLOCK_BITS // (self.n * bitslice.FRAMES), 1)
        for rows in _parallel.spans(len(messages), groups * bitslice.FRAMES):
            bitslice.unslicer()(self._encode(bitslice.sliced(messages[rows])), codewords[rows])
        return codewords[0] if given.ndim == 1 else codewords

    def decode(self, llr: ArrayLike, *, workers: int | None = None) -> Array:
        """Return the information bits that the decoder finds for each frame.

        Parameters
        ----------
        llr : array_like, shape (frames, n) or (n,)
            ln P(1) / P(0) for each code bit. Zero marks an erasure, and infinity a known bit.
        workers : int, optional
            The most threads to use; by default, one for each core. It never changes the result.

        Returns
        -------
        ndarray of uint8, shape (frames, k) or (k,)
            The decided bits. Each frame's depend on its own LLRs alone.
        """
        if (dtype := _checks.unmasked(llr, "llr").dtype).kind in "bu":
            raise TypeError(f"llr needs a sign, which {dtype} lacks; for bits, pass 2.0 * bits - 1")
        given = _checks.array(llr, "llr", scan=False)
        frames = _as_frames(given, "llr", "n", self.n)
        threads = _parallel.worker_count(workers)
        bits = np.empty((len(frames), self.k), np.uint8)
        if len(frames) and not self._decode(frames, bits, threads):
            _checks.finite(given, "llr", allow_inf=True)
        return bits[0] if given.ndim == 1 else bits

    @abc.abstractmethod
    def _encode(self, messages: Array) -> Array:
        """Turn (groups, k) uint64 words into C-ordered (groups, n), with a frame in each bit."""

    @abc.abstractmethod
    def _decode(self, llr: Array, bits: Array, workers: int) -> bool:
        """Fill (frames, k) `bits` from C-ordered float32 or float64 LLRs; return False for NaN."""

    @abc.abstractmethod
    def _definition(self) -> dict[str, Any]:
        """Return all that decides the results, as JSON values and arrays. It is a file format."""


def _checked_bits(value: ArrayLike) -> Array:
    """Return zeros and ones as C-ordered uint8."""
    bits = _checks.unmasked(value, "bits")
    if bits.dtype.kind in "biu":
        valid = not bits.size or (bits.max() <= 1 and (bits.dtype.kind != "i" or bits.min() >= 0))
    else:
        bits = _checks.array(bits, "bits")
        valid = ((bits == 0) | (bits == 1)).all()
    if not valid:
        at = _checks.first_index((bits != 0) & (bits != 1))
        raise ValueError(f"bits must be 0 or 1: index {at} is {np.atleast_1d(bits)[at]}")
    return np.asarray(bits, np.uint8, order="C")


def _as_frames(values: Array, name: str, symbol: str, length: int) -> Array:
    if values.ndim not in (1, 2) or values.shape[-1] != length:
        raise ValueError(
            f"{name} must have shape (frames, {length}) or ({length},), "
            f"since {symbol} is {length}, not {values.shape}"
        )
    return values.reshape(-1, length)
