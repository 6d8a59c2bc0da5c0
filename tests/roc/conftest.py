import csv
import json

import numpy as np
import pytest

from fastinfer.roc import _sizes

# Ways for a score to be awkward, each from normal draws.
SCORES = {
    "normal": lambda x: x,
    "float32": lambda x: x.astype(np.float32),
    "ties": lambda x: np.round(x),  # has both zeros
    "some ties": lambda x: np.round(x, 2),
    "constant": lambda x: np.ones_like(x),
    "infinite": lambda x: np.where(abs(x) > 1, np.copysign(np.inf, x), x),
    "ulps": lambda x: 1 + np.round(x * 40) * 2.0**-52,
    "few ulps": lambda x: np.where(abs(x) < 0.1, 1 + np.round(x * 99) * 2.0**-52, x),
    "few values": lambda x: np.sign(x) + (x > 2) * 1e-9,  # crowded cells, some of one value
    "odds": lambda x: 1 / (1 + np.exp(-np.clip(8 * x, -700, 700))),
    "outlier": lambda x: np.append(x[:-1], 1e12),  # crowds all the rest into one cell
    "subnormal": lambda x: np.round(x * 9) * 5e-324,
    "wide": lambda x: np.sinh(np.clip(x * 150, -700, 700)),
    "int64": lambda x: np.round(x * 30).astype(np.int64) + 2**60,
    "uint8": lambda x: np.clip(x * 9 + 128, 0, 255).astype(np.uint8),
    "uint64": lambda x: np.round(x * 30 + 999).astype(np.uint64) + np.uint64(2**63),
    "long double": lambda x: 1 + np.round(x * 30) * np.finfo(np.longdouble).eps,
}


@pytest.fixture(params=["whole", "in parts"])
def cutting(request, monkeypatch):
    """Run a test as it stands, and again with small samples cut up as large ones are."""
    if request.param == "in parts":
        # `setattr` raises if a name has gone.
        monkeypatch.setattr(_sizes, "CHUNK", 100)
        monkeypatch.setattr(_sizes, "PART", 32)
        monkeypatch.setattr(_sizes, "MAX_SINGLE_PART", 40)
        monkeypatch.setattr(_sizes, "MAX_SINGLE_PART_TO_SELECT", 40)
        monkeypatch.setattr(_sizes, "MAX_SINGLE_PART_TO_COUNT", 50)
        monkeypatch.setattr(_sizes, "MAX_ONE_KERNEL_AUC", 0)
        monkeypatch.setattr(_sizes, "SORTING_TASK", 64)
        monkeypatch.setattr(_sizes, "COUNTING_TASK", 100)


@pytest.fixture(params=SCORES)
def samples(request, cutting):
    """Labels, scores and weights (some zero) of many sizes, balances and separations."""
    rng = np.random.default_rng(5)
    made = []
    for size in [4, 5, 9, 16, 17, 33, 64, *rng.integers(65, 900, 12)]:
        y = rng.random(size) < rng.choice([0.05, 0.5, 0.9])
        y[:4] = False, True, False, True
        weights = rng.exponential(size=size) * (rng.random(size) < 0.9)
        weights[:2] = 1
        draws = rng.standard_normal(size) + y * rng.choice([-9, 0, 1, 1, 9])
        made.append((y, SCORES[request.param](draws), weights))
    return made


@pytest.fixture(scope="session")
def asah(data):
    """Outcomes, markers, and pROC's results for them."""
    with open(data / "roc/aSAH.csv") as file:
        rows = list(csv.DictReader(file))
    published = json.loads((data / "roc/aSAH_pROC_reference.json").read_text())
    markers = {name: np.array([float(row[name]) for row in rows]) for name in published["auc"]}
    return np.array([row["outcome"] for row in rows]) == "Poor", markers, published
