"""A filter's memory with the kernel that streams blocks through it."""

import functools
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty, may_share_memory, ndarray  # `np.` costs 20 ns a time

from fastinfer._checks import Array
from fastinfer._kernels.adaptive.memory_layout import Parameters
from fastinfer._kernels.adaptive.stream import process_kernel
from fastinfer.adaptive._filters.arguments import ALWAYS, NEVER
from fastinfer.adaptive._filters.memory import Memory, Structure

_SLICE_PRODUCTS = 10**8  # 10 to 50 ms between looks at Ctrl-C
_SAMPLE_OVERHEAD = 100  # the fixed cost of a sample, in products


class Engine(Memory):
    """Runs the kernel from one copy of the state to the other, and adopts that on success."""

    def __init__(self, structure: Structure, params: Parameters, dtype: np.dtype[Any]) -> None:
        super().__init__(structure, params, dtype)
        self._kernel = process_kernel(*self.kernel_key)
        self._flat_strides = None if structure.sample_shape else (dtype.itemsize,)
        self._x_sample_shape = structure.sample_shape
        self._d_sample_shape = structure.d_sample_shape
        self._safe_dtypes = _safe_dtypes(dtype)
        self._no_history = np.empty(0, dtype)
        sample_cost = structure.bank * (structure.products * self._parts**2 + _SAMPLE_OVERHEAD)
        self.slice_length = max(1, _SLICE_PRODUCTS // sample_cost)

    def run(self, x: Array, d: Array, y: Array, e: Array, adapt: Array, history: Array) -> bool:
        """Filter flat arrays; tell whether all went well. If not, the state is as it was."""
        succeeded = self._kernel(x, d, y, e, adapt, history, self.buffer, self._current)
        if succeeded:
            self._current ^= 1
        return succeeded

    def try_fast_path(self, x: Any, d: Any, adapt: Any, out: Any) -> tuple[Array, Array] | None:
        """Filter one block of a stream, which the general checks would take longer to look at.

        Return None, with nothing changed, for anything unusual or wrong: the general path names
        it. This is one function because each Python call costs as much as some 50 samples.
        """
        if not type(x) is type(d) is ndarray:
            return None
        dtype, shape = self.dtype, d.shape
        kernel_ready = x.dtype is d.dtype is dtype and x.strides == d.strides == self._flat_strides
        usable = len(x) == shape[0] if kernel_ready else self._is_convertible(x, d)
        if not (usable and 0 < shape[0] <= self.slice_length):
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

        if not kernel_ready:
            given_x, given_d = x, d
            x, d = ascontiguousarray(x, dtype), ascontiguousarray(d, dtype)
            if out is not None:  # the kernel refuses to write on its input, but sees only copies
                for old, new in (given_x, x), (given_d, d):
                    if old is not new and (may_share_memory(old, y) or may_share_memory(old, e)):
                        return None
            if not self._flat_strides:
                x, d, y, e = x.ravel(), d.ravel(), y.ravel(), e.ravel()
        if not self._kernel(x, d, y, e, adapt, self._no_history, self.buffer, self._current):
            return None
        self._current ^= 1
        return results

    def _is_convertible(self, x: Array, d: Array) -> bool:
        rows = d.shape[:1]
        return (
            x.dtype in self._safe_dtypes
            and d.dtype in self._safe_dtypes
            and rows != ()
            and x.shape == rows + self._x_sample_shape
            and d.shape == rows + self._d_sample_shape
        )


@functools.cache
def _safe_dtypes(dtype: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """Return the usual dtypes that become `dtype` without overflow."""
    usual = map(np.dtype, np.typecodes["AllInteger"] + "fdFD")
    return frozenset(other for other in usual if other.kind in "iu" or np.can_cast(other, dtype))
