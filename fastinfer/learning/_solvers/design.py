"""The design matrix [X - centre, 1], dense or sparse, as the iterative solvers multiply by it.

A model is `theta`, (outputs, columns + 1): the coefficients, then the score at the centre. Values
for each row are held as (outputs, rows).
"""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import aligned_zeros, padded
from fastinfer._kernels.learning.solvers import passes
from fastinfer._numerics.linalg import qr
from fastinfer._parallel import interruptibly, spans

_CENTRE_ROWS = 15
_BLOCK_ITEMS, _MAX_BASIS_ITEMS = 1 << 16, 1 << 27
_NO_OUT = np.empty((0, 0, 0))


class Design:
    """The listed `rows` of `X`. Without an intercept, the centre and the last column are zero."""

    def __init__(self, X: Any, rows: Array, fit_intercept: bool, centre: Any = None) -> None:
        self.is_sparse, self.fit_intercept, self.rows = sparse.issparse(X), fit_intercept, rows
        self.used: Any = slice(None)  # the columns of X that are kept
        if self.is_sparse:
            X = X if len(rows) == X.shape[0] else X[rows]
            columns = X.indices[: X.nnz].astype(np.uint32)
            numbers, used = np.zeros((2, X.shape[1]), np.uint32)
            count = interruptibly(lambda: passes.renumber()(columns, numbers, used), 50 * X.nnz)
            self.used, values = used[: max(count, 1)], np.ascontiguousarray(X.data[: X.nnz])
            X = sparse.csr_array(
                (values, columns.view(np.int32), X.indptr), (len(rows), count or 1)
            )
            self.centre, self.items = np.zeros(X.shape[1]), X.nnz
            storage = values, columns, X.indptr.astype(np.int64), np.full(1, -float(fit_intercept))
        else:
            if centre is None:  # it only saves digits, and a median is safe from outliers
                some = np.sort(X[rows[:: -(-len(rows) // _CENTRE_ROWS)]], axis=0)
                centre = some[len(some) // 2] * np.float64(fit_intercept)
            self.centre, self.items = centre, len(rows) * X.shape[1]
            frame = aligned_zeros(padded(len(centre) + 1))
            frame[: len(centre)], frame[len(centre)] = centre, -float(fit_intercept)
            storage = X.ravel(), rows[:0], np.empty(0, np.int64), frame
        self.X, self.size = X, X.shape[1] + 1
        self._matrix = *storage, X.shape[1]

    def sweep(
        self,
        targets: Array,
        factors: Array,
        theta: Array | None = None,
        *,
        loss: str | None = None,
        epsilon: float = 0.0,
        squared: bool = False,
        out: Array = _NO_OUT,
    ) -> tuple[float, Array]:
        """Run `passes.sweep`, and return its sum of losses and its total, shaped like theta."""
        outputs = len(targets)
        if self.is_sparse:
            width = outputs + (-outputs % passes.LANES if outputs > 1 else 0)
            flat = aligned_zeros(2 * self.size * width)
            total, pair = flat[width:], flat.reshape(-1, 2, width).transpose(1, 2, 0)[:, :outputs]
        else:
            flat = aligned_zeros(2 * outputs * padded(self.size))
            total, pair = flat[len(flat) // 2 :], flat.reshape(2, outputs, -1)[:, :, : self.size]
        if theta is not None:
            pair[0] = theta
        kernel = passes.sweep(self.X.dtype, self.is_sparse, outputs == 1, loss)
        model = flat[:0] if theta is None else flat
        given = self._matrix, self.rows, (targets, factors, epsilon, squared), model, total, out
        return interruptibly(lambda: kernel(*given), 20 * self.items * outputs), pair[1].copy()

    def sums(self, factors: Array, squared: bool = False) -> Array:
        """Return sum_i factors_i x_i, or factors_i x_i^2, for each output."""
        if not factors.any():
            return np.zeros((len(factors), self.size))
        return self.sweep(factors, factors, squared=squared)[1]

    def spans(self, width: int, rows: int) -> list[slice]:
        """Cut `rows` into blocks that are tall enough for BLAS when `width` columns are dense."""
        return spans(rows, max(_BLOCK_ITEMS // width, min(2 * width, 1024)))

    def block(self, picked: Any, scales: Array, columns: Any = None) -> Any:
        """Return some rows, scaled, with the listed `columns` or all and then the intercept's."""
        if self.is_sparse:
            X = self.X[picked] if columns is None else self.X[:, columns][picked]
            ones = sparse.csr_array(np.full((X.shape[0], 1), float(self.fit_intercept)))
            return sparse.hstack([X, ones], "csr") * scales[:, None]
        columns = np.arange(self.size - 1) if columns is None else columns
        block = np.empty((len(scales), len(columns) + 1))
        passes.gather(self.X.dtype)(self.X, self.rows[picked], columns, self.centre, scales, block)
        block[:, -1] = self.fit_intercept * scales
        return block

    @functools.cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        """The values, rows and starts of CSC. Dense columns list no rows."""
        if self.is_sparse:
            X = interruptibly(self.X.tocsc, 100 * self.items)
            rows = X.indices.view(np.uint32) if X.indices.itemsize == 4 else X.indices.astype("u4")
            return np.asarray(X.data, float), rows, X.indptr.astype(np.int64)
        values = np.empty((self.size - 1, len(self.rows)))
        for span in spans(len(self.rows), 64):
            np.subtract(self.X[self.rows[span]].T, self.centre[:, None], out=values[:, span])
        return values.ravel(), self.rows[:0], np.arange(self.size) * len(self.rows)

    @property
    def is_wide(self) -> bool:
        """Whether the span of the rows is a much smaller space, whose basis fits in memory."""
        limit = max(self.items, _BLOCK_ITEMS * 16) if self.is_sparse else _MAX_BASIS_ITEMS
        return bool(2 * len(self.rows) < self.size <= limit / len(self.rows))

    @functools.cached_property
    def row_space(self) -> Array:
        """Orthonormal columns that span the rows' coefficients, and then the intercept."""
        rows = self.block(slice(None), np.ones(len(self.rows)))
        rows = (rows.toarray() if self.is_sparse else rows)[:, :-1]
        falling = np.argsort(-np.abs(rows).max(axis=0))  # QR keeps small columns' digits if last
        basis = np.zeros((self.size, len(rows) + 1))
        basis[falling, :-1], basis[-1, -1] = qr(rows[:, falling].T)[0], 1
        return basis
