"""A stream that rotates correlated rows to their principal axes, where standardising whitens them.

A rotation changes neither the scores nor an L2 penalty, so the objective stays the user's.
"""

from typing import Any, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.sgd import steps, whitening
from fastinfer._kernels.learning.sgd.recursion import DONE
from fastinfer._stored import State
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.dense import DenseStream

MAX_COLUMNS = 128  # a row takes columns^2 multiply-adds
_FIRST_REVIEW = 8  # rows for each column; the axes are reviewed each time the rows have doubled
_MIN_EIGENVALUE = 0.1  # of the correlations; a smaller one slows SGD enough to rotate
_LEAST_VARIANCE = 1e-12  # of an axis, as a share of its columns': less may be rounding
_BLOCK_ITEMS = 1 << 15
_CONSECUTIVE = np.arange(_BLOCK_ITEMS, dtype=np.uint32)


class WhitenedStream(DenseStream):
    """Its state is in the rotated axes, and its `model` in the user's."""

    _moment_sums: Array  # see `second_moments`
    _axes: Array | None  # in columns
    _rows_to_review: int
    _next_interval: int

    @classmethod
    def continuing(cls, plain: DenseStream) -> Self:
        """Return a stream that goes on from `plain`, and leaves it as it is."""
        d, planes, seen = plain.columns, plain._planes(), int(plain.scalars["seen"][0])
        sums = np.diag(np.append(planes[steps.SQUARES, :d], seen))
        first_review = _FIRST_REVIEW * d + seen
        start: State = {"shift": plain.centre(), "moment_sums": sums, "axes": None}
        start |= {"rows_to_review": first_review, "next_interval": first_review}
        return cls.from_state(plain.to_state() | {"whitening": start})

    @staticmethod
    def suits(stream: DenseStream) -> bool:
        return stream.auto and not stream.settings.penalty.l1 and 1 < stream.columns <= MAX_COLUMNS

    def to_state(self) -> State:
        d = self.columns
        state = {
            "shift": self._moment_sums[d + 1, :d].copy(),
            "moment_sums": np.tril(self._moment_sums[: d + 1, : d + 1]),  # of (x - shift, 1)
            "axes": self._axes,
            "rows_to_review": self._rows_to_review,
            "next_interval": self._next_interval,
        }
        return super().to_state() | {"whitening": state}

    @classmethod
    def from_state(cls, state: State) -> Self:
        stream, stored = super().from_state(state), state["whitening"]
        d = stream.columns
        stream._moment_sums = np.zeros((d + 2, padded(d + 1)))
        stream._moment_sums[: d + 1, : d + 1] = stored["moment_sums"]
        stream._moment_sums[d + 1, :d] = stored["shift"]
        stream._axes = None if stored["axes"] is None else np.array(stored["axes"], order="C")
        stream._rows_to_review = stored["rows_to_review"]
        stream._next_interval = stored["next_interval"]
        return stream

    def copy(self) -> Self:
        other = super().copy()
        other._moment_sums = self._moment_sums.copy()
        return other

    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        rotated = coef if self._axes is None else coef @ self._axes
        super().set_model(rotated, intercept, samples)
        self.model = np.append(coef, intercept)

    def _run_kernel(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        if len(order) <= 1:
            return self._run_between_reviews(X, y, weights, order, flush)
        done, loss = 0, 0.0
        while done < len(order):
            part = order[done : done + min(self._rows_to_review, _BLOCK_ITEMS // self.columns)]
            flushes = flush and done + len(part) == len(order)
            if (failed := self._run_between_reviews(X, y, weights, part, flushes)) != DONE:
                return done + failed
            done, loss = done + len(part), loss + self.scalars["loss"][0]
        self.scalars["loss"] = loss
        return DONE

    def _run_between_reviews(
        self, X: Array, y: Array, weights: Array, order: Array, flush: bool
    ) -> int:
        """Step through rows that lie between two reviews."""
        d, inputs = self.columns, (X, y, weights, order)
        if self._axes is not None:
            rotated = np.empty((len(order), d))
            whitening.rotate(X.dtype)(X, order, self._axes, rotated)
            if len(X) > 1:
                y = y.reshape(len(X), -1).take(order, axis=0).ravel()
            weights = weights[order] if len(weights) else weights
            inputs = rotated, y, weights, _CONSECUTIVE[: len(order)]
        if (failed := super()._run_kernel(*inputs, flush)) != DONE:
            return failed
        if self._axes is not None:
            if self.outputs == 1:  # quicker, for a stream of single rows
                self.model[:d] = self._axes.dot(self.model[:d])
            else:
                coef = self.model[: -self.outputs].reshape(-1, d)
                coef[:] = coef.dot(self._axes.T)
        whitening.second_moments(X.dtype)(X, order, self._moment_sums)
        self._rows_to_review -= len(order)
        if not self._rows_to_review:
            self._rows_to_review, self._next_interval = self._next_interval, 2 * self._next_interval
            with np.errstate(all="ignore"):
                self._review()
        return DONE

    def _review(self) -> None:
        """Rotate to the principal axes if the rows are correlated in the present ones."""
        d, table = self.columns, self._moment_sums
        count = table[d, d]
        offset = table[d, :d] / count
        mean, lower = table[d + 1, :d] + offset, np.tril(table[:d, :d]) / count
        moments = lower + np.tril(lower, -1).T - np.outer(offset, offset)
        moments += np.outer(mean, mean) * (not self.settings.fit_intercept)
        if count < _FIRST_REVIEW * d / 2 or not np.isfinite(moments).all():
            return
        # A root of the moments keeps the digits of columns in small units.
        sizes, correlations = _standardised(moments)
        values, vectors = np.linalg.eigh(correlations)
        root = (vectors * np.sqrt(np.maximum(values, _LEAST_VARIANCE))).T * sizes
        root = np.vstack([root, np.diag(_LEAST_VARIANCE * mean)])
        old = np.eye(d) if self._axes is None else self._axes
        current_root = root @ old
        current_correlations = _standardised(
            current_root.T @ current_root + self.settings.penalty.l2 * np.eye(d)
        )[1]
        if np.linalg.eigvalsh(current_correlations)[0] < _MIN_EIGENVALUE:
            new = np.linalg.svd(root, full_matrices=False)[2].T
            self._rotate_state(old.T @ new, ((root @ new) ** 2).sum(axis=0))
            self._axes = np.ascontiguousarray(new)

    def _rotate_state(self, rotation: Array, squares: Array) -> None:
        """Move the state to axes with these mean squares, leaving every score as it is."""
        planes = self._planes()[:, : self.columns]
        old = planes[steps.SCALE].copy()
        planes[[steps.CENTRE, steps.SUM]] = planes[[steps.CENTRE, steps.SUM]] @ rotation
        new = self._rescale(squares, self.scalars["seen"])
        for plane, power in (steps.WEIGHTS, 1), (steps.AVERAGE, 1), (steps.GRADIENT, -1):
            rows: Any = planes[steps.SHARED_PLANES + plane :: steps.OUTPUT_PLANES]
            rows[:] = rows * np.where(old > 0, old**power, 0) @ rotation / new**power


def _standardised(moments: Array) -> tuple[Array, Array]:
    """Return the columns' sizes and their correlations; a constant column is uncorrelated."""
    sizes = np.sqrt(np.maximum(moments.diagonal(), 0))
    inverse = 1 / np.where(sizes > 0, sizes, np.inf)
    correlations = moments * inverse * inverse[:, None]
    np.fill_diagonal(correlations, 1)
    return sizes, correlations
