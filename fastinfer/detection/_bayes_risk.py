"""Bayes decisions from the log-likelihoods of any model."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection.log_likelihoods import (
    argmax_columns,
    argmax_rows,
    posterior_weights,
)
from fastinfer.detection._blocks import EXP_WORK, MULTIPLY_ADDS_PER_METRIC, in_blocks
from fastinfer.detection.samples import unscanned_array

_COMPARISON_WORK = 4  # metrics for each entry of the table, which is read from memory


def bayes_decide(
    log_likelihoods: ArrayLike,
    *,
    priors: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return the decision of least Bayes risk, from the log-likelihoods of any model.

    It is the j that minimises ``sum_i costs[i, j] p_i p(z | i)``.

    Parameters
    ----------
    log_likelihoods : array_like, shape (N, M) or (M,)
        ln p(z | i), with a row for each sample. -inf rules a hypothesis out.
    priors : array_like, shape (M,), optional
        The probabilities p_i, equal by default. Zero rules a hypothesis out.
    costs : array_like, shape (M, K), optional
        ``costs[i, j]`` is the cost of decision j under hypothesis i. By default any error costs 1,
        which gives the MAP rule.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray of int64, shape (N,)
        The index of each decision.

    References
    ----------
    .. [1] H. L. Van Trees, *Detection, Estimation, and Modulation Theory*, part I, 1968, chapter 2.

    Examples
    --------
    >>> from fastinfer.detection import bayes_decide
    >>> bayes_decide([[-1.0, -2.0], [-900.0, -800.0]], priors=[0.2, 0.8])
    array([1, 1])
    """
    name = "log_likelihoods"
    values = unscanned_array(log_likelihoods, name)
    if values.ndim == 1:
        values = values[None]
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"{name} must have a column for each hypothesis, not shape {values.shape}")
    count, size = values.shape
    log_priors = _log_priors(priors, size)
    utilities = None if costs is None else utilities_of(costs, size)
    out = np.empty(count, np.int64)

    def decide(rows: slice) -> None:
        maxima = np.empty(rows.stop - rows.start)
        if utilities is None and not values.flags.c_contiguous:  # read Fortran order in place
            kernel = argmax_columns(values.dtype)
            valid = kernel(values.T, rows.start, log_priors, out[rows], maxima)
        else:
            block = np.ascontiguousarray(values[rows])
            valid = argmax_rows(values.dtype)(block, log_priors, out[rows], maxima)
        if not valid:
            _checks.finite(np.maximum(values, 0), name)  # reports NaN and inf, but not -inf
            row = rows.start + int(maxima.argmin())
            raise ValueError(f"{name} and priors rule out every hypothesis in row {row}")
        if utilities is not None:
            weights = np.empty((len(maxima), size))
            posterior_weights(values.dtype)(block, log_priors, maxima, weights)
            best_decisions(weights, utilities, out[rows])

    if utilities is None:
        in_blocks(decide, count, workers, work=_COMPARISON_WORK * size, memory=1)
    else:
        work = EXP_WORK * size + utilities.size // MULTIPLY_ADDS_PER_METRIC
        in_blocks(decide, count, workers, work=work, memory=sum(utilities.shape))
    return out


def _log_priors(priors: ArrayLike | None, size: int) -> Array:
    if priors is None:
        return np.zeros(size)
    values = _checks.probabilities(priors, "priors")
    if len(values) != size:
        raise ValueError(f"priors must have {size} entries, one a column, not {len(values)}")
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values))


def utilities_of(costs: ArrayLike, size: int) -> Array:
    """Check `costs`, and turn them into utilities of at most zero that give the same decisions.

    Removing each row's least cost keeps a large common part from swamping small posteriors.
    """
    table = _checks.array(costs, "costs", ndim=2, dtype=np.float64)
    if len(table) != size or not table.size:
        raise ValueError(f"costs must have {size} rows, one a hypothesis, not shape {table.shape}")
    table = np.ldexp(table, -1 - size.bit_length())  # so that no difference or sum overflows
    return np.asarray(table.min(axis=1, keepdims=True) - table)


def best_decisions(weights: Array, utilities: Array, out: Array) -> None:
    """Maximise the expected utility for each row of `weights`, in proportion to the posteriors."""
    expected = weights @ utilities
    no_priors = np.zeros(utilities.shape[1])
    argmax_rows(expected.dtype)(expected, no_priors, out, np.empty(len(out)))
