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

    `start` holds the (frames, states) first metrics. ``costs(step)`` holds the cost of each branch,
    ``state * radix + input``, in each frame. Without an `end` state, the best is taken.
    """
    metrics, (frames, states) = start, start.shape
    choices = np.empty((steps, frames, states), np.uint8)
    for step in range(steps):
        paths = (metrics.repeat(radix, axis=1) + costs(step)).reshape(frames, radix, states)
        choices[step], metrics = paths.argmin(axis=1), paths.min(axis=1)
    state = metrics.argmin(axis=1) if end is None else np.full(frames, end)
    inputs = np.empty((frames, steps), np.int64)
    for step in reversed(range(steps)):
        branch = choices[step, np.arange(frames), state].astype(int) * states + state
        state, inputs[:, step] = np.divmod(branch, radix)
    return inputs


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
    """Return the most likely k bits for each row of finite LLRs."""
    taps = _taps(generators)
    outputs, length = taps.shape
    steps = k + length - 1
    full = np.zeros((len(llr), steps * outputs))
    full[:, np.resize(puncture, steps * outputs) == 1] = llr
    by_step = full.reshape(len(llr), steps, outputs)
    registers = np.arange(1 << length)[:, None] >> np.arange(length) & 1
    signs = 1.0 - 2 * (taps @ registers.T & 1)
    start = np.full((len(llr), 1 << length - 1), np.inf)
    start[:, 0] = 0
    inputs = viterbi(lambda step: by_step[:, step] @ signs, steps, start, 2, end=0)
    return inputs[:, :k].astype(np.uint8)


def detect_sequence(points: Array, z: Array, taps: Array, penalties: Any = 0.0) -> Array:
    """Return the rows s that minimise |z - lfilter(taps, 1, s)|^2 + sum penalties[s].

    `z` is (frames, N), and there are at least two `taps`.
    """
    size, length = len(points), len(taps)
    digits = np.arange(size**length)[:, None] // size ** np.arange(length) % size
    outputs = np.cumsum(points[digits] * taps, axis=1)  # column n serves while the channel fills
    penalty = np.broadcast_to(penalties, size)[digits[:, 0]]

    def costs(step: int) -> Array:
        return np.asarray(abs(z[:, step, None] - outputs[:, min(step, length - 1)]) ** 2 + penalty)

    return viterbi(costs, z.shape[1], np.zeros((len(z), size ** (length - 1))), size)
