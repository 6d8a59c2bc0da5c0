"""Remove the echo of a loudspeaker from a microphone recording."""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._progress import Progress
from fastinfer.cli import _audio, _outputs
from fastinfer.cli._audio import Recording

if TYPE_CHECKING:
    from fastinfer.adaptive import EchoCanceller

MAX_MICROPHONES = 64
_CHUNK_FRAMES = 1 << 15
_PLOT_POINTS = 4000
_WINDOW_SECONDS = 0.05
_NO_ECHO = """no echo found. The likely causes:
  FAR and MIC are swapped: the loudspeaker's signal comes first
  the echo is more than {:g} ms late: raise --max-delay-ms
  FAR starts too late, so that the echo comes before it
  the files are from different calls, or there is no echo, as with a headset"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("far", metavar="FAR", type=Path, help="what the loudspeakers played")
    add("mic", metavar="MIC", type=Path, help="what the microphones recorded")
    add("out", metavar="OUT", type=Path, help="where MIC goes without the echo: .wav, .flac, .aiff")
    add(
        "--tail-ms",
        metavar="T",
        type=float,
        default=128.0,
        help="how much reverberation to remove (default: 128)",
    )
    add(
        "--max-delay-ms",
        metavar="D",
        type=float,
        default=1000.0,
        help="the longest delay from FAR to MIC to look for (default: 1000)",
    )
    add("--suppress", action="store_true", help="also turn down the echo that the filter leaves")
    add("--plot", metavar="FILE", type=Path, help="draw the level before and after")


def run(arguments: argparse.Namespace) -> None:
    # Imported here, so that the other commands and --help do not wait for it.
    from fastinfer.adaptive import echo

    sources = arguments.far, arguments.mic
    _checks.number(arguments.tail_ms, "--tail-ms", above=0, at_most=echo.MAX_TAIL_MS)
    _checks.number(arguments.max_delay_ms, "--max-delay-ms", at_least=0, at_most=echo.MAX_DELAY_MS)
    _outputs.check_output(arguments.out, "OUT", _audio.FORMATS, sources)
    if arguments.plot:
        _outputs.check_plot(arguments.plot, [*sources, arguments.out])
    options = {name: getattr(arguments, name) for name in ("tail_ms", "max_delay_ms", "suppress")}
    with (
        _audio.opened(arguments.far, echo.MAX_INPUTS) as far,
        _audio.opened(arguments.mic, MAX_MICROPHONES) as mic,
    ):
        rate = _common_rate(far, mic, *echo.SAMPLE_RATES)
        cancellers = [
            echo.EchoCanceller(rate, inputs=far.channels, **options).compile()
            for _ in range(mic.channels)
        ]
        meter, report, start = _LevelMeter(), _Report(rate), time.perf_counter()
        with _audio.create(arguments.out, mic) as out, Progress(None, "cancel") as progress:
            for recorded, cleaned in _cancel_files(cancellers, far, mic):
                if (
                    mic.subtype in _audio.FLOAT_SUBTYPES
                    and out.subtype not in _audio.FLOAT_SUBTYPES
                ):
                    _audio.check_clipping(recorded, mic.name, arguments.out)
                out.write(cleaned)
                meter.add(recorded, cleaned)
                report.add(recorded, cleaned, [aec.delay_ms for aec in cancellers])
                progress.update(meter.frames, mic.frames)
            if not meter.frames:
                raise ValueError(f"{mic.name} holds no samples")
        real_time_factor = (time.perf_counter() - start) * rate / meter.frames
    if report.found:
        print(f"delay: {report.delay()}\necho reduction: {report.reduction()}")
    else:
        print(_NO_ECHO.format(arguments.max_delay_ms))
    print(f"real-time factor: {real_time_factor:.4f} on {meter.frames / rate:.1f} s of audio")
    if arguments.plot:
        from fastinfer import plot

        ax: Any = plot.echo_reduction(*meter.amplitudes(), rate / meter.window)
        title = f"Echo reduction: {report.reduction()}" if report.found else "No echo found"
        ax.set(ylabel="Level (dBFS)", title=title)
        _outputs.save_plot(ax.figure, arguments.plot)


def _common_rate(far: Recording, mic: Recording, low: int, high: int) -> int:
    """Return the sample rate of two open sound files, which must be `low` to `high` Hz."""
    rate = mic.samplerate
    if far.samplerate != rate:
        raise ValueError(
            f"the sample rates differ: {far.name} has {far.samplerate} Hz and {mic.name} has "
            f"{rate} Hz; resample one of them"
        )
    if not low <= rate <= high:
        raise ValueError(f"{mic.name}: the sample rate must be {low} to {high} Hz, not {rate}")
    return rate


def _cancel_files(
    cancellers: "list[EchoCanceller]", far: Recording, mic: Recording
) -> Iterator[tuple[Array, Array]]:
    """Yield pieces of `mic` and of its cleaned signal, lined up, with a column for each channel."""
    latency = to_skip = cancellers[0].latency
    waiting, ended = np.zeros((0, mic.channels)), False
    while not ended:
        recorded = mic.read(_CHUNK_FRAMES)
        waiting, ended = np.vstack([waiting, recorded]), not len(recorded)
        played = far.read(len(recorded))
        if ended:
            recorded = np.zeros((latency, mic.channels))  # pushes out the last samples
        played = np.pad(played, ((0, len(recorded) - len(played)), (0, 0)))
        pairs = zip(cancellers, recorded.T, strict=True)
        cleaned = np.column_stack([aec.process(played, channel) for aec, channel in pairs])
        cleaned, to_skip = cleaned[to_skip:], max(to_skip - len(cleaned), 0)
        if len(cleaned):
            yield waiting[: len(cleaned)], cleaned
            waiting = waiting[len(cleaned) :]


class _Report:
    """The delays that were found, and the reduction where the echo dominates.

    It dominates a window of a channel if what was removed has over half of its energy. In the
    others the near end talks, and stays in the output however well the echo is cancelled.
    """

    def __init__(self, sample_rate: int) -> None:
        self._window = round(sample_rate * _WINDOW_SECONDS)
        self._delays: set[int] = set()
        self._windows = self._echo_windows = 0
        self._before = self._after = 0.0

    def add(self, mic: Array, cleaned: Array, delays_ms: list[float | None]) -> None:
        self._delays.update(round(delay) for delay in delays_ms if delay is not None)
        count = len(mic) // self._window
        before, after, removed = (
            x[: count * self._window].reshape(count, self._window, x.shape[1]).var(axis=1)
            for x in (mic, cleaned, mic - cleaned)
        )
        dominated = removed > before / 2
        self._windows += dominated.size
        self._echo_windows += int(dominated.sum())
        self._before += before[dominated].sum()
        self._after += after[dominated].sum()

    def delay(self) -> str:
        if not self._delays:
            return "not found"
        low, high = min(self._delays), max(self._delays)
        return f"{low} ms" if low == high else f"{low} to {high} ms"

    def reduction(self) -> str:
        if not self._echo_windows:
            return "not measured, as the echo never dominates"
        decibels = 10 * math.log10(self._before / self._after) if self._after else math.inf
        share = self._echo_windows / self._windows
        return f"{decibels:.1f} dB where the echo dominates ({share:.0%} of the time)"

    @property
    def found(self) -> bool:
        return bool(self._delays or self._echo_windows)


class _LevelMeter:
    """The energy before and after cancelling, in a bounded number of windows.

    When they run out, neighbours merge and the window, counted in frames, doubles.
    """

    def __init__(self) -> None:
        self.frames, self.window = 0, 1
        self._energies = np.zeros((2, _PLOT_POINTS))

    def add(self, mic: Array, cleaned: Array) -> None:
        while self.frames + len(mic) > self.window * _PLOT_POINTS:
            merged = self._energies.reshape(2, -1, 2).sum(axis=2)
            self._energies = np.hstack([merged, np.zeros_like(merged)])
            self.window *= 2
        first, offset = divmod(self.frames, self.window)
        starts = np.arange(-offset, len(mic), self.window).clip(0)
        for energies, signal in zip(self._energies, (mic, cleaned), strict=True):
            powers = np.einsum("nc,nc->n", signal, signal) / signal.shape[1]
            energies[first : first + len(starts)] += np.add.reduceat(powers, starts)
        self.frames += len(mic)

    def amplitudes(self) -> tuple[Array, Array]:
        """Return the RMS of each window."""
        count = self.frames // self.window
        before, after = np.sqrt(self._energies[:, :count] / self.window)
        return before, after
