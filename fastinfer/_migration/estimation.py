"""`Gaussian` and `Moments`."""

from fastinfer._numerics.covariance import Covariance
from fastinfer._numerics.scatter import Scatter

INTERNALS = {
    "fastinfer.estimation._covariance": {"Covariance": Covariance},
    "fastinfer.estimation._scatter": {"Scatter": Scatter},
}
