"""Call LAPACK without the GIL, which most of SciPy's wrappers hold."""

import ctypes
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


def call(name: str, *arguments: Any) -> int:
    """Run a routine such as "dpstrf" on letters, numbers and Fortran arrays; return its `info`."""
    info = np.zeros(1, np.intc)
    kinds = {str: np.bytes_, int: np.intc, float: np.float64}
    arrays = [np.asarray(value, kinds.get(type(value))) for value in (*arguments, info)]
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    routine(address)(*(array.ctypes.data for array in arrays))
    return int(info[0])
