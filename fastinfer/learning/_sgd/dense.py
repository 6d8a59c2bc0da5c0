"""The stream for dense rows, whose state is the planes of `steps`."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.sgd import dense_loops, steps
from fastinfer._kernels.learning.sgd.recursion import DONE
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.stream import Settings, Stream

# The planes by their names in a pickle.
_COLUMN_PLANES = {
    "last_row": steps.ROW,
    "l2_factor": steps.L2_FACTOR,
    "l1_factor": steps.L1_FACTOR,
    "centre": steps.CENTRE,
    "scale": steps.SCALE,
    "sum": steps.SUM,
    "squares": steps.SQUARES,
}
_OUTPUT_PLANES = {
    "weights": steps.WEIGHTS,
    "average": steps.AVERAGE,
    "gradient": steps.GRADIENT,  # under look-ahead, entry 0 is the last row's deferred gain
    "u_plus_q": steps.U_PLUS_Q,
    "u_minus_q": steps.U_MINUS_Q,
}


class DenseStream(Stream):
    """Under the automatic rate, its weights are those of the standardised columns."""

    def __init__(
        self, settings: Settings, columns: int, outputs: int, dtype: Any, seed: int
    ) -> None:
        super().__init__(settings, columns, outputs, dtype, seed)
        plane_count = steps.SHARED_PLANES + outputs * steps.OUTPUT_PLANES
        self.state = np.zeros(plane_count * padded(columns + 1), dtype)
        planes = self._planes()
        planes[steps.L1_FACTOR, :columns] = planes[steps.L2_FACTOR, :columns] = 1
        planes[steps.SCALE, : columns + 1] = 1

    def _planes(self) -> Array:
        return self.state.reshape(-1, padded(self.columns + 1))

    def _stored_parts(self) -> dict[str, Array]:
        planes = self._planes()[:, : self.columns + 1]
        parts = {name: planes[plane] for name, plane in _COLUMN_PLANES.items()}
        for name, plane in _OUTPUT_PLANES.items():
            parts[name] = planes[steps.SHARED_PLANES + plane :: steps.OUTPUT_PLANES]
        return parts

    def configure(self, settings: Settings) -> None:
        super().configure(settings)
        needs_general_loop = self.auto or settings.average or settings.penalty.l1
        self.looks_ahead = self.outputs == settings.batch_size == 1 and not needs_general_loop

    def centre(self) -> Array:
        return self._planes()[steps.CENTRE, : self.columns]

    def _rescale(self, squares: Array, seen: Any) -> Array:
        """Standardise by these mean squares of `seen` rows; return the factors."""
        planes, spread = self._planes()[:, : self.columns], squares + self.settings.penalty.l2
        scale = np.where(spread > 1e-300, spread, 1) ** -0.5
        planes[steps.SQUARES] = squares * seen
        planes[[steps.SCALE, steps.L1_FACTOR, steps.L2_FACTOR]] = scale, scale, scale**2
        return scale

    def _standardise(self) -> None:
        """Set the scales anew, since they depend on the penalty and on having an intercept."""
        planes, seen = self._planes()[:, : self.columns], self.scalars["seen"]
        if not self.settings.fit_intercept:
            planes[steps.SQUARES] += planes[steps.CENTRE] ** 2 * seen
            planes[steps.CENTRE] = 0
        self._rescale(planes[steps.SQUARES] / seen, seen)

    def follow_objective(self, coef: Array, intercept: Array, samples: Samples) -> None:
        if not (self.auto and self.scalars["seen"]):
            return self.set_model(coef, intercept, samples)
        parts = self._stored_parts()
        old_scale = parts["scale"].copy()
        self._standardise()
        self.set_model(coef, intercept, samples)
        # The optimum of a column alone goes as scale^2 = 1 / (variance + l2). A greater penalty
        # shrinks the weights so at once, since their average would take long to follow.
        shrinkage = (parts["scale"] / np.maximum(old_scale, parts["scale"])) ** 2
        parts["weights"] *= shrinkage
        parts["average"] *= shrinkage

    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        planes, seen = self._planes()[:, : self.columns], self.scalars["seen"]
        if self.auto and not seen:
            planes[steps.CENTRE], variance = samples.moments()
            seen[:] = len(samples.rows)
            planes[steps.SQUARES] = variance * seen
            self.scalars["t"] += seen  # the first, long steps would undo the model
            self._standardise()
        scale = np.where(planes[steps.SCALE], planes[steps.SCALE], np.inf)
        theta = np.column_stack([coef / scale, intercept + coef @ self.centre()])
        self._planes()[steps.SHARED_PLANES :] = 0
        parts = self._stored_parts()
        parts["weights"][:] = parts["average"][:] = theta
        self._restart_from(coef, intercept)

    def run(self, samples: Samples, span: slice, flush: bool) -> None:
        """A single row that fails changes nothing."""
        X, y, weights, rows = samples
        if (failed := self._run_kernel(X, y, weights, rows[span], flush)) != DONE:
            self._raise_failure(samples, span.start + failed)

    def _run_kernel(self, X: Array, y: Array, weights: Array, order: Array, flush: bool) -> int:
        state, loss = self.state, self.settings.loss
        if self.looks_ahead:
            kernel = dense_loops.look_ahead_loop(X.dtype, state.dtype, loss)
        else:
            one_output = self.outputs == 1
            kernel = dense_loops.general_loop(X.dtype, state.dtype, loss, one_output, self.auto)
        model = np.empty(len(self.model), state.dtype)
        failed = kernel(X, y, weights, order, flush, self.scalars, state, model)
        if failed == DONE:
            self.model = model
        return failed
