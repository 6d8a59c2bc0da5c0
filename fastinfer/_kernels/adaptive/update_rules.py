"""The rules of the LMS family: w <- (1 - leakage) w + gain(e, step, energy) conj(direction(v)).

A new rule is a gain function here and an `UpdateRule` that names it; `lms_lookahead` and
`lms_stepwise` then both run it. The functions take the vectors of `complex_lanes`, and a gain
takes scalars too unless it takes a sign. `energy` is |v|^2 plus the regulariser.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastinfer._kernels.core.complex_lanes import sign
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes, select

# Constants are float32, which widens nothing in scalar code.
_ZERO = np.float32(0)
_UNDERFLOW_MARGIN = np.float32(2.0**-24)
EPS_SHARE = np.float32(0.01)  # the default regulariser of NLMS, as a share of the usual |v|^2


@inline
def lms_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    return error * step


@inline
def sign_error_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    return sign(error) * step


@inline
def nlms_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    # An energy near underflow counts as silence, since dividing by it would overflow.
    is_audible = energy * _UNDERFLOW_MARGIN > _ZERO
    return error * select(is_audible, step / energy, _ZERO)


@inline
def identity(window: Lanes) -> Lanes:
    return window


class UpdateRule(NamedTuple):
    """All that tells one kernel of the LMS family from another."""

    gain: Callable[..., Lanes]
    direction: Callable[..., Lanes] = identity
    leaky: bool = False
    auto_regularised: bool = False  # take eps from `levels`, and clear the weights on a runaway
    blockwise: bool = False  # block LMS: sum the updates, and apply them once a block
