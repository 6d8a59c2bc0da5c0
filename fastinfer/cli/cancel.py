"""Remove the echo of a loudspeaker from a microphone recording."""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import _checks, _extras, _files
from fastinfer._checks import Array
from fastinfer._progress import Progress
from fastinfer.cli import _outputs

if TYPE_CHECKING:
    from fastinfer.adaptive import EchoCanceller

MAX_MICROPHONES = 64
_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF", ".aif": "AIFF"}
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_PCM_FOR_ALAC = {"ALAC_20": "PCM_24", "ALAC_24": "PCM_24", "ALAC_32": "PCM_32"}
_MAX_FLAC_CHANNELS = 8
_FLOAT_SUBTYPES = "FLOAT", "DOUBLE"
_MAX_CLIPPED_PEAK = 2.0  # of full scale; beyond it, clipping would ruin the sound
_MAX_RIFF_BYTES = 2**32 - 2**16  # of samples, in a WAV or AIFF file whose sizes have 32 bits
_UNKNOWN_BYTES = 2**60  # a stream that does not state its length is reported as endless
_CHUNK_FRAMES = 1 << 15
_PLOT_POINTS = 4000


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
        help="the longest echo, its delay included (default: 128)",
    )
    add("--plot", metavar="FILE", type=Path, help="draw the level before and after")


def run(arguments: argparse.Namespace) -> None:
    # Imported here, so that the other commands and --help do not wait for it.
    from fastinfer.adaptive import echo

    sources = arguments.far, arguments.mic
    _checks.number(arguments.tail_ms, "--tail-ms", above=0, at_most=echo.MAX_TAIL_MS)
    _outputs.check_output(arguments.out, "OUT", _FORMATS, sources)
    if arguments.plot:
        _outputs.check_plot(arguments.plot, [*sources, arguments.out])
    with (
        _open(arguments.far, echo.MAX_INPUTS) as far,
        _open(arguments.mic, MAX_MICROPHONES) as mic,
    ):
        rate = _common_rate(far, mic, *echo.SAMPLE_RATES)
        cancellers = [
            echo.EchoCanceller(rate, tail_ms=arguments.tail_ms, inputs=far.channels).compile()
            for _ in range(mic.channels)
        ]
        start = time.perf_counter()
        with _create(arguments.out, mic) as out:
            meter = _cancel_files(cancellers, far, mic, out, arguments.out)
        real_time_factor = (time.perf_counter() - start) * rate / meter.frames
    print(f"echo reduction: {meter.reduction_db():.1f} dB")
    print(f"real-time factor: {real_time_factor:.4f} on {meter.frames / rate:.1f} s of audio")
    if arguments.plot:
        from fastinfer import plot

        ax: Any = plot.echo_reduction(*meter.amplitudes(), rate / meter.window)
        ax.set(ylabel="Level (dBFS)", title=f"Echo reduction: {meter.reduction_db():.1f} dB")
        _outputs.save_plot(ax.figure, arguments.plot)


def _common_rate(far: Any, mic: Any, low: int, high: int) -> int:
    """Return the sample rate of two open sound files, which must be `low` to `high` Hz."""
    rate: int = mic.samplerate
    if far.samplerate != rate:
        raise ValueError(
            f"the sample rates differ: {far.name} has {far.samplerate} Hz and {mic.name} has "
            f"{rate} Hz; resample one of them"
        )
    if not low <= rate <= high:
        raise ValueError(f"{mic.name}: the sample rate must be {low} to {high} Hz, not {rate}")
    return rate


def _cancel_files(
    cancellers: "list[EchoCanceller]", far: Any, mic: Any, out: Any, out_path: Path
) -> "_LevelMeter":
    """Stream open sound files through a canceller for each microphone."""
    meter = _LevelMeter()
    with Progress(None, "cancel") as progress:
        while len(recorded := _read(mic, meter.frames, _CHUNK_FRAMES)):
            if mic.subtype in _FLOAT_SUBTYPES and out.subtype not in _FLOAT_SUBTYPES:
                _check_clipping(recorded, mic.name, out_path)
            played = _read(far, meter.frames, len(recorded))
            played = np.pad(played, ((0, len(recorded) - len(played)), (0, 0)))
            pairs = zip(cancellers, recorded.T, strict=True)
            cleaned = np.column_stack([aec.process(played, channel) for aec, channel in pairs])
            out.write(cleaned)
            meter.add(recorded, cleaned)
            progress.update(meter.frames, mic.frames)
    if not meter.frames:
        raise ValueError(f"{mic.name} holds no samples")
    return meter


