"""The memory of L-BFGS: recent moves, and the changes of gradient that they brought."""

from collections.abc import Callable

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning import quadratic

_MEMORY = 20


class Secants:
    def __init__(self, size: int) -> None:
        self._moves, self._changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
        self._products = np.empty(_MEMORY)
        self.count = 0  # of all pairs added; the last are kept, in a ring

    def add(self, move: Array, change: Array) -> None:
        """Keep a pair, if it shows a curvature."""
        if (product := np.vdot(move, change)) > 0:
            at, self.count = self.count % _MEMORY, self.count + 1
            self._moves[at], self._changes[at] = move.ravel(), change.ravel()
            self._products[at] = product

    def solve(self, gradient: Array, first: Callable[[Array], Array], rescale: bool) -> Array:
        """Apply the inverse Hessian that the pairs make of a `first` one, perhaps rescaled."""
        if not self.count:
            return first(gradient)
        oldest, newest = max(self.count - _MEMORY, 0), self.count - 1
        sweep, factors, result = quadratic.secant_sweep(), np.zeros(_MEMORY), gradient.copy()
        sweep(self._moves, self._changes, self._products, newest, oldest, factors, result)
        result = np.ascontiguousarray(first(result))
        if rescale:
            change = self._changes[newest % _MEMORY].reshape(gradient.shape)
            if square := np.vdot(change, first(change)):  # it underflows far from every boundary
                result *= self._products[newest % _MEMORY] / square
        sweep(self._changes, self._moves, self._products, oldest, newest, factors, result)
        return result
