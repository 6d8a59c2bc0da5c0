"""The delay search: running cross-spectra with the phase transform (Knapp and Carter, 1976)."""

import numpy as np

from fastinfer.reference.echo.path import TINY, Array, Path, signal, spectrum

_KEPT, _HOP_BLOCKS = 32, 16  # samples of a block, and blocks of a hop
_HOP = _KEPT * _HOP_BLOCKS
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP) + 0.5) / (2 * _HOP)) ** 2


class Search:
    def __init__(self, inputs: int, max_lag: int) -> None:
        hops = int(np.ceil(max_lag / _HOP_BLOCKS + 0.5))
        self.frames = np.zeros((inputs + 1, 2 * _HOP))
        self.far, self.cross = np.zeros((2, hops, inputs, _HOP), complex)
        self.blocks = 0
        self.lag: int | None = None
        # The kernel spreads a scan over the first quarter of a hop, and then reports.
        self.report_step = (hops - 1) // -(-hops // 4)

    def advance(self, block: Array, path: Path) -> int | None:
        """Take a block (K + 1, B). Return the echo's lag in blocks if a scan ends with one."""
        start = _HOP + self.blocks % _HOP_BLOCKS * _KEPT
        self.frames[:, start : start + _KEPT] = block.reshape(len(block), _KEPT, -1).sum(axis=2)
        self.blocks += 1
        hop, step = divmod(self.blocks, _HOP_BLOCKS)
        if step == 0:
            spectra = spectrum(self.frames * _WINDOW)
            spectra /= np.sqrt(abs(spectra) ** 2 + TINY)
            self.frames[:, :_HOP] = self.frames[:, _HOP:]
            self.far = np.concatenate([spectra[None, :-1], self.far[:-1]])
            self.lag = None
            if path.score < 1:
                self.cross = (1 - _HOP_BLOCKS / 192) * self.cross + spectra[-1] * self.far.conj()
                unsettled = not path.trusted or path.fast_advantage > 0.1
                self.lag = self._scan() if unsettled or hop % 4 == 0 else None
        return self.lag if step == self.report_step else None

    def _scan(self) -> int | None:
        powers = np.roll(signal(self.cross), _HOP // 2, axis=-1)[..., :_HOP] ** 2
        heard = powers[powers.any(axis=-1)]
        if not heard.size or heard.max() <= 6.5**2 * heard.mean():
            return None
        return max(int(powers.max(axis=1).argmax()) - _HOP // 2, 0) // _KEPT
