"""Bit slicing: turn 64 frames with a byte for each bit into words with a bit for each frame.

Bit f of word j is bit j of frame f, so that one XOR of two words serves all 64 frames.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, shuffle, simd

Bits: TypeAlias = NDArray[np.uint8]
Words: TypeAlias = NDArray[np.uint64]

FRAMES = 64  # in a word; also the bytes in a vector


@jit.borrowing
def _eight_frames(bits: Bits, first: int, start: int) -> simd.Lanes:
    """Return bytes whose bit t comes from frame first + t. The last frame fills any gap."""
    merged = simd.splat(np.uint64(0))
    for t in range(8):
        row = simd.load(bits, min(first + t, len(bits) - 1) * bits.shape[1] + start)
        merged |= simd.reinterpret(row, np.uint64) << np.uint64(t)
    return simd.reinterpret(merged, np.uint8)


@jit.borrowing
def _slice_group(bits: Bits, words: Words, scratch: Bits) -> None:
    """Fill `words` from the first 64 frames of `bits`."""
    length = bits.shape[1]
    if length < FRAMES:
        for j in range(length):
            words[j] = 0
            for frame in range(min(FRAMES, len(bits))):
                words[j] |= np.uint64(bits[frame, j]) << np.uint64(frame)
        return
    for tile in range(0, length, FRAMES):
        start = min(tile, length - FRAMES)  # the last tile overlaps the one before
        for byte in range(8):
            simd.store(scratch, byte * FRAMES, _eight_frames(bits, 8 * byte, start))
        vectors = shuffle.load_transposed(scratch, 0, FRAMES)
        for part in range(8):
            simd.store(words, start + 8 * part, simd.reinterpret(vectors[part], np.uint64))


@jit.borrowing
def write_frames(words: Words, frames: Any, bits: Bits) -> None:
    """Write bit f of each word to row ``frames[f]`` of `bits`. `frames` may be a range."""
    length = bits.shape[1]
    if length < FRAMES:
        for lane, frame in enumerate(frames):
            for j in range(length):
                bits[frame, j] = words[j] >> np.uint64(lane) & np.uint64(1)
        return
    raw = machine.retyped(words, 0, np.uint8)
    for tile in range(0, length, FRAMES):
        start = min(tile, length - FRAMES)
        # Three transposes restore the order, so two undo the one in `_slice_group`.
        by_byte = shuffle.transpose(shuffle.load_transposed(raw, 8 * start, FRAMES))
        rest = simd.reinterpret(by_byte[0], np.uint64)
        for lane, frame in enumerate(frames):
            if lane % 8 == 0:
                rest = simd.reinterpret(by_byte[lane // 8], np.uint64)
            simd.store(bits, frame * length + start, simd.reinterpret(rest, np.uint8) & np.uint8(1))
            rest >>= np.uint64(1)
            simd.prefetch_far(bits, (frame + FRAMES) * length + start)  # the likely next rows


@functools.cache
def slicer() -> Callable[..., None]:
    """Return the kernel from (frames, length) zeros and ones to (groups of 64, length) words."""

    @jit.kernel(jit.array(np.uint8, 2), jit.array(np.uint64, 2, writable=True))
    def slice_bits(bits: Bits, words: Words) -> None:
        scratch = np.empty(8 * FRAMES, np.uint8)
        for group in range(len(words)):
            _slice_group(bits[group * FRAMES :], words[group], scratch)

    return slice_bits


@functools.cache
def unslicer() -> Callable[..., None]:
    """Return the kernel that undoes `slicer`'s."""

    @jit.kernel(jit.array(np.uint64, 2), jit.array(np.uint8, 2, writable=True), borrows=True)
    def unslice_bits(words: Words, bits: Bits) -> None:
        for group in range(len(words)):
            first = group * FRAMES
            write_frames(words[group], range(first, min(first + FRAMES, len(bits))), bits)

    return unslice_bits


def sliced(bits: Bits) -> Words:
    """Return C-ordered (frames, length) bits as (groups of 64 frames, length) words."""
    words = np.empty((-(-len(bits) // FRAMES), bits.shape[1]), np.uint64)
    slicer()(bits, words)
    return words
