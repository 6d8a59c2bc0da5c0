"""`EchoCanceller`, which 0.2.0 pickled with its kernel's arrays as they lay in memory.

This is a frozen description of that layout, and must not follow changes to the kernel. Arrays are
float32 rows of 2B numbers: two blocks of a signal, the real and then the imaginary parts of a
spectrum, or B numbers of the slow filter and then B of the fast one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The first row of each quantity in `rows`. Rows 10 to 14 were scratch.
_MIC, _LAST_SAMPLES, _FREQUENCIES, _NOISE_PSD, _TAIL_RESIDUAL, _TAIL_SPECTRUM = range(6)
_TAIL_ECHO, _ECHO_ESTIMATE, _FAR_DC, _FAR = 7, 9, 15, 16


class _OldState(NamedTuple):
    status: NDArray[np.void]  # one record
    plan: NDArray[np.float32]  # the FFT's tables
    rows: NDArray[np.float32]  # (16 + 2K, 2B); the last K hold the taps of partition 0
    history: NDArray[np.float32]  # (P K, 2B): far-end spectra, a ring that starts at "newest"
    bank: NDArray[np.float32]  # (P K, 3, 2B): slow weights, fast weights, both variances


def _upgrade(_: object, old: dict[str, Any]) -> dict[str, Any]:
    state = dict(old)
    for derived in "_inputs", "_bins", "_parts", "_slice":
        del state[derived]
    dtype = state.pop("_dtype")
    state["echo_canceller"] = {
        "sample_rate": state.pop("_rate"),
        "tail_ms": state.pop("_tail_ms"),
        "max_delay_ms": 1000.0,
        "suppressor": None,
        "dtype": None if dtype is None else dtype.name,
        **_decode(state.pop("_state")),
    }
    return state


def _decode(old: _OldState) -> dict[str, Any]:
    status, rows = old.status[0], old.rows
    inputs, size = status["inputs"], rows.shape[1] // 2
    filled = status["filled"] % size
    halves = rows.reshape(len(rows), 2, size)
    frequencies = halves[_FREQUENCIES, 0]  # signed, and in the FFT's order
    rising = np.argsort(abs(frequencies))

    def spectra(packed: NDArray[np.float32]) -> NDArray[Any]:
        real, imaginary = np.split(packed, 2, axis=-1)
        return np.asarray(real + 1j * np.sign(frequencies) * imaginary)[..., rising]

    bank = old.bank.reshape(-1, inputs, 3, 2 * size)
    variances = bank[:, :, 2].reshape(-1, inputs, 2, size)
    history = np.roll(old.history, -status["newest"], axis=0).reshape(-1, inputs, 2 * size)
    block = max(int(status["blocks"]), len(history))
    path = {
        "scalars": {"block": block, **_path_scalars(status)},
        "weights": spectra(np.moveaxis(bank[:, :, :2], 2, 0)),
        "variances": np.moveaxis(variances, 2, 0)[..., rising],
        "head_taps": halves[_FAR + inputs :].swapaxes(0, 1),
        "noise_psd": halves[_NOISE_PSD][:, rising],
        "tail_spectrum": spectra(rows[_TAIL_SPECTRUM : _TAIL_SPECTRUM + 2]),
        "tail_residual": halves[_TAIL_RESIDUAL][:, rising],
        "tail_echo": rows[_TAIL_ECHO : _TAIL_ECHO + 2, size:] / size,
        "echo_estimate": halves[_ECHO_ESTIMATE, :, :filled],
    }
    mic = rows[_MIC, size : size + filled] - status["offset"]
    units = np.append(np.full(inputs, status["far_unit"]), status["mic_unit"])
    dc = np.append(halves[_FAR_DC, 1, :inputs], status["offset"])  # after the pre-emphasis
    last_samples = rows[_LAST_SAMPLES, : inputs + 1] * units
    return {
        "scalars": {"block": block, "filled": int(filled), **_stream_scalars(status)},
        "far": rows[_FAR : _FAR + inputs, : size + filled],
        "mic": np.pad(mic, (size, 0)),  # the past was not kept, and counts as muted
        "far_spectra": spectra(history[1:]),
        "raw": np.repeat(last_samples[:, None], 1 + filled, axis=1),  # only the last was kept
        "offsets": dc * units / (1 - status["emphasis"]),
        "blocks_averaged": np.full(inputs + 1, status["blocks"]),
        "paths": [path],
        "search": None,
    }


def _stream_scalars(status: np.void) -> dict[str, Any]:
    return {
        "far": {"scale": status["far_unit"], "peak": status["far_unit"]},  # within a factor of 2
        "mic": {"scale": status["mic_unit"], "peak": status["mic_unit"]},
        "guard": {"echo": status["echo"]},
    }


def _path_scalars(status: np.void) -> dict[str, float]:
    shares = status["slow_share"] + status["fast_share"]
    error = min(status["slow_error"], status["fast_error"])
    return {
        "blocks_adapted": status["blocks"],
        "far_energy": status["far_energy"],
        "far_peak_energy": status["far_peak"],
        "drift": status["drift"],
        "drift_variance": status["drift_variance"],
        "confirmed": shares > 0,
        "trusted": shares > 0,
        "mix": status["fast_share"] / shares if shares else 0.0,
        "score": math.log(status["mic_energy"] / error) if status["mic_energy"] > error > 0 else 0,
    }


INTERNALS = {"fastinfer._kernels.echo.layout": {"State": _OldState}}
UPGRADES = {"EchoCanceller": _upgrade}
