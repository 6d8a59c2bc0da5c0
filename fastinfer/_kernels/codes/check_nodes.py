"""The steps of layered decoding, with a frame in each lane.

For each bit of a check, x = posterior - old message; the new message comes from the other bits' x;
and posterior = x + new message. Values are ln P(0) / P(1), as int8 or float32. Each step takes a
`Run` of checks that have the same degree.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import jit, machine, simd, target
from fastinfer._kernels.core.simd import Lanes, fma, maximum, minimum, reinterpret, select
from fastinfer._kernels.core.vector import call_llvm, define, elementwise, is_float

# No message is larger, so that a bit's few messages together stay below a certain input.
MAX_BYTE_MESSAGE = np.int8(31)
_MAX_FLOAT_MESSAGE = np.float32(2.0**110)
_TYPICAL_LEAST = 6  # bytes: the magnitude at which `byte_scalings` are most exact
_MAX_HELD = 24 if target.HAS_AVX512 else 10  # the greatest degree whose x stay in registers

_MAX_BITS = np.float32(110)  # a larger LLR counts as this in a chance, which float32 can still hold
_EXACT_BITS = np.float32(90)  # up to here that changes nothing
_BITS_OF_ONE = np.int32(127 << 23)
# Least-squares fits, lowest order first: 2^f for |f| <= 1/2, within 6e-6; and
# (log2(1 + f) - f) / (f - f^2) for f from 0 to 1, which gives the logarithm within 3e-5.
_EXP2 = tuple(map(np.float32, (1, 0.693128, 0.2402368, 0.0558706, 0.009590214)))
_LOG2 = tuple(map(np.float32, (0.4417403, -0.2660299, 0.1463143, -0.04400469)))


class Run(NamedTuple):
    """Consecutive checks, and the decoder's memory. A bit or an edge takes one vector of that."""

    edges: range  # the first of each check
    scaling: tuple[Any, Any, Any]  # from `byte_scalings` or `float_scalings`
    places: NDArray[np.uint32]  # where each edge's bit is in `posterior`
    posterior: NDArray[Any]
    messages: NDArray[Any]
    old_messages: NDArray[Any]  # the same; or in the first iteration, one check's worth of zeros
    old_stride: int  # the number of lanes; or in the first iteration, 0
    scratch: NDArray[Any]  # three vectors for each edge of a check


def _saturating(name: str) -> Any:
    """Make an operation that stops at the ends of a signed integer's range; floats need no help."""

    def operation(a: Lanes, b: Lanes) -> Lanes: ...

    def emit(builder: Any, vector: Any, a: Any, b: Any) -> Any:
        if is_float(vector):
            return getattr(builder, f"f{name}")(a, b)
        return call_llvm(builder, f"llvm.s{name}.sat.{{}}", a.type, a, b)

    define(operation, elementwise(emit))
    return operation


add, _subtract = _saturating("add"), _saturating("sub")


@jit.borrowing
def _incoming(run: Run, first: int, edge: int) -> Lanes:
    old = simd.load(run.old_messages, first * run.old_stride + edge * simd.lanes(run.posterior))
    return _subtract(simd.load(run.posterior, run.places[np.uint64(first + edge)]), old)


@jit.borrowing
def _send(run: Run, first: int, edge: int, x: Lanes, message: Lanes) -> None:
    simd.store(run.messages, (first + edge) * simd.lanes(run.posterior), message)
    simd.store(run.posterior, run.places[np.uint64(first + edge)], add(x, message))


def byte_scalings(factors: NDArray[Any]) -> NDArray[np.uint16]:
    """Return (c, r, limit) for each factor, such that (c m + r) // 8 is near the factor times m.

    c is the factor in eighths, mostly rounded up, and r takes the excess back from a typical m. Up
    to the limit, c m + r fits a byte. The last two are repeated in both bytes of a pair.
    """
    eighths = np.ceil(8 * factors - 0.25)
    rounding = np.clip(np.rint(3.5 - (eighths - 8 * factors) * _TYPICAL_LEAST), 0, 7)
    limit = (255 - rounding) // eighths
    return np.column_stack([eighths, rounding * 0x101, limit * 0x101]).astype(np.uint16)


