"""Fast classical estimation, detection and learning.

Import names from their areas, as in ``from fastinfer.montecarlo import simulate``.
"""

from fastinfer import _migration

__all__ = ["ConvergenceWarning", "DivergenceError"]
__version__ = "0.3.0"

_migration.install()


class DivergenceError(ArithmeticError):
    """A recursion blew up. The message names the sample and a step size that would be stable."""


class ConvergenceWarning(UserWarning):
    """A fit or a simulation stopped short of the accuracy asked for."""
