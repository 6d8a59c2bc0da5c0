import numpy as np
import pytest

from fastinfer._numerics.rows import NO_OFFSET, affine, greatest_columns


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape",
    [(0, 3, 2), (1, 1, 1), (5, 3, 9), (75, 2, 1), (67, 17, 16), (700, 40, 70), (1, 1025, 2)],
)
def test_the_affine_map_matches_numpy_in_every_layout(normal, dtype, shape):
    count, width, outputs = shape
    centre, matrix, shift = normal(width) + 1000, normal(width, outputs), normal(outputs)
    X = (normal(count, width).real + 1000).astype(dtype)
    tolerance = 1000 * np.finfo(dtype).eps
    for layout in X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]:
        result = affine(layout, "X", centre, matrix, shift, X.dtype)
        assert result.real.dtype == dtype
        np.testing.assert_allclose(result, (X - centre) @ matrix + shift, atol=tolerance)
    np.testing.assert_allclose(affine(X, "X", NO_OFFSET, matrix, NO_OFFSET), X @ matrix, atol=1e-9)


@pytest.mark.parametrize("outputs", [2, 70])
@pytest.mark.parametrize("order", "CF")
def test_a_flaw_is_named_even_in_a_column_without_weight(outputs, order):
    X = np.ones((3001, 9), order=order)
    X[3000, 8] = np.inf
    with pytest.raises(ValueError, match=r"x has infinity at index \(3000, 8\)"):
        affine(X, "x", NO_OFFSET, np.zeros((9, outputs)), NO_OFFSET)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(4096, 3), (4099, 10), (4103, 32)])
def test_the_first_of_the_greatest_is_chosen(dtype, shape):
    X = np.random.default_rng(shape).choice([-np.inf, -1, 0, 2, np.inf], shape).astype(dtype)
    np.testing.assert_array_equal(greatest_columns(X), X.argmax(axis=1))
