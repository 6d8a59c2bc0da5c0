"""The design matrix [X - centre, 1], dense or sparse, as the iterative solvers multiply by it.

A model is `theta`, (outputs, columns + 1): the coefficients, then the score at the centre. Values
for each row are held as (outputs, rows).
"""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import LINE, aligned_zeros
from fastinfer._kernels.learning.solvers import passes
from fastinfer._numerics.linalg import qr
from fastinfer._parallel import interruptibly, spans

_CENTRE_ROWS = 15
_BLOCK_ITEMS, _MAX_BASIS_ITEMS = 1 << 16, 1 << 27
_FLOAT32_DECADES = 12  # the squares of such lengths, and their weights, stay in range
_NOTHING = np.empty(0)
Rule = tuple[Array, Array, float, bool]  # of `passes.sweep`


class _Design:
    """The listed `rows` of `X`, which holds the `used` columns of the caller's matrix.

    Without an intercept, the centre and the last column are zero.
    """

    def __init__(self, X: Any, rows: Array, fit_intercept: bool, centre: Array, used: Any) -> None:
        self.X, self.rows, self.fit_intercept, self.centre = X, rows, fit_intercept, centre
        self.used, self.is_sparse, self.size = used, sparse.issparse(X), len(centre) + 1
        self.items: int = X.nnz if self.is_sparse else len(rows) * len(centre)

    def spans(self, width: int, rows: int) -> list[slice]:
        """Cut `rows` into blocks that are tall enough for BLAS when `width` columns are dense."""
        return spans(rows, max(_BLOCK_ITEMS // width, min(2 * width, 1024)))

    @property
    def is_wide(self) -> bool:
        """Whether the span of the rows is a much smaller space, whose basis fits in memory."""
        limit = max(self.items, _BLOCK_ITEMS * 16) if self.is_sparse else _MAX_BASIS_ITEMS
        return bool(2 * len(self.rows) < self.size <= limit / len(self.rows))

    @functools.cached_property
    def row_space(self) -> Array:
        """Orthonormal columns that span the rows' coefficients, and then the intercept."""
        rows = self.X.toarray()[:, :-1] if self.is_sparse else self.X[self.rows] - self.centre
        falling = np.argsort(-np.abs(rows).max(axis=0))  # QR keeps small columns' digits if last
        basis = np.zeros((self.size, len(rows) + 1))
        basis[falling, :-1], basis[-1, -1] = qr(rows[:, falling].T)[0], 1
        return basis


class DenseDesign(_Design):
    """The rows are read in place, and centred on the way."""

    def __init__(self, X: Array, rows: Array, fit_intercept: bool, centre: Any = None) -> None:
        if centre is None:  # it only saves digits, and a median is safe from outliers
            some = np.sort(X[rows[:: -(-len(rows) // _CENTRE_ROWS)]], axis=0)
            centre = some[len(some) // 2] * np.float64(fit_intercept)
        super().__init__(X, rows, fit_intercept, centre, slice(None))
        self._frame = aligned_zeros(self.size + -self.size % (LINE // X.itemsize))
        self._frame[: self.size] = np.append(centre, -float(fit_intercept))

    def _sweep(self, rule: Rule, theta: Any, terms: Array, loss: str | None, adds: bool) -> Any:
        outputs = len(rule[0])
        model, total = aligned_zeros(2 * outputs * len(self._frame)).reshape(2, outputs, -1)
        model[:, : self.size] = 0 if theta is None else theta
        kernel = passes.sweep(self.X.dtype, outputs == 1, loss)
        arrays = _NOTHING if theta is None else model.ravel(), total.ravel() if adds else _NOTHING
        run = functools.partial(kernel, (self.X, self._frame), self.rows, rule, *arrays, terms)
        return interruptibly(run, 20 * self.items * outputs), total[:, : self.size]

    def evaluate(self, loss: str, rule: Rule, theta: Array, with_terms: bool) -> Any:
        """Return the mean loss, its gradient, and the terms of `passes.sweep` if asked."""
        terms = np.empty((3 * with_terms, *rule[0].shape))
        return *self._sweep(rule, theta, terms, loss, True), terms

    def scores(self, theta: Array) -> Array:
        scores = np.empty((len(theta), len(self.rows)))
        self._sweep((scores, scores, 0.0, False), theta, scores[None], None, False)
        return scores

    def sums(self, factors: Array, squared: bool = False) -> Any:
        """Return sum_i factors_i x_i, or factors_i x_i^2, for each output."""
        return self._sweep((factors, factors, 0.0, squared), None, factors[None], None, True)[1]

    def block(self, picked: Any, scales: Array, columns: Any = None) -> Any:
        """Return some rows, scaled, with the listed `columns` or all and then the intercept's."""
        columns = slice(None) if columns is None else columns
        X = self.X.take(self.rows[picked], axis=0)[:, columns]
        block = np.full((len(X), X.shape[1] + 1), float(self.fit_intercept))
        np.subtract(X, self.centre[columns], out=block[:, :-1])
        return np.multiply(block, scales[:, None], out=block)

    def _rough_copy(self, order: Any) -> Array:
        """Copy the matrix for the steps that need few digits: in float32, if its range allows."""
        sizes = np.sqrt(self.sums(np.ones((1, len(self.rows))), squared=True))
        fits = ((sizes == 0) | (abs(np.log10(sizes)) < _FLOAT32_DECADES)).all()
        copy = np.empty((len(self.rows), self.size), np.float32 if fits else np.float64, order)
        copy[:, -1] = self.fit_intercept
        for span in spans(len(copy), 64):
            copy[span, :-1] = self.X[self.rows[span]] - self.centre
        return copy

    @functools.cached_property
    def by_row(self) -> Array:
        return self._rough_copy("C")

    @functools.cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        """The values, rows and starts of CSC, with no rows listed."""
        starts = np.arange(self.size) * len(self.rows)
        return self._rough_copy("F").ravel("F"), self.rows[:0], starts


class SparseDesign(_Design):
    """The columns in use, and an empty one for the intercept. They are never centred."""

    def __init__(self, X: Any, rows: Array, fit_intercept: bool) -> None:
        X = X if len(rows) == X.shape[0] else X[rows]
        is_used, numbers = np.zeros(X.shape[1], bool), np.empty(X.shape[1], np.int32)
        columns = X.indices.astype(np.intp)
        is_used[columns if X.nnz else 0] = True
        used = np.flatnonzero(is_used)
        numbers[used] = np.arange(len(used))
        parts = np.asarray(X.data, np.float64), numbers.take(columns), X.indptr
        X = sparse.csr_array(parts, (len(rows), len(used) + 1))
        super().__init__(X, rows, fit_intercept, np.zeros(len(used)), used)
        self._transpose = X.T

    @functools.cached_property
    def _squares(self) -> Any:
        return sparse.csr_array((self.X.data**2, self.X.indices, self.X.indptr), self.X.shape).T

    def _product(self, matrix: Any, factors: Array) -> Array:
        result = interruptibly(lambda: matrix @ factors.T, 50 * self.items * len(factors))
        return np.ascontiguousarray(result.T)

    def evaluate(self, loss: str, rule: Rule, theta: Array, with_terms: bool) -> Any:
        terms = np.empty((3, *rule[0].shape))
        terms[0], kernel = self.scores(theta), passes.sweep(self.X.dtype, len(theta) == 1, loss)
        value = kernel((_NOTHING[None], _NOTHING), self.rows, rule, _NOTHING, _NOTHING, terms)
        return value, self.sums(terms[1] * rule[1]), terms[: 3 * with_terms]

    def scores(self, theta: Array) -> Array:
        return np.asarray(self._product(self.X, theta) + theta[:, -1:] * self.fit_intercept)

    def sums(self, factors: Array, squared: bool = False) -> Any:
        total = self._product(self._squares if squared else self._transpose, factors)
        total[:, -1] = factors.sum(axis=1) * self.fit_intercept
        return total

    def block(self, picked: Any, scales: Array, columns: Any = None) -> Any:
        X = self.X[picked][:, slice(-1) if columns is None else columns]
        ones = sparse.csr_array(np.full((len(scales), 1), float(self.fit_intercept)))
        return sparse.hstack([X, ones], "csr") * scales[:, None]

    @functools.cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        X = interruptibly(self.X.tocsc, 100 * self.items)
        return X.data, X.indices.astype(np.uint32), X.indptr.astype(np.int64)


Design = DenseDesign | SparseDesign
