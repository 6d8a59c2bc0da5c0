"""Zero-forcing, MMSE and decision-feedback equalisers of infinite length, for a known channel.

All three follow from the factored spectrum |H|^2 + noise = gain |G|^2 (Cioffi, Dudevoir, Eyuboglu
and Forney, "MMSE decision-feedback equalizers and coding", 1995). The Wiener predictor of a signal
with that spectrum gives G, since its error filter is 1 / G.
"""

import functools
import warnings

import numpy as np

from fastinfer import ConvergenceWarning
from fastinfer._checks import Array
from fastinfer._kernels.detection import equalizers
from fastinfer.constellations.geometry import plane_table
from fastinfer.detection.multipath.channel import Channel
from fastinfer.estimation import wiener

# Beside the taps' energy. Less noise makes the Wiener-Hopf equations singular in double precision,
# and at the most the equaliser is the matched filter.
_MIN_NOISE, _MAX_NOISE = 1e-8, 1e8
# The predictor is doubled until its second half holds this share of its energy. The error in G is
# then about the share squared. At the greatest order, a share that still gives 0.01 dB will do.
_SETTLED, _NEARLY_SETTLED = 1e-4, 1e-2
_MAX_ORDER = 1 << 15
_ERROR_FREE = 200  # d_min^2 over the power of the interference, for an SER under 1e-11
_TAIL_WINDOW = 128  # samples, beyond the memory, that predict those after a sequence's end
_MIN_GRID_POINTS = 16  # fewer are searched as fast as they are rounded to
_SEGMENT = 2048  # the fewest symbols that a lane decides of a long sequence


