"""Newton's step without an L1 penalty, by factoring the Hessian."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS
from fastinfer._numerics.linalg import pivoted_qr, product, updated_qr
from fastinfer.learning._solvers.cholesky import Cholesky, solve_triangle
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Point

_MAX_CONDITION = 1e11  # that leaves a step some digits
_FAINT = 1e-7  # of a column's size: a direction whose square is next to rounding


class Factor:
    """The Cholesky factor of the Hessian plus the L2 penalty.

    Wide data is taken in the span of its rows, which holds the optimum. Nearly dependent columns
    are first made orthonormal, since their squares lose what tells them apart. With a
    `support`, only those entries move, and an L1 penalty is taken as linear.
    """

    def __init__(self, hessian: Hessian, support: Array | None = None) -> None:
        self.hessian, design = hessian, hessian.design
        self._in_row_space = design.is_wide and support is None
        self._basis = design.row_space if self._in_row_space else None
        if support is not None:
            self._basis = np.equal.outer(np.arange(design.size), support) * 1.0
        self.null_space = np.empty((design.size, 0))  # directions that change no score
        self.hides_directions = False  # whether some of those may only be lost in rounding
        self._cholesky = self._factor()
        self.condition = self._cholesky.condition()
        if not self.condition < _MAX_CONDITION:
            self._make_orthonormal()
            self._cholesky = self._factor()

    def _factor(self) -> Cholesky:
        matrix, l2 = self.hessian.matrix(basis=self._basis), self.hessian.objective.penalty.l2
        outputs, size = matrix.shape[:2]
        if self._basis is None:
            ridge = np.diag(np.append(np.full(size - 1, l2), 0))
        else:
            ridge = l2 * product(self._basis[:-1].T, self._basis[:-1])
        if outputs == 1:
            return Cholesky(matrix.reshape(size, size) + ridge)
        # A softmax sees only differences, so one class is held and `step` centres the result.
        matrix += (np.eye(outputs) - 1 / outputs)[:, None, :, None] * ridge[:, None]
        matrix[self.hessian.stiffest, :, self.hessian.stiffest] *= 2
        return Cholesky(matrix.reshape(outputs * size, -1))

    def _make_orthonormal(self) -> None:
        """Turn the basis by a rank-revealing QR of the weighted rows."""
        design, l2 = self.hessian.design, self.hessian.objective.penalty.l2
        basis = np.eye(design.size) if self._basis is None else self._basis
        weights, size = self.hessian.curvatures.mean(axis=0), basis.shape[1]
        R = np.diag(np.append(np.full(size - 1, l2**0.5), 0))
        for span in design.spans(size, len(weights)):
            R = updated_qr(R, design.block(span, np.sqrt(weights[span])) @ basis)
        # Rounding in the data is relative to a column's size before it is centred.
        offsets = weights.sum() ** 0.5 * np.abs(design.centre) @ np.abs(basis[:-1])
        sizes = np.hypot(np.hypot.reduce(R), offsets)
        sizes[sizes == 0] = 1
        R, order = pivoted_qr(R / sizes, "r")
        pivots, noise = np.abs(R.diagonal()), 16 * EPS * size**0.5
        rank, basis = np.count_nonzero(pivots > noise), (basis / sizes)[:, order]
        rest = np.where(np.abs(R[:rank, rank:]) > noise, R[:rank, rank:], 0)
        # A column that truly depends on others stops short; high powers fade into their rounding.
        self.hides_directions = bool(rest[pivots[:rank] < _FAINT].any())
        self._basis = solve_triangle(R[:rank, :rank], basis[:, :rank].T, "T").T
        self.null_space = basis[:, rank:] - self._basis @ rest

    def step(self, point: Point) -> Array:
        gradient = self.hessian.objective.violation(point.theta, point.gradient)
        if len(gradient) > 1:  # their sum is only rounding, which would swamp a separated class
            gradient[self.hessian.stiffest] -= gradient.sum(axis=0)
        slope = gradient if self._basis is None else gradient @ self._basis
        step = -self._cholesky.solve(slope.ravel()).reshape(slope.shape)
        step = step if self._basis is None else step @ self._basis.T
        if self._in_row_space:  # drop what no row sees, unless that is only rounding
            space = self.hessian.design.row_space
            outside = point.theta - point.theta @ space @ space.T
            step -= outside * (np.abs(outside).max() > _FAINT * np.abs(point.theta[:, :-1]).max())
        return step - step.mean(axis=0) if len(step) > 1 else step
