"""Reading and writing sound files in pieces, for `fastinfer cancel`."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastinfer import _extras, _files
from fastinfer._checks import Array

FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF", ".aif": "AIFF"}
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_PCM_FOR_ALAC = {"ALAC_20": "PCM_24", "ALAC_24": "PCM_24", "ALAC_32": "PCM_32"}
_MAX_FLAC_CHANNELS = 8
FLOAT_SUBTYPES = "FLOAT", "DOUBLE"
_MAX_CLIPPED_PEAK = 2.0  # of full scale; beyond it, clipping would ruin the sound
_MAX_RIFF_BYTES = 2**32 - 2**16  # of samples, in a WAV or AIFF file whose sizes have 32 bits
_UNKNOWN_BYTES = 2**60  # a stream that does not state its length is reported as endless
_STREAM_FORMATS = "MP3", "OGG"  # libsndfile may take a part of these for the whole
_ID3V1_BYTES = 128
_LAST_TAGS = b"APETAGEX", b"LYRICSBEGIN"  # these too may follow the sound


class Recording:
    """A sound file that is read from start to end."""

    def __init__(self, file: io.FileIO, sound: Any) -> None:
        self._file, self._sound = file, sound
        self.name, self.position = str(file.name), 0
        self.samplerate, self.channels = int(sound.samplerate), int(sound.channels)
        self.frames, self.subtype = int(sound.frames), str(sound.subtype)

    def read(self, count: int) -> Array:
        """Return the next `count` frames or as many as are left, a column for each channel."""
        try:
            frames: Array = self._sound.read(count, always_2d=True)
        except RuntimeError as error:
            raise ValueError(
                f"{self.name} is damaged after sample {self.position}: {error}"
            ) from None
        if not np.isfinite(frames).all():
            at = self.position + int(np.isfinite(frames).all(axis=1).argmin())
            raise ValueError(f"{self.name} has NaN or infinity at sample {at}")
        self.position += len(frames)
        if len(frames) < count and self._sound.format in _STREAM_FORMATS:
            self._check_nothing_is_left()
        return frames

    def _check_nothing_is_left(self) -> None:
        """Refuse a file if the decoder has stopped before its end."""
        rest = self._file.read()
        if rest.startswith(b"TAG"):
            rest = rest[_ID3V1_BYTES:]
        if (rest.strip(b"\0") and not rest.startswith(_LAST_TAGS)) or self._is_chained_ogg():
            raise ValueError(
                f"only the first {self.position / self.samplerate:.1f} s of {self.name} can be "
                "read, as happens with joined files and with a variable-rate MP3 that does not "
                "state its length; convert it to WAV or FLAC"
            )

    def _is_chained_ogg(self) -> bool:
        """Tell whether a stream begins after sound. The decoder may have read ahead into it."""
        if self._sound.format != "OGG" or not self._file.seekable():
            return False
        self._file.seek(0)
        started = False
        while len(header := self._file.read(27)) == 27 and header.startswith(b"OggS"):  # RFC 3533
            begins = bool(header[5] & 2)
            if begins and started:
                return True
            started = not begins
            self._file.seek(sum(self._file.read(header[26])), os.SEEK_CUR)
        return False


@contextlib.contextmanager
def opened(path: Path, max_channels: int) -> Iterator[Recording]:
    soundfile = _extras.require("soundfile", "audio")
    # Where it can, soundfile seeks after each read. That garbles MP3, and fails on streamed FLAC.
    sequential_file = type("SequentialFile", (soundfile.SoundFile,), {"seekable": lambda _: False})
    with io.FileIO(str(path)) as file:
        try:
            # A duplicate shares the position, and libsndfile closes it even if it fails.
            sound = sequential_file(os.dup(file.fileno()))
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{path} cannot be read as audio: {error.error_string}") from None
        with sound:
            if not sound.frames:
                raise ValueError(f"{path} holds no samples")
            if sound.channels > max_channels:
                raise ValueError(
                    f"{path} holds {sound.channels} channels; {max_channels} is the most"
                )
            yield Recording(file, sound)


def check_clipping(frames: Array, name: str, out: Path) -> None:
    if (peak := abs(frames).max()) > _MAX_CLIPPED_PEAK:
        raise ValueError(
            f"{name} reaches {peak:.3g} times full scale, which {out} would clip; use .wav"
        )


@contextlib.contextmanager
def create(path: Path, mic: Recording) -> Iterator[Any]:
    """Yield a file like `mic`, with its sample format where that is a plain one."""
    soundfile = _extras.require("soundfile", "audio")
    kind = FORMATS[path.suffix.lower()]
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
