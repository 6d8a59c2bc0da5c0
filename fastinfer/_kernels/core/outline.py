"""A helper that stays a function of its own."""

from typing import cast

from numba.extending import register_jitable

from fastinfer._kernels.core.jit import INLINE_OPTIONS, F


def outlined(func: F) -> F:
    """Like `jit.borrowing`, for a long loop that is called from several places.

    Inlining would compile it once for each.
    """
    options = INLINE_OPTIONS | {"forceinline": False}
    return cast(F, register_jitable(fastmath=False, _nrt=False, **options)(func))
