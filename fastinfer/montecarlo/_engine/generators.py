"""The NumPy generators that users' functions draw from. Their streams are a file format."""

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from fastinfer._checks import Array


def generator(key: int, number: int) -> np.random.Generator:
    """Return generator `number` of the family that `key` names. Both are under 2^64."""
    return np.random.Generator(np.random.PCG64(_HashedSeed(key << 64 | number)))  # type: ignore[arg-type]


def reseed(rng: np.random.Generator, key: int, number: int) -> None:
    """Move a `generator` to a stream of its own for this `key` and `number`.

    This is for quick trials. Numba takes far longer to accept a generator that it has not met.
    """
    seed = rng.bit_generator.seed_seq
    assert isinstance(seed, _HashedSeed)
    seed.reset(key << 64 | number)
    state, increment = divmod(int.from_bytes(seed.digest(32), "little"), 1 << 128)
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment | 1},
        "has_uint32": 0,
        "uinteger": 0,
    }


class _HashedSeed(ISpawnableSeedSequence):
    """Seeds a generator by one hash, which is ten times quicker than a `SeedSequence`."""

    def __init__(self, seed: int) -> None:
        self.reset(seed)

    def reset(self, seed: int) -> None:
        self._seed = seed
        self._parent: np.random.SeedSequence | None = None

    def digest(self, size: int) -> bytes:
        return hashlib.shake_128(self._seed.to_bytes(16, "little")).digest(size)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.frombuffer(self.digest(n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> Any:
        self._parent = self._parent or np.random.SeedSequence(self._seed)
        return self._parent.spawn(n_children)
