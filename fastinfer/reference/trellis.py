"""The Viterbi algorithm in NumPy, for a convolutional code and for a channel with memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def viterbi(
    costs: Callable[[int], Array], steps: int, start: Array, radix: int, end: int | None = None
) -> Array:
    """Return the (frames, steps) inputs of least cost to a shift register of base-`radix` digits.

    `start` holds the (states, frames) first metrics. ``costs(step)`` makes a new array with a row
    for each branch, ``state * radix + input``. Without an `end` state, the best is taken. Frames
    lie along the last axis, so that NumPy adds, compares and selects whole vectors of them.
    """
    metrics, (states, frames) = start, start.shape
    choices = np.zeros((steps, states, frames), np.uint8)  # the digit that each survivor drops
    for step, choice in enumerate(choices):
        paths = costs(step).reshape(states, radix, frames)
        paths += metrics[:, None]
        metrics, *others = paths.reshape(radix, states, frames)
        for digit, other in enumerate(others, 1):
            np.maximum(choice, (other < metrics).view(np.uint8) * digit, out=choice)
            metrics = np.minimum(metrics, other)
    state = metrics.argmin(axis=0) if end is None else np.full(frames, end)
    inputs, each = np.empty((steps, frames), np.int64), np.arange(frames)
    for step in reversed(range(steps)):
        branch = choices[step, state, each].astype(int) * states + state
        state, inputs[step] = np.divmod(branch, radix)
    return inputs.T


def _taps(generators: Sequence[int]) -> Array:
    """Return each generator's bits, with that of the newest input first."""
    shifts = np.arange(max(generators).bit_length())[::-1]
    return np.asarray(np.array(generators)[:, None] >> shifts & 1)


def convolutional_encode(
    generators: Sequence[int], bits: Array, puncture: Sequence[int] = (1,)
) -> Array:
    """Return the codeword of each row of `bits`."""
    outputs = [[np.convolve(row, taps) & 1 for taps in _taps(generators)] for row in bits]
    words = np.swapaxes(outputs, 1, 2).reshape(len(bits), -1).astype(np.uint8)
    return words[:, np.resize(puncture, words.shape[1]) == 1]


def convolutional_decode(
    generators: Sequence[int], k: int, llr: Array, puncture: Sequence[int] = (1,)
) -> Array:
    """Return the most likely k bits for each row of finite LLRs, in their precision."""
    taps = _taps(generators)
    outputs, length = taps.shape
    steps = k + length - 1
    dtype = np.result_type(llr, np.float32)
    full = np.zeros((steps * outputs, len(llr)), dtype)
    full[np.resize(puncture, steps * outputs) == 1] = llr.T
    by_step = full.reshape(steps, outputs, len(llr))
    registers = np.arange(1 << length)[:, None] >> np.arange(length) & 1
    signs = (1 - 2 * (registers @ taps.T & 1)).astype(dtype)
    start = np.full((1 << length - 1, len(llr)), np.inf, dtype)
    start[0] = 0
    inputs = viterbi(lambda step: signs @ by_step[step], steps, start, 2, end=0)
    return inputs[:, :k].astype(np.uint8)


def detect_sequence(points: Array, z: Array, taps: Array, penalties: Any = 0.0) -> Array:
    """Return the rows s that minimise |z - lfilter(taps, 1, s)|^2 + sum penalties[s].

    `z` is (frames, N) and sets the precision. There are at least two `taps`.
    """
    size, length = len(points), len(taps)
    digits = np.arange(size**length)[:, None] // size ** np.arange(length) % size
    outputs = np.cumsum(points[digits] * taps, axis=1).T  # row n serves while the channel fills
    # Less |z|^2, a branch with the output u costs |u|^2 + penalty - 2 Re(conj(u) z): one product.
    offsets = abs(outputs) ** 2 + np.broadcast_to(penalties, size)[digits[:, 0]]
    dtype = np.result_type(z.real, np.float32)
    table = np.stack([offsets, -2 * outputs.real, -2 * outputs.imag], axis=2, dtype=dtype)
    by_step = np.stack([np.ones(z.T.shape), z.T.real, z.T.imag], axis=1, dtype=dtype)
    start = np.zeros((size ** (length - 1), len(z)), dtype)
    return viterbi(lambda n: table[min(n, length - 1)] @ by_step[n], len(by_step), start, size)
