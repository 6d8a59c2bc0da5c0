"""The transmitter and the error counter of a multipath link, over a block of frames."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.simd import fma, load_like, store
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.montecarlo.parameters import MORE_NOISE, NOISE, LinkParameters

# This number sets which symbol gets which draw, so it is the same on every machine.
_LANES = 32
GROUP = 4 * _LANES  # a frame's length is a multiple of this


@functools.cache
def transmitter(source: Callable[..., Any], dtype: Any, parts: int) -> Callable[..., None]:
    """Return ``transmit(link, first, symbols, points, taps, sent, samples)``.

    For the frames from `first` on, it fills the rows of `sent` with indices, and `samples`, which
    is (parts, frames, length), with the channel's output and noise. `points` is (2, M), and `taps`
    is (2, m + 1). A frame is so many `symbols`, of which the first m and the last m are point 0.
    The channel is empty before and after.
    """
    index, table = jit.scalar(np.intp), jit.array(dtype, 2)
    results = jit.array(np.uint32, 2, writable=True), jit.array(dtype, 3, writable=True)

    @jit.kernel(jit.type_of(LinkParameters()), index, index, table, table, *results)
    def transmit(
        link: LinkParameters,
        first: int,
        symbols: int,
        points: Any,
        taps: Any,
        sent: Any,
        samples: Any,
    ) -> None:
        machine.align_frame()
        (frames, length), memory = sent.shape, taps.shape[1] - 1
        pitch = memory + length
        signal = aligned_zeros(parts * pitch, dtype)
        lane = simd.iota(np.uint64, _LANES)
        for frame in range(frames):
            counter, row = lane + np.uint64((first + frame) * _LANES), frame * length
            for at in range(0, length, GROUP):
                a, b, c, d = random.draw(link.key, counter, at, NOISE)
                drawn = source(link, counter, at, a, b) + source(link, counter, at + 1, c, d)
                for k in range(4):
                    store(sent, row + at + k * _LANES, drawn[k][0])
            for k in range(memory):
                sent[frame, k] = sent[frame, symbols - 1 - k] = 0

            for part in range(parts):
                coordinates = machine.reals(points, part * points.shape[1])
                for n in range(symbols):
                    label = sent[np.uint64(frame), np.uint64(n)]
                    signal[np.uint64(part * pitch + memory + n)] = coordinates[label]
                for at in range(0, length, GROUP):
                    noise = random.draw_gaussians(link.key, counter, at + part, MORE_NOISE)
                    to = part * frames * length + row + at
                    for k in range(4):
                        store(samples, to + k * _LANES, simd.convert(noise[k] * link.sigma, dtype))

            for at in range(0, length, _LANES):
                x = y = load_like(lane, samples, row + at)
                if parts == 2:
                    y = load_like(lane, samples, frames * length + row + at)
                for k in range(memory + 1):
                    real, imaginary = taps[0, np.uint64(k)], taps[1, np.uint64(k)]
                    u = load_like(lane, signal, memory + at - k)
                    x = fma(u, real, x)
                    if parts == 2:
                        v = load_like(lane, signal, pitch + memory + at - k)
                        x, y = fma(v, -imaginary, x), fma(v, real, fma(u, imaginary, y))
                store(samples, row + at, x)
                if parts == 2:
                    store(samples, frames * length + row + at, y)

    return transmit


@functools.cache
def error_counter(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return ``count(sent, start, decided, offset, length, errors)``.

    It compares `length` symbols of each row, from `start` and from `offset` on, and fills that row
    of `errors` with the wrong symbols and the wrong bits.
    """
    index, results = jit.scalar(np.intp), jit.array(np.int64, 2, writable=True)

    @jit.kernel(jit.array(np.uint32, 2), index, jit.array(dtype, 2), index, index, results)
    def count(sent: Any, start: int, decided: Any, offset: int, length: int, errors: Any) -> None:
        lane = simd.iota(np.uint32, 16)
        for row in range(len(errors)):
            symbols = bits = lane ^ lane
            for at in range(0, length, 16):
                truth = load_like(lane, sent, row * sent.shape[1] + start + at)
                guess = load_like(lane, decided, row * decided.shape[1] + offset + at)
                apart = truth ^ simd.convert(guess, np.uint32)
                wrong = simd.popcount(simd.select(lane < length - at, apart, 0))
                symbols, bits = symbols + simd.minimum(wrong, 1), bits + wrong
            errors[row, 0], errors[row, 1] = simd.total(symbols), simd.total(bits)

    return count
