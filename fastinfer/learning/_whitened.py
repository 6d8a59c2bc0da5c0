"""A stream that turns correlated rows to their principal axes, where standardising whitens them.

A rotation changes neither the scores nor an L2 penalty, so the objective stays the user's.
"""

from typing import Any, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning import axes, sgd, steps
from fastinfer.learning._objective import Samples
from fastinfer.learning._stream import Stream

MAX_COLUMNS = 128  # a row costs their square
_FIRST_REVIEW = 8  # rows for each column; the axes are reviewed each time the rows have doubled
_WEAK = 0.1  # an eigenvalue of the correlations that slows the steps enough to turn the axes
_LEAST_VARIANCE = 1e-12  # of an axis, as a share of its columns': less may be rounding
_BLOCK_ITEMS = 1 << 15
_IN_TURN = np.arange(_BLOCK_ITEMS, dtype=np.uint32)


class Whitened(Stream):
    """Goes on from `stream`. Its state is in the turned axes, and its `model` in the user's."""

    def __init__(self, stream: Stream) -> None:
        vars(self).update(vars(stream.copy()))
        d, planes, seen = self.columns, self._planes(), float(self.plan["seen"][0])
        self._table = np.zeros((d + 2, padded(d + 1)))  # as `axes.products` keeps it
        self._table[range(d + 1), range(d + 1)] = *planes[steps.SQUARES, :d], seen
        self._table[d + 1, :d] = planes[steps.CENTRE, :d]
        self._axes: Array | None = None  # in columns
        self._waited = self._wait = _FIRST_REVIEW * d + int(seen)

    @staticmethod
    def suits(stream: Stream) -> bool:
        return stream.auto and not stream.recipe.penalty.l1 and 1 < stream.columns <= MAX_COLUMNS

    def copy(self) -> Self:
        other = super().copy()
        other._table = self._table.copy()
        return other

    def adopt(self, coef: Array, intercept: Array, samples: Samples) -> None:
        turned = coef if self._axes is None else coef @ self._axes
        super().adopt(turned, intercept, samples)
        self.model = np.append(coef, intercept)

    def _attempt(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        if len(order) == 1:
            return self._piece(X, y, weights, order, flush)
        done, loss, block = 0, 0.0, _BLOCK_ITEMS // self.columns
        while len(order) - done > (count := min(self._wait, block)):
            if (failed := self._piece(X, y, weights, order[done : done + count], False)) >= 0:
                return done + failed
            done, loss = done + count, loss + self.plan.item()[-1]
        if (failed := self._piece(X, y, weights, order[done:], flush)) >= 0:
            return done + failed
        self.plan["loss"] += loss
        return sgd.DONE

    def _piece(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        """Step through rows that lie between two reviews."""
        d, given = self.columns, (X, y, weights, order)
        if self._axes is not None:
            turned = np.empty((len(order), d))
            axes.rotate(X.dtype)(X, order, self._axes, turned)
            if len(X) > 1:
                y = y.reshape(len(X), -1).take(order, axis=0).ravel()
            given = turned, y, weights[order] if len(weights) else weights, _IN_TURN[: len(order)]
        if (failed := Stream._attempt(self, *given, flush)) >= 0:
            return failed
        if self._axes is not None:
            if self.outputs == 1:  # the same, a microsecond sooner
                self.model[:d] = self._axes.dot(self.model[:d])
            else:
                coef = self.model[: -self.outputs].reshape(-1, d)
                coef[:] = coef.dot(self._axes.T)
        axes.products(X.dtype)(X, order, weights, self._table)
        self._wait -= len(order)
        if not self._wait:
            self._wait, self._waited = self._waited, 2 * self._waited
            with np.errstate(all="ignore"):
                self._review()
        return sgd.DONE

    def _review(self) -> None:
        """Turn to the principal axes if the rows are correlated in the present ones."""
        d, table = self.columns, self._table
        count = table[d, d]
        offset = table[d, :d] / count
        mean, lower = table[d + 1, :d] + offset, np.tril(table[:d, :d]) / count
        moments = lower + np.tril(lower, -1).T - np.outer(offset, offset)
        moments += np.outer(mean, mean) * (not self.recipe.fit_intercept)
        if count < _FIRST_REVIEW * d / 2 or not np.isfinite(moments).all():
            return
        # A root of the moments keeps the digits of columns in small units.
        sizes, correlations = _standardised(moments)
        values, vectors = np.linalg.eigh(correlations)
        root = (vectors * np.sqrt(np.maximum(values, _LEAST_VARIANCE))).T * sizes
        root = np.vstack([root, np.diag(_LEAST_VARIANCE * mean)])
        old = np.eye(d) if self._axes is None else self._axes
        now = root @ old
        present = _standardised(now.T @ now + self.recipe.penalty.l2 * np.eye(d))[1]
        if np.linalg.eigvalsh(present)[0] < _WEAK:
            new = np.linalg.svd(root, full_matrices=False)[2].T
            self._turn(old.T @ new, ((root @ new) ** 2).sum(axis=0))
            self._axes = np.ascontiguousarray(new)

    def _turn(self, rotation: Array, squares: Array) -> None:
        """Move the state to axes with these mean squares, leaving every score as it is."""
        planes = self._planes()[:, : self.columns]
        old = planes[steps.SCALE].copy()
        planes[[steps.CENTRE, steps.SUM]] = planes[[steps.CENTRE, steps.SUM]] @ rotation
        new = self._rescale(squares, self.plan["seen"])
        for plane, power in (steps.WEIGHTS, 1), (steps.AVERAGE, 1), (steps.GRADIENT, -1):
            rows: Any = planes[steps.FRAME + plane :: steps.PLANES]
            rows[:] = rows * np.where(old > 0, old**power, 0) @ rotation / new**power


def _standardised(moments: Array) -> tuple[Array, Array]:
    """Return the columns' sizes and their correlations; a constant column is uncorrelated."""
    sizes = np.sqrt(np.maximum(moments.diagonal(), 0))
    inverse = 1 / np.where(sizes > 0, sizes, np.inf)
    correlations = moments * inverse * inverse[:, None]
    np.fill_diagonal(correlations, 1)
    return sizes, correlations
