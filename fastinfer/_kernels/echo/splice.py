"""A decorator for the kernel's outer steps."""

from typing import cast

import numba

from fastinfer._kernels.core.jit import F


def spliced(func: F) -> F:
    """Paste a function's body into its caller, before either is compiled.

    Numba compiles a `borrowing` helper once alone and once more within each caller above it, so
    deep calls multiply the wait. Nor can such a helper return a tuple that holds a record. But
    pasting is slow too, and is done again for each dtype, so it pays only above large steps.
    """
    return cast(F, numba.njit(inline="always")(func))
