"""The memory of L-BFGS: recent moves s, and the changes of gradient y that they brought."""

from collections.abc import Callable

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._solvers.quadratic import solve_triangle

_MEMORY = 20


class LBFGSMemory:
    def __init__(self, size: int) -> None:
        self._moves, self._changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
        self._products = np.zeros((_MEMORY, _MEMORY))  # s_i'y_j for i <= j, oldest first
        self._slots = np.arange(0)  # the rows in use, oldest first

    def __len__(self) -> int:
        return len(self._slots)

    def clear(self) -> None:
        self._slots = np.arange(0)

    def add(self, move: Array, change: Array) -> None:
        """Keep a pair if s'y > 0, forgetting the oldest once the memory is full."""
        if not (curvature := np.vdot(move, change)) > 0:
            return
        if len(self) == _MEMORY:
            self._slots = np.append(self._slots[1:], self._slots[0])
            self._products[:-1, :-1] = self._products[1:, 1:]
        else:
            self._slots = np.arange(len(self) + 1)
        m, slot = len(self), self._slots[-1]
        self._moves[slot], self._changes[slot] = move.ravel(), change.ravel()
        self._products[:m, m - 1] = (self._moves[:m] @ change.ravel())[self._slots]
        self._products[m - 1, m - 1] = curvature

    def solve(self, gradient: Array, first: Callable[[Array], Array], rescale: bool) -> Array:
        """Apply the inverse Hessian that the pairs make of a `first` one, perhaps rescaled.

        The two loops of the recursion are triangular solves (Byrd, Nocedal and Schnabel, 1994).
        """
        if not (m := len(self)):
            return first(gradient)
        S, Y, R = self._moves[:m], self._changes[:m], self._products[:m, :m]
        by_age, by_slot = self._slots, self._slots.argsort()
        alpha = solve_triangle(R, (S @ gradient.ravel())[by_age])
        result = first(gradient - (alpha[by_slot] @ Y).reshape(gradient.shape))
        if rescale:
            change = Y[by_age[-1]].reshape(gradient.shape)
            if square := np.vdot(change, first(change)):  # it underflows far from every boundary
                result = result * (R[-1, -1] / square)
        factors = solve_triangle(R, R.diagonal() * alpha - (Y @ result.ravel())[by_age], "T")
        return np.asarray(result + (factors[by_slot] @ S).reshape(gradient.shape))
