"""Linear models, PCA and LDA as scikit-learn estimators.

The estimators are in the modules at this level. Below them, `_sgd` holds stochastic gradient
descent, `_solvers` the direct and full-batch solvers, and `_decomposition` the numerics of PCA and
LDA. `_losses` and `_samples` are what the first two share.
"""

from fastinfer import _stored
from fastinfer.learning._data import polynomial_features, split
from fastinfer.learning._discriminant import LinearDiscriminantAnalysis
from fastinfer.learning._linear import LeastSquaresClassifier, LinearRegression, Ridge
from fastinfer.learning._pca import PCA
from fastinfer.learning._penalised import Lasso, LogisticRegression
from fastinfer.learning._sgd_classifier import SGDClassifier
from fastinfer.learning._sgd_regressor import SGDRegressor

__all__ = [
    "PCA",
    "Lasso",
    "LeastSquaresClassifier",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LogisticRegression",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
    "polynomial_features",
    "split",
]

_stored.publish(__name__)
