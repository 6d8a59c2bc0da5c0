"""The canceller's state as named arrays, which is how it is pickled.

Spectra are complex, at the rising frequencies (k + 1/2) pi / B for k < B, as in
`fastinfer.reference.echo`. A first axis of 2 is (slow, fast). All is in the units of the scaled and
pre-emphasised signals. Nothing is rounded either way, so a restored canceller continues exactly.

    scalars                                      see `state.STREAM`; any that is absent starts anew
    far, mic                      (K, N), (N,)   the history, up to the n samples of this block
    far_spectra                   (M, K, B)      X of the past blocks, newest first
    raw                           (K + 1, 1 + n) the caller's last sample, then this block's
    offsets, blocks_averaged      (K + 1,)       the microphone's is last
    paths                                        the one in use, then any challenger:
      scalars                                    see `state.PATH`
      weights, variances          (2, P, K, B)   W and V
      head_taps                   (2, K, B)      partition 0 in the time domain
      noise_psd                   (2, B)
      tail_spectrum               (2, B)         sum X W over partitions 1 to P - 1
      tail_residual               (2, B)         and sum V |X|^2
      tail_echo                   (2, B)         this block's echo through those partitions
      echo_estimate               (2, n)
    search                                       None if it starts anew:
      frames                      (K + 1, 2 HOP) the decimated signals
      mic_spectrum                (HOP,)         whitened
      far_spectra, cross_spectra  (L, K, HOP)    newest first, and by rising lag
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.echo import fft, suppressor, tuning
from fastinfer._kernels.echo import state as layout
from fastinfer._kernels.echo.state import KernelState
from fastinfer._kernels.echo.suppressor import SuppressorState

Logical: TypeAlias = dict[str, Any]
Views: TypeAlias = dict[str, NDArray[Any]]

_IMPLIED = "inputs", "max_delay", "in_use", "challenging", "ring_start"  # by settings and order


def export(state: KernelState) -> Logical:
    """Return the logical state. It shares no memory with `state`."""
    scalars = state.scalars[0]
    history, size = state.mic_history.shape
    inputs, count = scalars["inputs"], min(scalars["block"], history - 2)
    slots, length = _slots(state, count), count * size + scalars["filled"]
    far = state.far_history.reshape(history, inputs, -1)[slots[::-1], :, size:]
    frames, mic_spectrum, cross, ring, order = _search_views(state)
    return {
        "scalars": _numbers(scalars),
        "far": np.concatenate(list(far), axis=1)[:, :length],
        "mic": state.mic_history[slots[::-1]].ravel()[:length],
        "far_spectra": fft.unpack(state.far_spectra.reshape(history, inputs, -1)[slots[1:]]),
        "raw": state.raw[:, : 1 + scalars["filled"]].copy(),
        "offsets": state.channels["offset"].copy(),
        "blocks_averaged": state.channels["blocks_averaged"].copy(),
        "paths": [
            _export_path(state, scalars["in_use"] ^ n) for n in range(1 + scalars["challenging"])
        ],
        "search": {
            "frames": frames.copy(),
            "mic_spectrum": fft.unpack(mic_spectrum),
            "far_spectra": fft.unpack(ring[order]),
            "cross_spectra": fft.unpack(cross),
        },
    }


def restore(state: KernelState, logical: Logical) -> None:
    """Undo `export`, into an initial state of the same settings."""
    _set_numbers(state.scalars[0], logical["scalars"])
    state.scalars["challenging"] = len(logical["paths"]) - 1
    state.raw[:, : logical["raw"].shape[1]] = logical["raw"]
    state.channels["offset"] = logical["offsets"]
    state.channels["blocks_averaged"] = logical["blocks_averaged"]

    (history, size), inputs = state.mic_history.shape, len(logical["far"])
    signals = np.vstack([logical["far"], logical["mic"]])
    signals = np.pad(signals, ((0, 0), (size, size - signals.shape[1] % size)))
    blocks = signals.reshape(inputs + 1, -1, size).swapaxes(0, 1)[::-1]  # newest first
    slots = _slots(state, len(blocks) - 2)
    two_blocks = np.concatenate([blocks[1:], blocks[:-1]], axis=-1)
    state.far_history.reshape(history, inputs, -1)[slots] = two_blocks[:, :inputs]
    state.mic_history[slots] = blocks[:-1, inputs]
    slots = _slots(state, len(logical["far_spectra"]))[1:]
    state.far_spectra.reshape(history, inputs, -1)[slots] = fft.pack(logical["far_spectra"])

    for index, path in enumerate(logical["paths"]):
        _restore_path(state, index, path)
    if search := logical["search"]:
        frames, mic_spectrum, cross, ring, order = _search_views(state)
        frames[...], mic_spectrum[...] = search["frames"], fft.pack(search["mic_spectrum"])
        cross[...], ring[order] = fft.pack(search["cross_spectra"]), fft.pack(search["far_spectra"])


def export_suppressor(state: SuppressorState) -> Logical:
    """Return its scalars, and the rows that `suppressor` names, with bins at rising frequencies."""
    order = fft.rising_order(state.powers.shape[1])
    samples = state.samples[: suppressor.WINDOW].copy()
    return {
        "scalars": _numbers(state.scalars[0]),
        "samples": samples,
        "powers": state.powers[:, order],
    }


def restore_suppressor(state: SuppressorState, logical: Logical) -> None:
    _set_numbers(state.scalars[0], logical["scalars"])
    state.samples[: suppressor.WINDOW] = logical["samples"]
    state.powers[:, fft.rising_order(state.powers.shape[1])] = logical["powers"]


def tail(state: KernelState) -> tuple[int, NDArray[np.float64]]:
    """Return the lag of the first tap in use, and the (P B, K) taps between the scaled signals."""
    scalars = state.scalars[0]
    path = state.path_scalars[scalars["in_use"]]
    _, _, spectra = _path_views(state, scalars["in_use"])
    shares = path["trusted"] * np.array([1 - path["mix"], path["mix"]])
    taps = fft.first_halves(np.tensordot(shares, spectra["weights"], axes=1))
    taps = taps.swapaxes(1, 2).reshape(-1, scalars["inputs"])
    return int(path["delay"]) * state.mic_history.shape[1], taps


def _numbers(record: np.void) -> Logical:
    fields = {name: record[name] for name in record.dtype.names or () if name not in _IMPLIED}
    return {name: _numbers(x) if x.dtype.names else x.item() for name, x in fields.items()}


def _set_numbers(record: np.void, numbers: Logical) -> None:
    for name, value in numbers.items():
        if isinstance(value, dict):
            _set_numbers(record[name], value)
        else:
            record[name] = value


def _slots(state: KernelState, count: int) -> NDArray[np.intp]:
    """Return the history's slots for this block and the `count` before it."""
    now = layout.slot(state.scalars["block"][0], len(state.mic_history))
    return (now + np.arange(count + 1)) % len(state.mic_history)


