"""The canceller's state as named arrays, which is how it is pickled.

Spectra are complex, at the rising frequencies (k + 1/2) pi / B for k < B, as in
`fastinfer.reference.echo`. A first axis of 2 is (slow, fast). All is in the units of the scaled and
pre-emphasised signals. Nothing is rounded either way, so a restored canceller continues exactly.

    weights, variances            (2, P, K, B)   W and V
    head_taps                     (2, K, B)      partition 0 in the time domain
    far_spectra                   (P - 1, K, B)  X of the past blocks, newest first
    noise_psd                     (2, B)
    tail_spectrum, tail_residual  (2, B)         sum X W and sum V |X|^2 over partitions 1 to P - 1
    tail_echo                     (2, B)         this block's echo through those partitions
    far                           (K, B + n)     the previous block and the n samples of this one
    mic, echo_estimate            (n,), (2, n)
    last_samples                  (K + 1,)       before pre-emphasis; the microphone's is last
    far_mean, far_dc              (K,)           the running mean, and the part that is removed

The numbers in `_SCALAR_NAMES` are described in `state.SCALARS`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.echo import fft
from fastinfer._kernels.echo import state as layout
from fastinfer._kernels.echo.state import KernelState

_IMPLIED = "inputs", "ring_start", "filled"  # by the arrays' shapes and order
_SCALAR_NAMES = [name for name in layout.SCALARS.names or () if name not in _IMPLIED]


def export(state: KernelState) -> dict[str, Any]:
    """Return the logical state. It shares no memory with `state`."""
    scalars = state.scalars[0]
    size = state.rows.shape[1] // 2
    in_order = np.roll(state.far_spectra, -scalars["ring_start"], axis=0)
    samples, psds, spectra = _views(state._replace(far_spectra=in_order), scalars["filled"] % size)
    logical = {name: scalars[name].item() for name in _SCALAR_NAMES}
    logical |= {name: view.copy() for name, view in samples.items()}
    logical |= {name: view[..., fft.rising_order(size)] for name, view in psds.items()}
    logical |= {name: fft.unpack(view) for name, view in spectra.items()}
    logical["tail_echo"] /= size
    return logical


def restore(logical: dict[str, Any]) -> KernelState:
    """Undo `export`."""
    _, partitions, inputs, size = logical["weights"].shape
    state = layout.initial(size, partitions, inputs, logical["pre_emphasis"])
    state.scalars["filled"] = len(logical["mic"])
    for name in _SCALAR_NAMES:
        state.scalars[name] = logical[name]
    samples, psds, spectra = _views(state, len(logical["mic"]))
    for name, view in samples.items():
        view[...] = logical[name]
    for name, view in psds.items():
        view[..., fft.rising_order(size)] = logical[name]
    for name, view in spectra.items():
        view[...] = fft.pack(logical[name])
    samples["tail_echo"] *= size
    return state


def impulse_response(state: KernelState) -> NDArray[np.float64]:
    """Return the (P B, K) taps that the output uses, in the caller's units."""
    scalars = state.scalars[0]
    _, _, spectra = _views(state, 0)
    shares = [scalars["slow_share"], scalars["fast_share"]]
    mixed = np.tensordot(shares, spectra["weights"], axes=1)
    taps = fft.first_halves(mixed) * (scalars["mic_scale"] / scalars["far_scale"])
    return np.asarray(taps.swapaxes(1, 2).reshape(-1, scalars["inputs"]))


def _views(state: KernelState, filled: int) -> tuple[dict[str, NDArray[np.float32]], ...]:
    """Return views by name of the samples, of the real spectra, and of the packed complex ones."""
    rows, inputs = state.rows, state.scalars["inputs"][0]
    size = rows.shape[1] // 2
    halves = rows.reshape(len(rows), 2, size)
    filters = state.filters.reshape(-1, inputs, layout.FILTER_ROWS, 2 * size)
    variances = filters[:, :, layout.VARIANCE].reshape(-1, inputs, 2, size)
    samples = {
        "head_taps": halves[layout.head_taps(inputs, 0) :].swapaxes(0, 1),
        "tail_echo": rows[layout.TAIL_ECHO : layout.TAIL_ECHO + 2, size:],
        "far": rows[layout.FAR : layout.FAR + inputs, : size + filled],
        "mic": rows[layout.MIC, size : size + filled],
        "echo_estimate": halves[layout.ECHO_ESTIMATE, :, :filled],
        "last_samples": rows[layout.LAST_SAMPLES, : inputs + 1],
        "far_mean": halves[layout.FAR_DC, 0, :inputs],
        "far_dc": halves[layout.FAR_DC, 1, :inputs],
    }
    psds = {
        "variances": np.moveaxis(variances, 2, 0),
        "noise_psd": halves[layout.NOISE_PSD],
        "tail_residual": halves[layout.RESIDUAL_PSD],
    }
    spectra = {
        "weights": np.moveaxis(filters[:, :, layout.WEIGHTS : layout.WEIGHTS + 2], 2, 0),
        "far_spectra": state.far_spectra.reshape(-1, inputs, 2 * size)[1:],
        "tail_spectrum": rows[layout.ECHO_SPECTRUM : layout.ECHO_SPECTRUM + 2],
    }
    return samples, psds, spectra
