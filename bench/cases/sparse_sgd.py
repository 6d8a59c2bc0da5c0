"""SGD on sparse rows.

The rows are hashed features whose frequencies follow Zipf's law, as in clicks and text.
"""

import numpy as np
from scipy import sparse
from sklearn import linear_model

from bench.registry import Match, Rival, case, if_installed
from fastinfer.learning import SGDClassifier
from fastinfer.reference import learning as reference

EPOCHS, ALPHA, PARSED_ROWS = 3, 1e-4, 5000
TEXTBOOK = {"learning_rate": "constant", "eta0": 0.1, "alpha": 1e-6, "tol": None}
VARIANTS = {"l2": {}, "l1": {"penalty": "l1"}, "elasticnet": {"penalty": "elasticnet"}}
VARIANTS["average"] = {"average": True}


def clicks(rows, bits, entries, dtype="float64", tidy=True):
    rng, columns = np.random.default_rng(0), 2**bits
    ranks = (columns ** rng.random(rows * entries)).astype(np.int64)
    values, hashed = np.full(len(ranks), entries**-0.5, dtype), ranks * 2654435761 % columns
    X = sparse.csr_matrix((values, hashed, np.arange(rows + 1) * entries), (rows, columns))
    if tidy:
        X.sum_duplicates()
    return X, (3 * (X @ rng.standard_normal(columns)) + rng.logistic(size=rows) > 0) * 1


def _fit(kind, X, y, **options):
    def fit():
        model = kind("log_loss", random_state=0, **options).fit(X, y)
        return model.coef_, model.intercept_

    return fit


def _objective(X, y, model, l2=0.0):
    return reference.objective("log_loss", X, y[:, None], *model, l2=l2)


SIZES = [(50_000, 15, 15), (400_000, 18, 15, "float32"), (300_000, 20, 40, "float32")]
SIZES += [(500_000, 24, 40, "float32"), (100_000, 16, 75)]


@case("Sparse SGD", "update", sizes=SIZES, variant="l2")
@case("Sparse SGD, L1", "update", sizes=SIZES[::2], variant="l1")
@case("Sparse SGD, elastic net", "update", sizes=SIZES[::2], variant="elasticnet")
@case("Sparse SGD, averaged", "update", sizes=SIZES[::2], variant="average")
@case("Sparse SGD, unsorted rows", "update", sizes=SIZES[::2], variant="l2", tidy=False)
def explicit_rate(rows, bits, entries, dtype="float64", *, variant, tidy=True):
    """Three shuffled epochs of the logistic loss at a constant step, on 2^bits columns."""
    X, y = clicks(rows, bits, entries, dtype, tidy)
    options = TEXTBOOK | VARIANTS[variant] | {"max_iter": EPOCHS}

    def agree(ours, theirs):  # the shuffles differ, and scikit-learn slows the intercept
        np.testing.assert_allclose(_objective(X, y, ours), _objective(X, y, theirs), rtol=0.05)

    rivals = {"scikit-learn": _fit(linear_model.SGDClassifier, X, y, **options)}
    return Match(_fit(SGDClassifier, X, y, **options), (), rivals, agree, items=rows * EPOCHS)


@case("Sparse partial_fit", "call", sizes=[(1, 20), (100, 20)])
def small_chunk(rows, bits):
    """A chunk at a constant step, and then a prediction of its rows."""
    X, y = clicks(1000, bits, 40)
    chunk, labels = X[:rows], y[:rows]

    def stream(kind):
        model = kind("log_loss", shuffle=False, fit_intercept=False, **TEXTBOOK)
        model.partial_fit(X, y, classes=[0, 1])
        return lambda: model.partial_fit(chunk, labels).decision_function(chunk)

    rivals = {"scikit-learn": stream(linear_model.SGDClassifier)}
    return Match(stream(SGDClassifier), (), rivals, items=1)


def _vowpal_wabbit(X, y):
    """One pass of its default rule, over examples that it has already parsed."""
    import vowpalwabbit

    options = f"--loss_function logistic -b {X.shape[1].bit_length()} --noconstant --quiet"
    learner, bias = vowpalwabbit.Workspace(options), X.shape[1]
    examples = []
    for row, label in zip(X.tolil().rows, y, strict=True):
        values = X.data[X.indptr[len(examples)] :]
        features = " ".join(f"{j}:{x:g}" for j, x in zip(row, values, strict=False))
        examples.append(learner.example(f"{2 * label - 1} | {features} {bias}"))

    def learn():
        for example in examples:
            learner.learn(example)

    return Rival(learn, items=len(y))


@case("Default SGDClassifier on clicks", "row", sizes=[(50_000, 18, 15), (500_000, 20, 25)])
def default_rate(rows, bits, entries):
    """The logistic loss with each library's defaults. fastinfer proves that it is within 0.1% of
    the optimum, and its objective must be the lower. The limit is one pass of Vowpal Wabbit over
    parsed examples, called from Python, which does not reach that optimum."""
    X, y = clicks(rows, bits, entries)

    def agree(ours, theirs):
        assert _objective(X, y, ours, ALPHA) < _objective(X, y, theirs, ALPHA)

    rivals = {"scikit-learn": _fit(linear_model.SGDClassifier, X, y)}
    one_pass = if_installed(_vowpal_wabbit, X[:PARSED_ROWS], y[:PARSED_ROWS])
    limit = ("a pass of Vowpal Wabbit", one_pass) if isinstance(one_pass, Rival) else None
    return Match(_fit(SGDClassifier, X, y), (), rivals, agree, limit=limit)
