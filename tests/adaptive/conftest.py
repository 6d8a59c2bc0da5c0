import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def white(rng):
    """Draw Gaussian samples of unit power, of any shape and dtype."""

    def draw(shape, dtype="float64"):
        values = rng.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            values = (values + 1j * rng.standard_normal(shape)) / np.sqrt(2)
        return values.astype(dtype)

    return draw
