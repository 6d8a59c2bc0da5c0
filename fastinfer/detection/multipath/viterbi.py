"""The most likely sequence, by the Viterbi algorithm: of many frames, or of one long sequence."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.trellis import sequence, viterbi
from fastinfer.detection.multipath.channel import Channel

MAX_STATES = 1 << 14
MAX_BRANCHES = 1 << 18

# A long sequence is taken a chunk at a time, and a chunk has a segment for each lane.
_SEGMENT_BRANCHES = 1 << 25  # some tens of milliseconds
_MIN_SEGMENT, _MAX_SEGMENT = 256, 4096  # steps: longer ones hide the warm-up, and leave the cache
_WARM_UP_PER_MEMORY = 24  # steps
_BARRED = 1e30  # the metric of a state that is known to be wrong


def require_small_trellis(channel: Channel) -> None:
    """Refuse a trellis that would take too long to search."""
    size, memory = len(channel.points), channel.memory
    branches = size ** (memory + 1)
    if memory and (
        size > viterbi.MAX_RADIX or branches > MAX_BRANCHES or branches > MAX_STATES * size
    ):
        raise ValueError(
            f"{size} points over {memory + 1} taps make a trellis of {size}^{memory} states, and "
            f"the rules 'map' and 'ml' take at most {MAX_STATES:,} states, {MAX_BRANCHES:,} "
            f"branches and {viterbi.MAX_RADIX} points; use 'dfe', 'mmse' or 'zf'"
        )


class ViterbiDetector:
    """Minimises |z - h * s|^2 + the sum of the symbols' `penalties`, for a memory of 1 or more."""

    def __init__(self, channel: Channel, penalties: Array, dtype: Any = np.float64) -> None:
        self._channel = channel
        self._penalties = penalties.astype(dtype)
        self._states = len(channel.points) ** channel.memory
        # Item n holds the output at time n for each n + 1 symbols; the last, for each branch.
        outputs = [channel.taps[0] * channel.points]
        for tap in channel.taps[1:]:
            outputs.append(np.add.outer(tap * channel.points, outputs[-1]).reshape(-1))
        self._opening_outputs = [channel.split(values) for values in outputs[:-1]]
        self._trellis = viterbi.Trellis.of(dtype, len(channel.points), channel.memory)
        in_order = outputs[-1][self._trellis.branch_order(self._states).reshape(-1)]
        self._branch_outputs = channel.split(in_order).T.astype(dtype, order="C").reshape(-1)
        segment = min(max(_SEGMENT_BRANCHES // len(outputs[-1]), _MIN_SEGMENT), _MAX_SEGMENT)
        self._chunk = (segment - segment % self._trellis.block_steps) * self._trellis.lanes

    def decide_frames(self, samples: Array, symbols: int) -> tuple[Array, int]:
        """Decide frames of so many `symbols`, of which the first m and the last m are point 0.

        `samples` is (parts, frames, length), with frames in multiples of 16, and ``symbols - m`` is
        a multiple of 6. Return rows of indices, and the column that symbol 0 would have in them.
        """
        memory, frames = self._channel.memory, samples.shape[1]
        steps = symbols - memory
        start = np.full(self._states, _BARRED, samples.dtype)
        start[0] = 0
        survivors = self._search(samples, memory, steps, frames * steps, 0, start)
        decided = np.empty((frames, viterbi.GAP + steps), np.uint8)
        sequence.tracer(self._trellis)(survivors, self._states, False, 0, decided)
        return decided, viterbi.GAP - memory

    def decide_sequence(self, z: Array, out: Array) -> None:
        """Fill `out` with the decisions on z, which has lost its delay."""
        memory, size = self._channel.memory, len(self._penalties)
        opening = min(memory, len(z))
        metrics = self._opening_metrics(z[:opening])
        state = self._decide_chunks(z, metrics, out) if len(z) > memory else int(metrics.argmin())
        for n in reversed(range(opening)):
            state, out[n] = divmod(state, size)

    def _opening_metrics(self, z: Array) -> Array:
        """Return the cost of each choice of the first symbols, which find the channel empty."""
        samples = np.empty((self._channel.parts, len(z)))
        self._channel.samples(z, 0, samples)
        metrics = np.zeros(1)
        for n, outputs in enumerate(self._opening_outputs[: len(z)]):
            distances = np.square(samples[:, n, None] - outputs).sum(axis=0)
            metrics = (metrics[:, None] + self._penalties).reshape(-1) + distances
        return metrics

    def _decide_chunks(self, z: Array, metrics: Array, out: Array) -> int:
        """Decide the symbols from m on, and return the state before them.

        Only two chunks' survivors are kept. A chunk is traced from the state in which the next one
        seems to begin. If that proves wrong in the end, it is searched again from its saved start.
        """
        firsts = range(self._channel.memory, len(z), self._chunk)
        starts, assumed_ends, first_states = {}, {}, {}
        earlier = None
        for first in firsts:
            starts[first] = metrics
            survivors, metrics = self._search_chunk(z, first, metrics)
            state = self._trace_chunk(survivors, int(metrics.argmin()), out[first:])
            if earlier is not None:
                before = first - self._chunk
                assumed_ends[before] = state
                first_states[before] = self._trace_chunk(earlier, state, out[before:])
            earlier = survivors
        for first in reversed(firsts[:-1]):
            if state == assumed_ends[first]:
                state = first_states[first]
            else:
                survivors, _ = self._search_chunk(z, first, starts[first])
                state = self._trace_chunk(survivors, state, out[first:])
        return state

    def _search_chunk(self, z: Array, first: int, metrics: Array) -> tuple[Array, Array]:
        """Return the survivors of the chunk that starts at z[first], and its final metrics."""
        lanes, block_steps = self._trellis.lanes, self._trellis.block_steps
        count = min(self._chunk, len(z) - first)
        steps = -(-max(count, lanes * lanes) // (lanes * block_steps)) * block_steps
        samples = np.empty((self._channel.parts, lanes, steps))
        self._channel.samples(z, first, samples.reshape(len(samples), -1))
        warm_up = max(steps // 8, _WARM_UP_PER_MEMORY * self._channel.memory) // block_steps
        ends = metrics.copy()
        return self._search(samples, 0, steps, count, warm_up, ends), ends

    def _trace_chunk(self, survivors: Array, end: int, out: Array) -> int:
        """Write the symbols of the survivor that ends in `end`, and return its first state."""
        steps = survivors.size // self._states * self._trellis.block_steps
        decided = np.empty((1, viterbi.GAP + steps), np.uint8)
        start = sequence.tracer(self._trellis)(survivors, self._states, True, end, decided)
        out[:steps] = decided[0, viterbi.GAP :][: len(out)]
        return start

    def _search(
        self, samples: Array, first: int, steps: int, count: int, warm_up: int, metrics: Array
    ) -> Array:
        trellis = self._trellis
        tags = steps // trellis.block_steps * self._states * trellis.lanes
        survivors = np.empty((samples.shape[1] // trellis.lanes, tags), np.uint8)
        search = sequence.searcher(trellis, self._channel.parts)
        tables = self._branch_outputs, self._penalties
        search(samples, first, steps, count, *tables, warm_up, metrics, survivors)
        return survivors
