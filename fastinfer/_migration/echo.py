"""`EchoCanceller`, which 0.2.0 pickled with its kernel's arrays as they lay in memory.

This is a frozen description of that layout, and must not follow changes to the kernel. Arrays are
float32 rows of 2B numbers: two blocks of a signal, the real and then the imaginary parts of a
spectrum, or B numbers of the slow filter and then B of the fast one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The first row of each quantity in `rows`. Rows 10 to 14 were scratch.
_MIC, _LAST_SAMPLES, _FREQUENCIES, _NOISE_PSD, _TAIL_RESIDUAL, _TAIL_SPECTRUM = range(6)
_TAIL_ECHO, _ECHO_ESTIMATE, _FAR_DC, _FAR = 7, 9, 15, 16

_STATUS_FIELDS = {  # the name in format 1, and in 0.2.0
    "blocks_adapted": "blocks",
    "mic_active": "heard",
    "pre_emphasis": "emphasis",
    "far_scale": "far_unit",
    "mic_scale": "mic_unit",
    "mic_dc": "offset",
    "last_echo": "echo",
    "far_energy": "far_energy",
    "mic_energy": "mic_energy",
    "far_peak_energy": "far_peak",
    "mic_peak_energy": "mic_peak",
    "slow_error_energy": "slow_error",
    "fast_error_energy": "fast_error",
    "mix_numerator": "lead",
    "mix_denominator": "gap",
    "echo_evidence": "trust",
    "slow_share": "slow_share",
    "fast_share": "fast_share",
    "drift": "drift",
    "drift_variance": "drift_variance",
}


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
    return {
        **{name: status[field].item() for name, field in _STATUS_FIELDS.items()},
        "weights": spectra(np.moveaxis(bank[:, :, :2], 2, 0)),
        "variances": np.moveaxis(variances, 2, 0)[..., rising],
        "head_taps": halves[_FAR + inputs :].swapaxes(0, 1),
        "far_spectra": spectra(history[1:]),
        "noise_psd": halves[_NOISE_PSD][:, rising],
        "tail_spectrum": spectra(rows[_TAIL_SPECTRUM : _TAIL_SPECTRUM + 2]),
        "tail_residual": halves[_TAIL_RESIDUAL][:, rising],
        "tail_echo": rows[_TAIL_ECHO : _TAIL_ECHO + 2, size:] / size,
        "far": rows[_FAR : _FAR + inputs, : size + filled],
        "mic": rows[_MIC, size : size + filled],
        "echo_estimate": halves[_ECHO_ESTIMATE, :, :filled],
        "last_samples": rows[_LAST_SAMPLES, : inputs + 1],
        "far_mean": halves[_FAR_DC, 0, :inputs],
        "far_dc": halves[_FAR_DC, 1, :inputs],
    }


INTERNALS = {"fastinfer._kernels.echo.layout": {"State": _OldState}}
UPGRADES = {"EchoCanceller": _upgrade}