def _export_path(state: KernelState, index: int) -> Logical:
    size = state.mic_history.shape[1]
    samples, psds, spectra = _path_views(state, index)
    logical: Logical = {name: view.copy() for name, view in samples.items()}
    logical |= {name: view[..., fft.rising_order(size)] for name, view in psds.items()}
    logical |= {name: fft.unpack(view) for name, view in spectra.items()}
    logical["tail_echo"] /= size
    return logical | {"scalars": _numbers(state.path_scalars[index])}


def _restore_path(state: KernelState, index: int, logical: Logical) -> None:
    (history, size), scalars = state.mic_history.shape, state.path_scalars[index]
    _set_numbers(scalars, logical["scalars"])
    newest = layout.slot(scalars["block"] - scalars["delay"], history)
    scalars["ring_start"] = newest * scalars["inputs"]
    samples, psds, spectra = _path_views(state, index)
    for name, view in samples.items():
        view[...] = logical[name]
    for name, view in psds.items():
        view[..., fft.rising_order(size)] = logical[name]
    for name, view in spectra.items():
        view[...] = fft.pack(logical[name])
    samples["tail_echo"] *= size


def _path_views(state: KernelState, index: int) -> tuple[Views, Views, Views]:
    """Return views by name of the samples, of the real spectra, and of the packed complex ones."""
    rows, scalars, size = state.path_rows[index], state.scalars[0], state.mic_history.shape[1]
    halves = rows.reshape(len(rows), 2, size)
    filters = state.path_filters[index].reshape(-1, scalars["inputs"], layout.FILTER_ROWS, 2 * size)
    variances = filters[:, :, layout.VARIANCE].reshape(-1, scalars["inputs"], 2, size)
    samples = {
        "head_taps": halves[layout.HEAD_TAPS :].swapaxes(0, 1),
        "tail_echo": rows[layout.TAIL_ECHO : layout.TAIL_ECHO + 2, size:],
        "echo_estimate": halves[layout.ECHO_ESTIMATE, :, : scalars["filled"]],
    }
    psds = {
        "variances": np.moveaxis(variances, 2, 0),
        "noise_psd": halves[layout.NOISE_PSD],
        "tail_residual": halves[layout.RESIDUAL_PSD],
    }
    spectra = {
        "weights": np.moveaxis(filters[:, :, layout.WEIGHTS : layout.WEIGHTS + 2], 2, 0),
        "tail_spectrum": rows[layout.ECHO_SPECTRUM : layout.ECHO_SPECTRUM + 2],
    }
    return samples, psds, spectra


def _search_views(state: KernelState) -> tuple[NDArray[Any], ...]:
    """Return the frames, the microphone's spectrum, the cross-spectra, the ring and its order."""
    rows, scalars = state.search_rows, state.scalars[0]
    end = layout.FRAMES + scalars["inputs"] + 1
    cross, ring = rows[end:].reshape(2, -1, scalars["inputs"], 2 * layout.HOP)
    newest = layout.slot(scalars["block"] // tuning.SEARCH_HOP_BLOCKS, len(ring))
    order = (newest + np.arange(len(ring))) % len(ring)
    return rows[layout.FRAMES : end], rows[layout.MIC_SPECTRUM], cross, ring, order
