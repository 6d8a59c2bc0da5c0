"""A filter's memory with the kernel that streams blocks through it."""

import functools
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty, may_share_memory, ndarray  # `np.` costs 20 ns a time

from fastinfer._checks import Array
from fastinfer._kernels.adaptive.layout import Tuning
from fastinfer._kernels.adaptive.stream import process_kernel
from fastinfer.adaptive._memory import Design, Memory

_SLICE_PRODUCTS = 10**8  # 10 to 50 ms between looks at Ctrl-C

ALWAYS, NEVER = np.ones((1, 1), bool), np.zeros((1, 1), bool)  # masks for a whole block


class Engine(Memory):
    """Runs the kernel from one side of the state to the other, and changes sides on success."""

    def __init__(self, design: Design, tuning: Tuning, dtype: np.dtype[Any]) -> None:
        super().__init__(design, tuning, dtype)
        self._kernel = process_kernel(*self.variant)
        self._flat_strides = None if design.channels else (dtype.itemsize,)
        self._row_shapes = design.channels, (design.bank,) * (design.bank > 1)  # of x and of d
        self._convertible = _convertible(dtype)
        self._no_history = np.empty(0, dtype)
        cost = design.bank * (design.products * self._parts**2 + 100)
        self.slice_length = max(1, _SLICE_PRODUCTS // cost)

    def run(self, x: Array, d: Array, y: Array, e: Array, adapt: Array, history: Array) -> bool:
        """Filter flat arrays; tell whether all went well. If not, the state is as it was."""
        sound = self._kernel(x, d, y, e, adapt, history, self.own, self._side)
        self._side ^= sound
        return sound

    def short_cut(self, x: Any, d: Any, adapt: Any, out: Any) -> tuple[Array, Array] | None:
        """Filter a short block of plain arrays, which takes less time than checking it in general.

        Return None, with nothing changed, for anything unusual or wrong: the long way names it.
        """
        if not type(x) is type(d) is ndarray:
            return None
        dtype, shape = self.dtype, d.shape
        ready = x.dtype is d.dtype is dtype and x.strides == d.strides == self._flat_strides
        if not (len(x) == shape[0] if ready else self._fits(x, d)):
            return None
        if not 0 < shape[0] <= self.slice_length:
            return None
        if adapt is True or adapt is False:
            adapt = ALWAYS if adapt else NEVER
        elif type(adapt) is ndarray and adapt.dtype == bool and adapt.shape == shape[:1]:
            adapt = ascontiguousarray(adapt)[:, None]
        else:
            return None
        if out is None:
            y, e = empty(shape, dtype), empty(shape, dtype)
        elif type(out) is tuple and len(out) == 2:
            y, e = out
            if not (
                type(y) is type(e) is ndarray
                and y.dtype is e.dtype is dtype
                and y.shape == e.shape == shape
                and y.flags.carray
                and e.flags.carray
            ):
                return None
        else:
            return None
        results = y, e
        if not ready:
            given = x, d
            x, d = ascontiguousarray(x, dtype), ascontiguousarray(d, dtype)
            if out is not None:  # the kernel refuses to write on its input, but sees only copies
                for old, new in (given[0], x), (given[1], d):
                    if old is not new and (may_share_memory(old, y) or may_share_memory(old, e)):
                        return None
            if not self._flat_strides:
                x, d, y, e = x.ravel(), d.ravel(), y.ravel(), e.ravel()
        if not self._kernel(x, d, y, e, adapt, self._no_history, self.own, self._side):
            return None
        self._side ^= 1
        return results

    def _fits(self, x: Array, d: Array) -> bool:
        rows = d.shape[:1]
        return (
            x.dtype in self._convertible
            and d.dtype in self._convertible
            and rows != ()
            and x.shape == rows + self._row_shapes[0]
            and d.shape == rows + self._row_shapes[1]
        )


@functools.cache
def _convertible(dtype: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """Return the usual dtypes that become `dtype` without overflow."""
    kinds = map(np.dtype, "bBhHiIlLqQfdFD")
    return frozenset(kind for kind in kinds if kind.kind in "iu" or np.can_cast(kind, dtype))
