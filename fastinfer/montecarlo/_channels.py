"""Fading models. The gain is complex, has unit mean power and is known to the receiver."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array

MAX_BLOCK = 10_000_000


@dataclass(frozen=True)
class Rician:
    """A line of sight of `k` times the scattered power, redrawn every `block` symbols."""

    k: float
    block: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", _checks.number(self.k, "k", at_least=0))
        object.__setattr__(self, "block", _checks.integer(self.block, "block", 1, MAX_BLOCK))


@dataclass(frozen=True)
class Rayleigh(Rician):
    """A circular Gaussian gain, redrawn every `block` symbols."""

    k: float = field(default=0.0, init=False, repr=False)


UserChannel: TypeAlias = Callable[[Array, np.random.Generator], ArrayLike]
Channel: TypeAlias = Rician | UserChannel | None
