"""The steps of layered decoding, with a frame in each lane.

For each bit of a check, x = posterior - old message; the new message comes from the other bits' x;
and posterior = x + new message. Values are ln P(0) / P(1), as int8 or float32. Each step takes a
`Run` of checks that have the same degree.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import elementary, jit, machine, random, simd, target
from fastinfer._kernels.core.simd import Lanes, fma, maximum, minimum, reinterpret, select
from fastinfer._kernels.core.vector import call_llvm, define, elementwise, is_float

# No message is larger, so that a bit's few messages together stay below a certain input.
MAX_BYTE_MESSAGE = np.int8(31)
_MAX_FLOAT_MESSAGE = np.float32(2.0**110)
_TINY_CHANCE = np.float32(1e-35)  # float32 is about to run out
_TYPICAL_LEAST = 6  # bytes: the magnitude at which `byte_scalings` are most exact
_MAX_HELD = 24 if target.HAS_AVX512 else 10  # the greatest degree whose x stay in registers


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
def _odd_chance(p: Lanes, q: Lanes) -> Lanes:
    """Return the chance of just one of two events. A product of tanh would lose tiny ones."""
    return fma(p, fma(q, -2, 1), q)


@jit.borrowing
def sum_product(run: Run, degree: int) -> None:
    """The exact step: |message| = ln((1 - P) / P), for P = P(an odd number of others is wrong).

    It never exceeds their least |x|, and tends to that where P is too small for a float.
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
            odds = elementary.exp(-minimum(abs(x), 86))
            wrong = odds / (odds + 1)
            simd.store(scratch, 3 * edge * width, x)
            simd.store(scratch, (3 * edge + 1) * width, wrong)
            simd.store(scratch, (3 * edge + 2) * width, before)
            before = _odd_chance(before, wrong)
        for edge in range(degree - 1, -1, -1):
            x = simd.load(scratch, 3 * edge * width)
            chance = _odd_chance(after, simd.load(scratch, (3 * edge + 2) * width))
            after = _odd_chance(after, simd.load(scratch, (3 * edge + 1) * width))
            exact = abs(random.minus_two_log(chance / (1 - chance)) * np.float32(0.5))
            bound = select(abs(x) == least, second, least)
            size = select(chance < _TINY_CHANCE, bound, minimum(exact, bound))
            sign = (signs ^ reinterpret(x, np.int32)) & np.int32(-(2**31))
            message = reinterpret(reinterpret(size, np.int32) | sign, np.float32)
            _send(run, first, edge, x, message)
