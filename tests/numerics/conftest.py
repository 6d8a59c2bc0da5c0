import numpy as np
import pytest


@pytest.fixture(params=["real", "complex"])
def normal(request):
    """Draw seeded standard normal arrays, in one test real and in another complex."""
    rng = np.random.default_rng(5)

    def draw(*shape):
        values = rng.standard_normal(shape)
        return values if request.param == "real" else values + 1j * rng.standard_normal(shape)

    return draw