def float_scalings(factors: NDArray[Any]) -> NDArray[np.float32]:
    """Return the like of `byte_scalings` for floats, which need no rounding."""
    return np.column_stack(np.broadcast_arrays(factors, 0, _MAX_FLOAT_MESSAGE)).astype(np.float32)


@jit.inline
def _scaled_bytes(size: Lanes, scaling: Any) -> Lanes:
    pairs = reinterpret(size, np.uint16) * scaling[0] + scaling[1]  # bytes have no multiply
    return reinterpret(pairs >> 3, np.int8) & MAX_BYTE_MESSAGE


@jit.inline
def _scaled_floats(size: Lanes, scaling: Any) -> Lanes:
    return reinterpret(size, np.float32) * scaling[0]


def _looped(visit: Any) -> Any:
    """Make a loop of ``state = visit(run, first, edge, held, state)`` over a check's edges."""

    @jit.borrowing
    @jit.specialised
    def looped(run: Run, first: int, degree: int, held: NDArray[Any], state: Any) -> Any:
        for edge in range(degree):
            state = visit(run, first, edge, held, state)
        return state

    return looped


def _unrolled(visit: Any) -> Any:
    """Like `_looped` for up to 24 edges, with constant indices, so that `held` can be registers."""

    @jit.borrowing
    @jit.specialised
    def eight(run: Run, first: int, edges: tuple[int, int], held: Any, state: Any) -> Any:
        for step in range(8):
            if edges[0] + step < edges[1]:
                state = visit(run, first, edges[0] + step, held, state)
        return state

    @jit.borrowing
    @jit.specialised
    def unrolled(run: Run, first: int, degree: int, held: NDArray[Any], state: Any) -> Any:
        state = eight(run, first, (0, degree), held, state)
        state = eight(run, first, (8, degree), held, state)
        return eight(run, first, (16, degree), held, state)

    return unrolled


def _min_sum(signed: Any, unsigned: Any, scaled: Any, over_edges: Any) -> Any:
    """Make the step whose message is the least |x| of the other bits, `scaled`."""

    @jit.borrowing
    @jit.specialised
    def receive(run: Run, first: int, edge: int, held: NDArray[Any], state: Any) -> Any:
        least, second, signs = state
        x = _incoming(run, first, edge)
        simd.store(held, edge * simd.lanes(held), x)
        size = reinterpret(abs(x), unsigned)
        second = minimum(second, maximum(size, least))
        return minimum(least, size), second, signs ^ reinterpret(x, signed)

    @jit.borrowing
    @jit.specialised
    def answer(run: Run, first: int, edge: int, held: NDArray[Any], state: Any) -> Any:
        least, usual, to_least = state
        x = simd.load(held, edge * simd.lanes(held))
        message = select(reinterpret(abs(x), unsigned) == least, to_least, usual)
        _send(run, first, edge, x, select(reinterpret(x, signed) < 0, -message, message))
        return state

    receive_all, answer_all = over_edges(receive), over_edges(answer)

    @jit.borrowing
    @jit.specialised
    def min_sum(run: Run, degree: int, held: NDArray[Any]) -> None:
        limit = reinterpret(simd.splat(run.scaling[2]), unsigned)
        for first in run.edges:
            start = limit, limit, simd.splat(signed(0))
            least, second, signs = receive_all(run, first, degree, held, start)
            usual, to_least = scaled(least, run.scaling), scaled(second, run.scaling)
            odd = signs < 0  # each bit takes its own sign out of this again
            answers = least, select(odd, -usual, usual), select(odd, -to_least, to_least)
            answer_all(run, first, degree, held, answers)

    return min_sum


_float_min_sum = _min_sum(np.int32, np.uint32, _scaled_floats, _looped)
_looped_min_sum = _min_sum(np.int8, np.uint8, _scaled_bytes, _looped)
_unrolled_min_sum = _min_sum(np.int8, np.uint8, _scaled_bytes, _unrolled)


