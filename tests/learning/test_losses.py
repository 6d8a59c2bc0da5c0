"""Each loss's record agrees with its twin, with scikit-learn, and with itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from fastinfer._kernels.learning.losses import LOSSES
from fastinfer.reference import learning as reference

POINTWISE = [name for name, loss in LOSSES.items() if loss.terms]


def scores_and_targets(name):
    rng = np.random.default_rng(0)
    scores = 3 * rng.standard_normal((60, 4 if name == "softmax" else 1))
    if name == "softmax":
        return scores, np.eye(4)[rng.integers(4, size=60)]
    return scores, rng.integers(2, size=(60, 1)) * (1.0 if LOSSES[name].classifies else 0.7)


@pytest.mark.parametrize("name", POINTWISE)
def test_the_terms_match_the_twin(name):
    scores, Y = scores_and_targets(name)
    terms = [LOSSES[name].terms(*pair, np.float64(0.6)) for pair in np.hstack([scores, Y])]
    value, slope, curvature = np.array(terms).T[:, :, None]
    expected = reference.loss_and_slope(name, scores, Y, 0.6)
    assert_allclose(value[:, 0], expected[0])
    assert_allclose(slope, expected[1])
    moved = reference.loss_and_slope(name, scores + 1e-7, Y, 0.6)[1]
    assert_allclose(curvature, (moved - slope) / 1e-7, atol=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_the_conjugate_bounds_the_loss_and_touches_it_at_the_slope(name):
    scores, Y = scores_and_targets(name)
    value, slopes = reference.loss_and_slope(name.replace("softmax", "log_loss"), scores, Y, 0.6)
    argument = scores if LOSSES[name].classifies else scores - Y

    def gap(slopes):
        feasible, conjugate = LOSSES[name].conjugate(slopes, Y, 0.6)
        return value + conjugate[:, 0] - (feasible * argument).sum(axis=1)

    assert_allclose(gap(slopes), 0, atol=1e-12)
    assert gap(slopes + np.random.default_rng(1).standard_normal(slopes.shape)).min() > -1e-12


@pytest.mark.parametrize("name", POINTWISE)
def test_the_twin_takes_the_steps_of_scikit_learn(problem, name):
    classifies = LOSSES[name].classifies
    X, y, Y = problem(50, 3, 2 * classifies)
    kind = linear_model.SGDClassifier if classifies else linear_model.SGDRegressor
    options = {"learning_rate": "constant", "eta0": 0.1, "shuffle": False, "penalty": None}
    theirs = kind(name, epsilon=0.6, **options).partial_fit(X, y, *[[0, 1]] * classifies)
    assert_allclose(reference.sgd(name, X, Y, 0.1, epsilon=0.6)[0].ravel(), theirs.coef_.ravel())
