import numpy as np
import pytest

from fastinfer._numerics.scatter import scatter


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(531, 3), (531, 17), (75, 643)])
def test_groups_are_each_centred_on_their_own_mean(order, shape):
    rng = np.random.default_rng(7)
    groups = rng.integers(3, size=shape[0])
    X = np.asarray(rng.standard_normal(shape) + 100 * groups[:, None], order=order)
    means = np.array([X[groups == group].mean(axis=0) for group in range(3)])
    found, centred = scatter(X, groups), X - means[groups]
    np.testing.assert_allclose(found.centres + found.offsets, means, atol=1e-12)
    np.testing.assert_allclose(found.matrix, centred.T @ centred, atol=1e-10)
