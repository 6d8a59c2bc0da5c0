"""The memory of L-BFGS: recent moves, and the changes of gradient that they brought."""

from collections.abc import Callable

import numpy as np

from fastinfer._checks import Array

_MEMORY = 20


class LBFGSMemory:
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
        # The two-loop recursion (Nocedal, 1980).
        slots = [k % _MEMORY for k in range(max(self.count - _MEMORY, 0), self.count)]
        factors, result = np.zeros(_MEMORY), gradient.flatten()
        for k in reversed(slots):
            factors[k] = self._moves[k].dot(result) / self._products[k]
            result -= factors[k] * self._changes[k]
        result, newest = first(result.reshape(gradient.shape)).flatten(), slots[-1]
        if rescale:
            change = self._changes[newest].reshape(gradient.shape)
            if square := np.vdot(change, first(change)):  # it underflows far from every boundary
                result *= self._products[newest] / square
        for k in slots:
            correction = self._changes[k].dot(result) / self._products[k]
            result += (factors[k] - correction) * self._moves[k]
        return result.reshape(gradient.shape)