class WienerEqualizer:
    """An unbiased equaliser and a slicer, for noise of deviation `sigma` in each real dimension.

    `reach` is the number of symbols over which its response falls to about 1e-4. For a single tap
    it also serves the rules "map" and "ml".
    """

    def __init__(self, channel: Channel, rule: str, sigma: float) -> None:
        self._channel = channel
        taps, memory = channel.taps, channel.memory
        correlation = np.correlate(taps, taps, "full")[memory:]
        if rule == "zf":
            noise = self._noise = 0.0
            predictor = _inverse_predictor(correlation)
        else:
            noise = min(channel.parts * sigma**2, _MAX_NOISE)
            self._noise, predictor = _loaded_predictor(correlation, noise)
        self.reach = len(predictor) + memory
        self._tail_window = memory + min(self.reach, _TAIL_WINDOW)

        # gain g[k] is the correlation of the signal with its innovation k samples earlier.
        noisy = np.r_[correlation[0] + self._noise, correlation[1:]]
        factor = np.correlate(np.pad(noisy, (0, memory)), predictor[: memory + 1], "valid")
        gain, factor = factor[0].real, factor / factor[0]
        # Before the slicer, the symbols' frequency response is 1 - noise / divisor.
        response = np.fft.fft(factor, 2 * self.reach)
        divisor = gain * (response.conj() if rule == "dfe" else np.abs(response) ** 2)
        bias = np.mean(_spectrum(correlation, len(divisor)) / divisor).real
        interference = np.var(self._noise / divisor)
        if memory and self._noise > noise and channel.spacing**2 < _ERROR_FREE * interference:
            message = (
                f"at this SNR the channel's nulls need a longer {rule!r} equaliser than can be "
                f"designed; that for {-10 * np.log10(self._noise):.0f} dB is used, which errs more"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._filters = _slicer(channel, channel.penalties(rule, sigma))._replace(
            matched=_pairs(taps.conj() / gain),
            anticausal=_pairs(-factor.conj()),
            causal=_pairs(-factor),
            feeds_decisions=rule == "dfe",
            unbias=float(1 / bias),
        )

    def decide_frames(self, samples: Array, history: Array | None = None) -> Array:
        """Decide (parts, rows, length) samples, in multiples of 16 rows.

        `history` is the m points that are taken to come before each row; by default, none.
        """
        past = _pairs(np.zeros(self._channel.memory) if history is None else history)
        decided = np.empty(samples.shape[1:], np.uint32)
        equalizers.equalizer(self._channel.parts)(self._filters, samples, past, decided)
        return decided

    def decide_sequence(self, z: Array, out: Array) -> None:
        """Fill `out` with the decisions on z, which has lost its delay.

        Each lane takes a segment, and `reach` samples on both sides of it.
        """
        lanes, memory, reach = equalizers.LANES, self._channel.memory, self.reach
        hop = min(max(_SEGMENT, 4 * reach), max(-(-len(z) // lanes), reach))
        length = hop + 2 * reach
        tail = self._predicted_tail(z)
        span = np.empty((self._channel.parts, (lanes - 1) * hop + length))
        for first in range(0, len(z), lanes * hop):
            self._channel.samples(z, first, span)
            after = span[:, len(z) - first :][:, :memory]
            after[:] = tail[:, : after.shape[1]]
            windows = np.lib.stride_tricks.sliding_window_view(span, length, axis=1)
            samples = np.ascontiguousarray(windows[:, ::hop])
            decided = self.decide_frames(samples)
            if first == 0:
                out[:reach] = decided[0, : min(reach, len(z))]
            for lane, start in enumerate(range(first + reach, len(z), hop)[:lanes]):
                part, row = out[start : start + hop], decided[lane, reach:]
                fed_back = out[start - memory : start]
                warmed_up = (decided[lane, reach - memory : reach] == fed_back).all()
                if self._filters.feeds_decisions and not warmed_up:
                    again = np.repeat(samples[:, lane, None, reach:], lanes, axis=1)
                    row = self.decide_frames(again, self._channel.points[fed_back])[0]
                part[:] = row[: len(part)]

    def _predicted_tail(self, z: Array) -> Array:
        """Estimate the m samples after z, in which its last symbols would still have rung."""
        parts, memory = self._channel.parts, self._channel.memory
        weights = self._tail_predictor.reshape(parts, memory, parts, self._tail_window)
        last = np.empty((parts, min(self._tail_window, len(z))))
        self._channel.samples(z, len(z) - last.shape[1], last)
        return np.tensordot(weights[..., -last.shape[1] :], last)

    @functools.cached_property
    def _tail_predictor(self) -> Array:
        """The linear MMSE estimator of those samples' parts from the last ones' parts."""
        from scipy.linalg import convolution_matrix

        channel, memory = self._channel, self._channel.memory
        seen = self._tail_window
        response = convolution_matrix(channel.taps, seen + memory)[memory:]
        if channel.parts == 2:  # then each symbol is two unknowns
            response = np.hstack([response, 1j * response])
        past, future = (np.concatenate(channel.split(x)) for x in np.split(response, [seen]))
        covariance = past @ past.T + max(self._noise, _MIN_NOISE) * np.eye(len(past))
        return np.asarray(np.linalg.solve(covariance, past @ future.T).T)


def _predictor(correlation: Array, noise: float) -> Array | None:
    """Return the prediction error filter, 1 / G, or None if it does not die away in time."""
    order = max(16, 1 << (4 * len(correlation) - 5).bit_length())
    while True:
        lags = np.pad(correlation, (0, order + 1 - len(correlation)))
        lags[0] = lags[0].real + noise
        error_filter = np.r_[1, -wiener(lags[:-1], lags[1:]).weights]
        energies = np.abs(error_filter) ** 2
        share = energies[order // 2 :].sum() / energies.sum()
        if share < _SETTLED or order >= _MAX_ORDER:
            return error_filter if share < _NEARLY_SETTLED else None
        order *= 2


def _loaded_predictor(correlation: Array, noise: float) -> tuple[float, Array]:
    """Return the least noise from `noise` up that has a `_predictor`, and that predictor."""
    noise = max(noise, _MIN_NOISE)
    while (predictor := _predictor(correlation, noise)) is None:
        noise *= 4
    return noise, predictor


def _inverse_predictor(correlation: Array) -> Array:
    """Return the `_predictor` without noise, or say that the channel cannot be inverted."""
    spectrum = _spectrum(correlation, max(64 * len(correlation), 4096))
    predictor = _predictor(correlation, 0.0) if spectrum.min() >= _MIN_NOISE else None
    if predictor is None:
        frequency = abs(np.fft.fftfreq(len(spectrum))[spectrum.argmin()])
        raise ValueError(
            f"the channel has a null, or nearly one, at {frequency:.3g} cycles a symbol, where "
            "zero forcing would amplify the noise without limit; use the rule 'mmse', 'dfe' or 'ml'"
        )
    return predictor


def _spectrum(correlation: Array, size: int) -> Array:
    return np.asarray(2 * np.fft.fft(correlation, size).real - correlation[0].real)


def _slicer(channel: Channel, penalties: Array) -> equalizers.Filters:
    points, grid = channel.points, channel.geometry.grid
    table = plane_table(_pairs(points), penalties)
    table[:, 2] += penalties
    slicer = equalizers.Filters(points=_pairs(points), table=table)
    if grid is None or grid.error > 1e-10 or penalties.any() or len(points) < _MIN_GRID_POINTS:
        return slicer
    # The position along a step d from the corner is Re((z - corner) / d).
    corner, axes = points[grid.labels[0, 0]], np.zeros((2, 3))
    for axis, line in zip(axes, (grid.labels[0], grid.labels[:, 0]), strict=True):
        if len(line) > 1:
            inverse = (len(line) - 1) / (points[line[-1]] - corner)
            axis[:] = inverse.real, -inverse.imag, -(corner * inverse).real
    return slicer._replace(grid_labels=grid.labels.astype(np.uint32, order="C"), grid_axes=axes)


def _pairs(values: Array) -> Array:
    return np.column_stack([values.real, values.imag]).astype(np.float64)
