"""Call LAPACK without the GIL, which most of SciPy's wrappers hold."""

import ctypes
import functools
from typing import Any

import numpy as np


@functools.cache
def _routine(name: str, argument_count: int) -> Any:
    from numba.extending import get_cython_function_address  # slow to import, and seldom needed

    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * argument_count)
    return signature(get_cython_function_address("scipy.linalg.cython_lapack", name))


def call(name: str, *arguments: Any) -> int:
    """Run a routine such as "dpstrf", and return its `info`.

    `arguments` are LAPACK's own without `info`: letters, Python ints and floats, and arrays in
    Fortran order. All are passed by address, and nothing is checked.
    """
    info = np.zeros(1, np.intc)
    kinds = {str: np.bytes_, int: np.intc, float: np.float64}
    arrays = [np.asarray(value, kinds.get(type(value))) for value in (*arguments, info)]
    _routine(name, len(arrays))(*(array.ctypes.data for array in arrays))
    return int(info[0])
