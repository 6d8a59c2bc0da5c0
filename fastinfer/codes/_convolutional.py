"""Terminated convolutional codes, with puncturing and soft Viterbi decoding."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.trellis import convolutional
from fastinfer._stored import State
from fastinfer.codes.code import Code

MAX_CONSTRAINT_LENGTH = 15
MAX_GENERATORS = 8
MAX_BITS = 1 << 24
MAX_TRELLIS_NODES = 1 << 30  # states times bits; six of them take a byte

_TASK_NODES = 1 << 27  # a few milliseconds, for one thread
_LANES = 16  # the most frames that are decoded side by side
_MAX_LANE_NODES = 1 << 23  # so many frames of this size take 22 MB


class ConvolutionalCode(Code):
    """A feedforward convolutional code of rate 1 / len(generators), ended by a tail of zeros.

    The constraint length K is the bit length of the largest generator. A frame is k information
    bits u and then K - 1 zeros. For each of these, generator g sends the bit ::

        c[t] = sum_i g_(K-1-i) u[t-i]  (mod 2),    where g_j is bit j of g

    So a generator's top bit multiplies the newest input, as in MATLAB's ``poly2trellis``. `decode`
    finds the most likely frame by the Viterbi algorithm.

    Parameters
    ----------
    generators : sequence of int
        Up to 8 polynomials of up to 15 bits, such as ``(0o171, 0o133)``. Tables list them in octal.
        Their outputs alternate in this order.
    k : int
        The information bits in a frame: at most 2^24, and at most 2^30 over the number of states,
        2^(K - 1).
    puncture : array_like of 0 and 1, optional
        A pattern that repeats over the outputs, the tail's included. Those at a 0 are not sent.

    References
    ----------
    G. D. Forney, "The Viterbi algorithm", Proceedings of the IEEE 61(3), 1973.

    Examples
    --------
    >>> from fastinfer.codes import ConvolutionalCode
    >>> code = ConvolutionalCode((0o15, 0o17), 2)
    >>> code.encode([1, 1])
    array([1, 1, 0, 0, 1, 0, 1, 0, 1, 1], dtype=uint8)
    >>> code.decode([2, -1, -3, -2, 0, -1, 2, -2, 1, 3])
    array([1, 1], dtype=uint8)
    >>> ConvolutionalCode((0o171, 0o133), 1200, puncture=[1, 1, 0, 1, 1, 0]).n
    1608
    """

    def __init__(
        self, generators: Sequence[int], k: int, *, puncture: ArrayLike | None = None
    ) -> None:
        self._generators = _checked_generators(generators)
        self._memory = max(self._generators).bit_length() - 1
        self._k = _checks.integer(k, "k", 1, min(MAX_BITS, MAX_TRELLIS_NODES >> self._memory))
        self._puncture = _checked_pattern(puncture)
        self._n = (self._k + self._memory) * len(self._generators)
        self._sent_places = np.empty(0, np.int32)
        if self._puncture:
            sent = np.tile(np.array(self._puncture, bool), -(-self._n // len(self._puncture)))
            self._sent_places = np.flatnonzero(sent[: self._n]).astype(np.int32)
            self._n = len(self._sent_places)
            if self._n < self._k:
                raise ValueError(f"puncture leaves {self._n} bits, too few to carry k = {k}")

    @property
    def k(self) -> int:
        """The number of information bits in a frame."""
        return self._k

    @property
    def n(self) -> int:
        """The number of code bits that are sent for a frame, the tail's included."""
        return self._n

    @property
    def generators(self) -> tuple[int, ...]:
        """The generator polynomials."""
        return self._generators

    @property
    def constraint_length(self) -> int:
        """K, the number of inputs on which an output can depend."""
        return self._memory + 1

    @property
    def puncture(self) -> tuple[int, ...] | None:
        """The puncturing pattern, or None if every output is sent."""
        return self._puncture

    def __repr__(self) -> str:
        generators = ", ".join(map(oct, self._generators))
        pattern = f", puncture={self._puncture}" if self._puncture else ""
        return f"ConvolutionalCode([{generators}], {self._k}{pattern})"

    def _encode(self, messages: Array) -> Array:
        outputs = np.zeros(
            (len(self._generators), len(messages), self._k + self._memory), np.uint64
        )
        for output, generator in zip(outputs, self._generators, strict=True):
            for delay in range(self._memory + 1):
                if generator >> (self._memory - delay) & 1:
                    output[:, delay : delay + self._k] ^= messages
        words = np.stack(list(outputs), axis=-1).reshape(len(messages), -1)
        return words.take(self._sent_places, axis=1) if self._puncture else words

    def _decode(self, llr: Array, bits: Array, workers: int) -> bool:
        def decode_rows(rows: slice) -> bool:
            failed = self._viterbi(llr[rows], bits[rows], np.int32)
            if not len(failed):
                return True
            failed += rows.start
            redone = np.empty((len(failed), self._k), np.uint8)
            has_nan = len(self._viterbi(llr[failed], redone, np.float64)) > 0
            bits[failed] = redone
            return not has_nan

        frames = -(-_TASK_NODES // ((self._k + self._memory) << max(self._memory, 6)))
        if len(llr) <= frames:
            return decode_rows(slice(0, frames))
        frames += 0 if self._is_long else -frames % _LANES
        return all(_parallel.run(decode_rows, _parallel.spans(len(llr), frames), workers))

    @property
    def _is_long(self) -> bool:
        """Whether frames are too long to lie side by side, or gain too little by it."""
        warm_ups = self._k / (_LANES * convolutional.WARM_UP_PER_MEMORY * self._memory)
        return warm_ups > 8 or (self._k << self._memory > _MAX_LANE_NODES and warm_ups > 0.2)

    def _viterbi(self, llr: Array, bits: Array, metric_dtype: Any) -> Array:
        """Fill `bits`, and return the frames whose LLRs do not suit such metrics."""
        decoder, tables = self._plans[metric_dtype]
        steps_if_split = self._k / decoder.trellis.lanes
        steps_if_split += convolutional.WARM_UP_PER_MEMORY * self._memory
        split = len(llr) * steps_if_split < self._k or self._is_long
        failed = np.empty(len(llr), np.intp)
        decode = convolutional.compiled(decoder, llr.dtype)
        return failed[: decode(*tables, llr, split, bits, failed)]

    @functools.cached_property
    def _plans(self) -> dict[Any, tuple[convolutional.Decoder, convolutional.Tables]]:
        return {
            dtype: convolutional.plan(self._generators, self._sent_places, dtype)
            for dtype in (np.int32, np.float64)
        }

    def _definition(self) -> dict[str, Any]:
        return {"generators": self._generators, "k": self._k, "puncture": self._puncture}

    def _to_state(self) -> State:
        own = "_generators", "_memory", "_k", "_puncture", "_n", "_sent_places", "_plans"
        others = {name: value for name, value in super()._to_state().items() if name not in own}
        return others | self._definition()

    def _from_state(self, state: State) -> None:
        others = dict(state)
        generators, k, puncture = (others.pop(name) for name in ("generators", "k", "puncture"))
        ConvolutionalCode.__init__(self, generators, k, puncture=puncture)
        super()._from_state(others)


def _checked_generators(generators: Any) -> tuple[int, ...]:
    values = _checks.unmasked(generators, "generators")
    if values.ndim != 1 or not 1 <= len(values) <= MAX_GENERATORS:
        raise ValueError(
            f"generators must be a list of 1 to {MAX_GENERATORS} numbers, such as (0o171, 0o133), "
            f"not {generators!r}"
        )
    checked = tuple(_checks.integer(value, "a generator", 1) for value in values.tolist())
    length = max(checked).bit_length()
    if not 2 <= length <= MAX_CONSTRAINT_LENGTH:
        raise ValueError(
            f"the constraint length must be from 2 to {MAX_CONSTRAINT_LENGTH}, "
            f"but the generator {max(checked):#o} has a length of {length}"
        )
    return checked


def _checked_pattern(puncture: ArrayLike | None) -> tuple[int, ...] | None:
    if puncture is None:
        return None
    pattern = _checks.array(puncture, "puncture", ndim=1)
    if not (np.isin(pattern, (0, 1)).all() and pattern.any()):
        raise ValueError(f"puncture must hold only 0 and 1, and at least one 1, not {puncture!r}")
    return None if pattern.all() else tuple(pattern.astype(int).tolist())