def _open(path: Path, max_channels: int) -> Any:
    soundfile = _extras.require("soundfile", "audio")
    path.stat()  # libsndfile would only say "System error"
    # Where it can, soundfile seeks after each read. That garbles MP3, and fails on streamed FLAC.
    sequential_file = type("SequentialFile", (soundfile.SoundFile,), {"seekable": lambda _: False})
    try:
        sound = sequential_file(str(path))
    except (soundfile.LibsndfileError, TypeError) as error:  # the TypeError is for a .raw file
        cause = getattr(error, "error_string", "It has no header.")
        raise ValueError(f"{path} cannot be read as audio: {cause}") from None
    if not sound.frames:
        sound.close()
        raise ValueError(f"{path} holds no samples")
    if sound.channels > max_channels:
        sound.close()
        raise ValueError(f"{path} holds {sound.channels} channels; {max_channels} is the most")
    return sound


def _read(sound: Any, position: int, count: int) -> Array:
    """Return the next `count` frames or as many as are left, a column for each channel."""
    try:
        frames: Array = sound.read(count, always_2d=True)
    except RuntimeError as error:
        raise ValueError(f"{sound.name} is damaged after sample {position}: {error}") from None
    if not np.isfinite(frames).all():
        at = position + int(np.isfinite(frames).all(axis=1).argmin())
        raise ValueError(f"{sound.name} has NaN or infinity at sample {at}")
    return frames


def _check_clipping(frames: Array, name: str, out: Path) -> None:
    if (peak := abs(frames).max()) > _MAX_CLIPPED_PEAK:
        raise ValueError(
            f"{name} reaches {peak:.3g} times full scale, which {out} would clip; use .wav"
        )


@contextlib.contextmanager
def _create(path: Path, mic: Any) -> Iterator[Any]:
    """Yield a file like `mic`, with its sample format where that is a plain one."""
    soundfile = _extras.require("soundfile", "audio")
    kind = _FORMATS[path.suffix.lower()]
    if kind == "FLAC" and mic.channels > _MAX_FLAC_CHANNELS:
        raise ValueError(
            f"{path} cannot hold the {mic.channels} channels of {mic.name}: "
            f"FLAC holds {_MAX_FLAC_CHANNELS} at most; use .wav"
        )
    subtype = mic.subtype
    if subtype not in _SAMPLE_BYTES:
        subtype = _PCM_FOR_ALAC.get(subtype, "PCM_16")
    if not soundfile.check_format(kind, subtype):
        subtype = "PCM_24"
    size = mic.frames * mic.channels * _SAMPLE_BYTES[subtype]
    if _MAX_RIFF_BYTES < size < _UNKNOWN_BYTES:
        if kind == "AIFF":
            raise ValueError(f"{path} would pass the 4 GiB that AIFF holds; use .wav or .flac")
        kind = kind.replace("WAV", "RF64")
    with _files.replacing(path) as scratch:
        scratch.touch()  # unlike libsndfile, this says why a folder cannot be written
        try:
            with soundfile.SoundFile(
                scratch, "w", mic.samplerate, mic.channels, subtype, format=kind
            ) as out:
                yield out
        except soundfile.LibsndfileError as error:
            raise OSError(f"{path} could not be written: {error.error_string}") from None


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

    def reduction_db(self) -> float:
        before, after = self._energies.sum(axis=1)
        return 10 * math.log10(before / after) if before and after else 0.0

    def amplitudes(self) -> tuple[Array, Array]:
        """Return the RMS of each window."""
        count = self.frames // self.window
        before, after = np.sqrt(self._energies[:, :count] / self.window)
        return before, after