@jit.borrowing
def float_min_sum(run: Run, degree: int) -> None:
    _float_min_sum(run, degree, run.scratch)


@jit.borrowing
def _in_registers(run: Run, degree: int) -> None:
    _unrolled_min_sum(run, degree, machine.registers(simd.splat(np.int8(0))))


@jit.borrowing
def byte_min_sum(run: Run, degree: int) -> None:
    """A constant degree leaves no branches, which makes the common ones half as fast again."""
    if degree == 4:
        _in_registers(run, 4)
    elif degree == 5:
        _in_registers(run, 5)
    elif degree == 6:
        _in_registers(run, 6)
    elif degree == 7:
        _in_registers(run, 7)
    elif degree == 8:
        _in_registers(run, 8)
    elif degree <= _MAX_HELD:
        _in_registers(run, degree)
    else:
        _looped_min_sum(run, degree, run.scratch)


@jit.inline
def _exp2_negative(size: Lanes) -> Lanes:
    """Return 2^-size for a size from 0 to 126, in half the steps of `elementary.exp`."""
    shifted = ROUNDER32 - size
    fraction = (ROUNDER32 - shifted) - size
    power = simd.to_bits(shifted) << 23
    return simd.from_bits(simd.to_bits(simd.polynomial(fraction, _EXP2)) + power)


@jit.inline
def _log2(x: Lanes) -> Lanes:
    """Return log2 x for x >= 1: its bits read as a number, plus a correction for the mantissa."""
    bits = simd.to_bits(x)
    f = simd.from_bits(bits & 0x7FFFFF | _BITS_OF_ONE) - 1
    coarse = simd.convert(bits - _BITS_OF_ONE, np.float32) * np.float32(2.0**-23)
    return fma(fma(-f, f, f), simd.polynomial(f, _LOG2), coarse)


@jit.inline
def _odd_chance(p: Lanes, q: Lanes) -> Lanes:
    """Return the chance of just one of two events. A product of tanh would lose tiny ones."""
    return fma(p, fma(q, -2, 1), q)


@jit.borrowing
def sum_product(run: Run, degree: int) -> None:
    """The exact step: |message| = log2((1 - P) / P), on LLRs in bits.

    P is the chance that an odd number of the other bits is wrong. The message never exceeds their
    least |x|, and tends to that where P is too small for a float.
    """
    scratch, width = run.scratch, simd.lanes(run.scratch)
    for first in run.edges:
        least = second = simd.splat(_MAX_FLOAT_MESSAGE)
        signs = simd.splat(np.int32(0))
        before = after = simd.splat(np.float32(0))
        for edge in range(degree):
            x = _incoming(run, first, edge)
            second = minimum(second, maximum(abs(x), least))
            least = minimum(least, abs(x))
            signs ^= reinterpret(x, np.int32)
            odds = _exp2_negative(minimum(abs(x), _MAX_BITS))
            wrong = odds / (odds + 1)
            simd.store(scratch, 3 * edge * width, x)
            simd.store(scratch, (3 * edge + 1) * width, wrong)
            simd.store(scratch, (3 * edge + 2) * width, before)
            before = _odd_chance(before, wrong)
        for edge in range(degree - 1, -1, -1):
            x = simd.load(scratch, 3 * edge * width)
            chance = _odd_chance(after, simd.load(scratch, (3 * edge + 2) * width))
            after = _odd_chance(after, simd.load(scratch, (3 * edge + 1) * width))
            exact = _log2(maximum((1 - chance) / chance, 1))
            bound = select(abs(x) == least, second, least)
            size = select(exact > _EXACT_BITS, bound, minimum(exact, bound))
            sign = (signs ^ reinterpret(x, np.int32)) & np.int32(-(2**31))
            message = reinterpret(reinterpret(size, np.int32) | sign, np.float32)
            _send(run, first, edge, x, message)
