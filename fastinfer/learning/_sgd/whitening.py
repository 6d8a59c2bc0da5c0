"""Rotate a stream's correlated rows to their principal axes, where standardising whitens them.

A rotation changes neither the scores nor an L2 penalty, so the objective stays the user's. The
stream's table is then in the rotated axes.
"""

from typing import TYPE_CHECKING

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.sgd.whitening import GROUP
from fastinfer.learning._sgd.settings import FEW_COLUMNS

if TYPE_CHECKING:
    from fastinfer.learning._sgd.stream import Stream

_FIRST_REVIEW = 8  # rows for each column; the axes are reviewed each time the rows have doubled
_MIN_EIGENVALUE = 0.1  # of the correlations; a smaller one slows SGD enough to rotate
_LEAST_VARIANCE = 1e-12  # of an axis, as a share of its columns': less may be rounding


def memory_rows(columns: int) -> int:
    return 2 * columns + 2 + GROUP if columns <= FEW_COLUMNS else 0


def named_rows(memory: Array) -> dict[str, Array]:
    """Name the rows of the kernel's memory."""
    d = memory.shape[1]
    names, cuts = ("moments", "shift", "group", "axes"), [d + 1, d + 2, -d]
    return dict(zip(names, np.split(memory, cuts), strict=True))


def start(stream: "Stream") -> None:
    """Whiten the rows from now on, if the stream suits that and does not do so yet."""
    d, settings = stream.columns, stream.settings
    suits = settings.auto and not settings.penalty.l1 and 1 < d <= FEW_COLUMNS
    if suits and not stream.scalars["next_review"]:
        wait = _FIRST_REVIEW * d + stream.scalars["seen"]
        stream.update(countdown=wait, next_review=wait)
        parts = stream.parts()
        parts["moments"][:d] = np.diag(parts["squares"][0, 1:])
        parts["shift"][:], parts["axes"][:] = parts["centre"][0, 1:], np.eye(d)


@np.errstate(all="ignore")
def review(stream: "Stream") -> None:
    """Rotate to the principal axes if the rows are correlated in the present ones."""
    parts, count, wait = stream.parts(), stream.scalars["seen"], stream.scalars["next_review"]
    stream.update(countdown=wait, next_review=2 * wait)
    parts["group"][:] = 0
    offset, lower = parts["moments"][-1] / count, np.tril(parts["moments"][:-1]) / count
    mean = parts["shift"][0] + offset
    moments = lower + np.tril(lower, -1).T - np.outer(offset, offset)
    moments += np.outer(mean, mean) * (not stream.settings.fit_intercept)
    if not np.isfinite(moments).all():
        return
    # A root of the moments keeps the digits of columns in small units.
    sizes, correlations = _standardised(moments)
    values, vectors = np.linalg.eigh(correlations)
    root = (vectors * np.sqrt(np.maximum(values, _LEAST_VARIANCE))).T * sizes
    root = np.vstack([root, np.diag(_LEAST_VARIANCE * mean)])
    current_root, ridge = root @ parts["axes"].T, stream.settings.penalty.l2 * np.eye(len(mean))
    current_correlations = _standardised(current_root.T @ current_root + ridge)[1]
    if np.linalg.eigvalsh(current_correlations)[0] < _MIN_EIGENVALUE:
        axes = np.linalg.svd(root, full_matrices=False)[2]
        _rotate_table(stream, parts["axes"] @ axes.T, ((root @ axes.T) ** 2).sum(axis=0))
        parts["axes"][:], stream.scalars["rotated"] = axes, 1


def rescale(stream: "Stream", mean_squares: Array) -> Array:
    """Standardise by these mean squares; return the factors."""
    parts, spread = stream.parts(), mean_squares + stream.settings.penalty.l2
    parts["squares"][:, 1:] = mean_squares * stream.scalars["seen"]
    parts["inverse_deviation"][:, 1:] = factors = np.where(spread > 1e-300, spread, 1) ** -0.5
    return factors


def _rotate_table(stream: "Stream", rotation: Array, mean_squares: Array) -> None:
    """Move the table to axes with these mean squares, leaving every score as it is."""
    parts = stream.parts()
    old, new = parts["inverse_deviation"][:, 1:].copy(), rescale(stream, mean_squares)
    for name, power in {"weights": 1, "average": 1, "gradient": -1, "centre": 0, "sum": 0}.items():
        planes = parts[name][:, 1:]
        planes[:] = planes * np.nan_to_num(old**power, posinf=0) @ rotation / new**power


def _standardised(moments: Array) -> tuple[Array, Array]:
    """Return the columns' sizes and their correlations; a constant column is uncorrelated."""
    sizes = np.sqrt(np.maximum(moments.diagonal(), 0))
    inverse = 1 / np.where(sizes > 0, sizes, np.inf)
    correlations = moments * inverse * inverse[:, None]
    np.fill_diagonal(correlations, 1)
    return sizes, correlations
