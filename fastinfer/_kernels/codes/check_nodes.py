"""One check's step of layered decoding, with a frame in each lane.

For each bit of the check, x = posterior - old message; the new message comes from the other bits'
x; and posterior = x + new message. Values are ln P(0) / P(1), as int8 or float32.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import elementary, jit, random, simd
from fastinfer._kernels.core.simd import Lanes, fma, maximum, minimum, reinterpret, select
from fastinfer._kernels.core.vector import call_llvm, define, elementwise, is_float

# No message is larger, so that a bit's few messages together stay below a certain input.
MAX_BYTE_MESSAGE = np.uint8(40)
_MAX_FLOAT_MESSAGE = np.float32(2.0**110)
_TINY_CHANCE = np.float32(1e-35)  # float32 is about to run out


def _saturating(name: str) -> Any:
    """Make an operation that stops at the ends of a signed integer's range; floats need no help."""

    def operation(a: Lanes, b: Lanes) -> Lanes: ...

    def emit(builder: Any, vector: Any, a: Any, b: Any) -> Any:
        if is_float(vector):
            return getattr(builder, f"f{name}")(a, b)
        return call_llvm(builder, f"llvm.s{name}.sat.{{}}", a.type, a, b)

    define(operation, elementwise(emit))
    return operation


add, subtract = _saturating("add"), _saturating("sub")


@jit.inline
def _scaled_bytes(size: Lanes, scale: Any) -> Lanes:
    """Multiply by scale / 256 and round. There is no multiply for bytes, so go by pairs."""
    pairs = reinterpret(size, np.uint16)
    even = ((pairs & 0xFF) * scale + 0x7F) >> 8
    odd = ((pairs >> 8) * scale + 0x7F) & 0xFF00
    return reinterpret(minimum(reinterpret(even | odd, np.uint8), MAX_BYTE_MESSAGE), np.int8)


@jit.inline
def _scaled_floats(size: Lanes, scale: Any) -> Lanes:
    return minimum(reinterpret(size, np.float32) * np.float32(scale / 256), _MAX_FLOAT_MESSAGE)


def _min_sum(signed: Any, unsigned: Any, scaled: Any) -> Any:
    """Make the step whose message is `scale` / 256 times the least |x| of the other bits."""
    largest = unsigned(np.iinfo(signed).max if signed is np.int8 else 0x7F000000)

    def min_sum(
        posterior: NDArray[Any], messages: NDArray[Any], places: Any, scale: Any, scratch: Any
    ) -> None:
        width = simd.lanes(posterior)
        least = second = simd.splat(largest)
        signs = simd.splat(signed(0))
        for edge in range(len(places)):
            x = subtract(simd.load(posterior, places[edge]), simd.load(messages, edge * width))
            simd.store(messages, edge * width, x)
            size = reinterpret(abs(x), unsigned)
            second = minimum(second, maximum(size, least))
            least = minimum(least, size)
            signs ^= reinterpret(x, signed)
        usual, to_least = scaled(least, scale), scaled(second, scale)
        usual, to_least = select(signs < 0, -usual, usual), select(signs < 0, -to_least, to_least)
        for edge in range(len(places)):
            x = simd.load(messages, edge * width)
            message = select(reinterpret(abs(x), unsigned) == least, to_least, usual)
            message = select(reinterpret(x, signed) < 0, -message, message)  # without its own sign
            simd.store(messages, edge * width, message)
            simd.store(posterior, places[edge], add(x, message))

    return jit.borrowing(jit.specialised(min_sum))


byte_min_sum = _min_sum(np.int8, np.uint8, _scaled_bytes)
float_min_sum = _min_sum(np.int32, np.uint32, _scaled_floats)


@jit.inline
def _odd_chance(p: Lanes, q: Lanes) -> Lanes:
    """Return the chance of just one of two events. A product of tanh would lose tiny ones."""
    return fma(p, fma(q, -2, 1), q)


@jit.borrowing
def sum_product(
    posterior: NDArray[Any], messages: NDArray[Any], places: Any, scale: Any, scratch: Any
) -> None:
    """The exact step: |message| = ln((1 - P) / P), for P = P(an odd number of others is wrong).

    It never exceeds their least |x|, and tends to that where P is too small for a float.
    `scratch` takes two vectors for each bit.
    """
    width = simd.lanes(posterior)
    least = second = simd.splat(_MAX_FLOAT_MESSAGE)
    signs = simd.splat(np.int32(0))
    before = after = simd.splat(np.float32(0))
    for edge in range(len(places)):
        x = simd.load(posterior, places[edge]) - simd.load(messages, edge * width)
        simd.store(messages, edge * width, x)
        second = minimum(second, maximum(abs(x), least))
        least = minimum(least, abs(x))
        signs ^= reinterpret(x, np.int32)
        odds = elementary.exp(-minimum(abs(x), 86))
        wrong = odds / (odds + 1)
        simd.store(scratch, 2 * edge * width, wrong)
        simd.store(scratch, (2 * edge + 1) * width, before)
        before = _odd_chance(before, wrong)
    for edge in range(len(places) - 1, -1, -1):
        x = simd.load(messages, edge * width)
        chance = _odd_chance(after, simd.load(scratch, (2 * edge + 1) * width))
        after = _odd_chance(after, simd.load(scratch, 2 * edge * width))
        exact = abs(random.minus_two_log(chance / (1 - chance)) * np.float32(0.5))
        bound = select(abs(x) == least, second, least)
        size = select(chance < _TINY_CHANCE, bound, minimum(exact, bound))
        sign = (signs ^ reinterpret(x, np.int32)) & np.int32(-(2**31))
        message = reinterpret(reinterpret(size, np.int32) | sign, np.float32)
        simd.store(messages, edge * width, message)
        simd.store(posterior, places[edge], x + message)
