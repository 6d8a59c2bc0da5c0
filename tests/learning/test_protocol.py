"""The estimators behave as scikit-learn's do."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from fastinfer import learning

NAMES = ["LinearRegression", "Ridge", "Lasso", "LogisticRegression", "LeastSquaresClassifier"]
NAMES += ["SGDRegressor", "SGDClassifier"]


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:Skipping check")
@pytest.mark.parametrize("name", NAMES)
def test_passes_check_estimator(name):
    results = check_estimator(getattr(learning, name)(), on_fail=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
