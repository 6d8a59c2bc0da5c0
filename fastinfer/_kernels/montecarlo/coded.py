"""The stages of a coded link, around its encoder, demapper and decoder.

Bits, noise and gains are each one endless sequence, of which frame f takes the f-th equal stretch.
So a frame is the same whichever others are drawn with it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.montecarlo import gains
from fastinfer._kernels.montecarlo.parameters import NOISE, LinkParameters

MESSAGE, PADDING = np.uint64(16), np.uint64(17)  # more streams of `random.draw`

# This number sets which item gets which draw, so it is the same on every machine.
_LANES = 64
# The items that one vector of draws gives.
_BIT_GROUP, _NOISE_GROUP, _GAIN_GROUP = 128 * _LANES, 4 * _LANES, 2 * _LANES

_KEY, _INDEX = jit.scalar(np.uint64), jit.scalar(np.int64)
_BITS, _FLOATS_OUT = jit.array(np.uint8, 2), jit.array(np.float32, writable=True)


def _stretch(
    fill: Callable[..., None], group: int, dtype: DTypeLike, frames: range, length: int
) -> NDArray[Any]:
    """Return `length` items for each frame. ``fill(first group, out)`` draws whole groups."""
    first, skipped = divmod(frames.start * length, group)
    count = len(frames) * length
    drawn = np.empty(-(-(skipped + count) // group) * group, dtype)
    fill(first, drawn)
    return drawn[skipped : skipped + count].reshape(len(frames), length)


@jit.inline
def _counters(group: int) -> simd.Lanes:
    return simd.iota(np.uint64, _LANES) + np.uint64(group * _LANES)


def bits(key: np.uint64, stream: np.uint64, frames: range, length: int) -> NDArray[np.uint8]:
    """Return (frames, length) fair bits."""
    fill = functools.partial(_bit_source(), key, stream)
    return _stretch(fill, _BIT_GROUP, np.uint8, frames, length)


@functools.cache
def _bit_source() -> Callable[..., None]:
    @jit.kernel(_KEY, _KEY, _INDEX, jit.array(np.uint8, writable=True), borrows=True)
    def draw_bits(key: np.uint64, stream: np.uint64, first: int, out: NDArray[np.uint8]) -> None:
        machine.align_frame()
        for group in range(len(out) // _BIT_GROUP):
            at = group * _BIT_GROUP
            for words in random.draw(key, _counters(first + group), 0, stream):
                for shift in range(8):  # takes one bit from each byte
                    spread = (words >> np.uint32(shift)) & np.uint32(0x01010101)
                    simd.store(out, at, simd.reinterpret(spread, np.uint8))
                    at += 4 * _LANES

    return draw_bits


def normals(key: np.uint64, frames: range, length: int) -> NDArray[np.float32]:
    """Return (frames, length) standard normals."""
    fill = functools.partial(_noise_source(), key)
    return _stretch(fill, _NOISE_GROUP, np.float32, frames, length)


@functools.cache
def _noise_source() -> Callable[..., None]:
    @jit.kernel(_KEY, _INDEX, _FLOATS_OUT, borrows=True)
    def draw_normals(key: np.uint64, first: int, out: NDArray[np.float32]) -> None:
        machine.align_frame()
        for group in range(len(out) // _NOISE_GROUP):
            drawn = random.draw_gaussians(key, _counters(first + group), 0, NOISE)
            for part in range(4):
                simd.store(out, group * _NOISE_GROUP + part * _LANES, drawn[part])

    return draw_normals


def power_gains(link: LinkParameters, frames: range, length: int) -> NDArray[np.float32]:
    """Return (frames, length) independent values of |h|^2, with a mean of 1."""
    return _stretch(
        functools.partial(_gain_source(), link), _GAIN_GROUP, np.float32, frames, length
    )


@functools.cache
def _gain_source() -> Callable[..., None]:
    @jit.kernel(jit.type_of(LinkParameters()), _INDEX, _FLOATS_OUT, borrows=True)
    def draw_gains(link: LinkParameters, first: int, out: NDArray[np.float32]) -> None:
        machine.align_frame()
        for group in range(len(out) // _GAIN_GROUP):
            drawn = gains.any_model(link, _counters(first + group), 0)
            for part in range(2):
                simd.store(out, group * _GAIN_GROUP + part * _LANES, drawn[part])

    return draw_gains


@functools.cache
def modulator(label_bits: int, dimensions: int, dtype: Any) -> Callable[..., None]:
    """Return the kernel that turns standard normals into received samples, in place.

    Symbol i becomes ``points[label] + sqrt(n0[i] / 2) normals``. There may be one n0 for all.
    """
    reals, half = jit.array(dtype), dtype(0.5)

    @jit.kernel(jit.array(np.uint8), reals, reals, jit.array(dtype, writable=True), borrows=True)
    def modulate(
        bits: NDArray[np.uint8], points: NDArray[Any], n0: NDArray[Any], samples: NDArray[Any]
    ) -> None:
        common_sigma = np.sqrt(n0[0] * half)
        for i in range(len(bits) // label_bits):
            sigma = np.sqrt(n0[i] * half) if len(n0) > 1 else common_sigma
            label = np.uint64(0)
            for bit in range(label_bits):
                label = label + label + bits[np.uint64(i * label_bits + bit)]
            for axis in range(dimensions):
                at = np.uint64(i * dimensions + axis)
                point = points[label * np.uint64(dimensions) + np.uint64(axis)]
                samples[at] = point + sigma * samples[at]

    return modulate


@jit.inline
def _antipodal_llr(bit: Any, normal: Any, n0: Any, slope: Any) -> Any:
    point = np.float32(1) if bit else np.float32(-1)
    return simd.fma(np.sqrt(n0 * np.float32(0.5)), normal, point) * (slope / n0)


@functools.cache
def antipodal_channel() -> Callable[..., None]:
    """Return the kernel that sends each bit as -1 or 1, and writes its LLR, ``slope z / n0``.

    `n0` is as for `modulator`, with a value for each bit or one for all.
    """
    floats = jit.array(np.float32)

    @jit.kernel(
        jit.array(np.uint8), floats, floats, jit.scalar(np.float32), _FLOATS_OUT, borrows=True
    )
    def send_antipodal(
        bits: NDArray[np.uint8],
        normals: NDArray[Any],
        n0: NDArray[Any],
        slope: float,
        out: NDArray[Any],
    ) -> None:
        common = n0[0]
        if len(n0) == 1:
            for i in range(len(bits)):
                out[i] = _antipodal_llr(bits[i], normals[i], common, slope)
        else:
            for i in range(len(bits)):
                out[i] = _antipodal_llr(bits[i], normals[i], n0[i], slope)

    return send_antipodal


@functools.cache
def error_counter() -> Callable[..., None]:
    """Return the kernel that counts the wrong bits of each frame."""

    @jit.kernel(_BITS, _BITS, jit.array(np.int64, writable=True), borrows=True)
    def count_wrong_bits(
        sent: NDArray[np.uint8], decoded: NDArray[np.uint8], errors: NDArray[np.int64]
    ) -> None:
        width, length = simd.lanes(sent), sent.shape[1]
        whole = length - length % width
        for frame in range(len(sent)):
            counts = simd.splat(np.int64(0))
            for at in range(frame * length, frame * length + whole, width):
                wrong = simd.load(sent, at) ^ simd.load(decoded, at)
                counts += simd.popcount(simd.reinterpret(wrong, np.int64))
            total = simd.total(counts)
            for bit in range(np.uint64(whole), np.uint64(length)):
                total += sent[frame, bit] ^ decoded[frame, bit]
            errors[frame] = total

    return count_wrong_bits
