import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer.learning import LinearRegression, polynomial_features

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.parametrize("name", [*NIST, *(f"Wampler{k}" for k in range(1, 6))])
def test_nist_certified_digits(data, name):
    facts = json.loads((data / "regression/certified.json").read_text())[name]
    table = np.loadtxt(data / f"regression/{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] if name == "Longley" else polynomial_features(table[:, 1], facts["degree"])
    model = LinearRegression(fit_intercept=facts["intercept"]).fit(X, table[:, 0])
    found = np.append([model.intercept_] * facts["intercept"], model.coef_)
    assert_allclose(found, np.array(facts["estimate"], float), 1e-7 if name == "Filip" else 1e-13)
