"""The streams for sparse rows, whose state is a table with a row for each column."""

from typing import Any, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.sgd import ftrl, lazy, sparse_loop
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.stream import Settings, Stream

# Deferred steps are settled once there are so many, or one for this many items of the table.
_MIN_HISTORY, _ITEMS_PER_DEFERRED_STEP = 8192, 16


def _kernel_rows(samples: Samples) -> tuple[Array, ...]:
    """Return the fields of `sparse_rows.Rows`."""
    X, y, weights, order = samples
    unsigned = f"u{X.indices.itemsize}"
    return X.indptr.view(unsigned), X.indices.view(unsigned), X.data, y, weights, order


class LazyStream(Stream):
    """The explicit rates. It keeps only the parts of the dense state that its settings use."""

    def __init__(
        self, settings: Settings, columns: int, outputs: int, dtype: Any, seed: int
    ) -> None:
        super().__init__(settings, columns, outputs, dtype, seed)
        self._allocate()

    def _allocate(self) -> None:
        settings, outputs = self.settings, self.outputs
        uses = {
            "gradient": settings.batch_size != 1,
            "average": settings.average,
            "paid": settings.penalty.l1,
        }
        self._parts = ["weights", *(name for name in uses if uses[name])]
        offsets = {name: self._parts.index(name) * outputs if uses[name] else 0 for name in uses}
        self._layout = lazy.Layout(outputs, len(self._parts) * outputs, **offsets)
        dtype = self.model.dtype if self._layout.width == 1 else np.float64
        self.state = np.zeros((self.columns + 1, self._layout.width), dtype)
        self._l1_due = 0.0
        self._history: Array | None = None  # while steps are deferred
        self._deferred = 0

    def _stored_parts(self) -> dict[str, Array]:
        by_part = self.state.T.reshape(len(self._parts), self.outputs, -1)
        return dict(zip(self._parts, by_part, strict=True))

    def to_state(self) -> State:
        return super().to_state() | {"sparse": True, "l1_due": self._l1_due}

    @classmethod
    def from_state(cls, state: State) -> Self:
        stream = super().from_state(state)
        stream._l1_due = state["l1_due"]
        return stream

    @classmethod
    def continuing(cls, dense: Stream) -> Self:
        """Go on exactly from a dense stream of the general loop."""
        state = dense.to_state()
        state["average"] *= dense.t > dense.scalars["average_from"]
        state["paid"] = (state["u_plus_q"] - state["u_minus_q"]) / 2
        state["l1_due"] = (state["u_plus_q"][0, 0] + state["u_minus_q"][0, 0]) / 2
        return cls.from_state(state)

    def _averaged_steps(self) -> float:
        return max(self.t - float(self.scalars["average_from"][0]), 0)

    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        self._allocate()
        parts = self._stored_parts()
        for name in ("weights", "average") if self._averaged_steps() else ("weights",):
            parts[name][:, :-1], parts[name][:, -1] = coef, intercept
        self._restart_from(coef, intercept)

    def run(self, samples: Samples, span: slice, flush: bool) -> None:
        rows, table, layout = _kernel_rows(samples), self.state.reshape(-1), self._layout
        dtypes = rows[1].dtype, samples.X.dtype, table.dtype
        fixed = layout if self.outputs == self.settings.batch_size == 1 else None
        kernel = sparse_loop.textbook_loop(dtypes, self.settings.loss, fixed)
        place, stop = span.start, span.stop + flush
        self.scalars["loss"] = 0
        while place < stop:
            if (history := self._history) is None:
                history = self._start_history(len(samples.rows))
            arguments = self.scalars, table, layout, history, self._deferred
            place, failed, self._deferred = kernel(rows, place, stop, *arguments)
            if failed:
                self._raise_failure(samples, place)
            is_last = place == len(samples.rows) + flush
            if is_last or sparse_loop.must_settle(history, self._deferred):
                self._settle(history[: self._deferred + 1])
        if span.stop == len(samples.rows):
            self._publish(samples)

    def _start_history(self, rows: int) -> Array:
        steps = min(max(_MIN_HISTORY, self.state.size // _ITEMS_PER_DEFERRED_STEP), rows + 1)
        # Only L1 with L2 or an average needs to know when a weight came to zero.
        looks_back = self._layout.paid and (self.settings.penalty.l2 or self._layout.average)
        self._history = np.empty((1 + steps if looks_back else 1, len(lazy.Sums._fields)))
        self._history[0] = lazy.Sums(1.0, self._l1_due, 0.0, 0.0, 0.0)
        self.scalars["average_share"] = 1 / max(self._averaged_steps(), 1)
        return self._history

    def _settle(self, history: Array) -> None:
        """Apply the deferred steps to every weight."""
        now, table = lazy.Sums(*history[-1].tolist()), self.state.reshape(-1)
        if self._layout.width > 1:
            sparse_loop.settle_all()(table, self._layout, history)
        elif now.scale != 1:
            table[:-1] *= now.scale
        if averaged := self._averaged_steps():
            self._stored_parts()["average"] /= averaged * self.scalars["average_share"]
        self._l1_due, self._history, self._deferred = now.due, None, 0

    def _publish(self, samples: Samples) -> None:
        shown = self._stored_parts()["average" if self._averaged_steps() else "weights"]
        if self.outputs == 1:
            self.model = np.ascontiguousarray(shown[0])  # as a rule the table itself
        else:
            self.model = np.append(shown[:, :-1], shown[:, -1])
        if not (_inputs.is_finite(self.model) or np.isfinite(self.model).all()):
            self._raise_failure(samples, len(samples.rows))


class FTRLStream(Stream):
    """The automatic rate, which gives each column a step of its own; see `ftrl_loop`."""

    def __init__(
        self, settings: Settings, columns: int, outputs: int, dtype: Any, seed: int
    ) -> None:
        super().__init__(settings, columns, outputs, dtype, seed)
        self.state = np.zeros((columns + 1, 1 + outputs))

    def _stored_parts(self) -> dict[str, Array]:
        return {"stiffness": self.state[:, 0], "pull": self.state[:, 1:].T}

    def to_state(self) -> State:
        return super().to_state() | {"sparse": True}

    def follow_objective(self, coef: Array, intercept: Array, samples: Samples) -> None:
        """The pulls are sums of gradients, to which a new penalty applies as they are."""

    def _penalties(self) -> tuple[float, float]:
        """Return l1 and l2 times the rows seen, since FTRL sums the rows' losses."""
        seen = float(self.scalars["seen"][0])
        return seen * self.settings.penalty.l1, seen * self.settings.penalty.l2

    def set_model(self, coef: Array, intercept: Array, samples: Samples) -> None:
        if not self.scalars["seen"]:
            self.epoch(samples._replace(rows=samples.rows.copy()), True)
        (l1, l2), (stiffness, pull) = self._penalties(), self._stored_parts().values()
        used = np.flatnonzero(coef.any(axis=0))
        stiffness[used] = np.maximum(stiffness[used], ftrl.LEAST_STIFFNESS)
        stiffness[-1] = max(stiffness[-1], ftrl.LEAST_STIFFNESS)
        pull[:] = 0
        pull[:, used] = coef[:, used] * (stiffness[used] + l2) + l1 * np.sign(coef[:, used])
        pull[:, -1] = intercept * stiffness[-1]
        self._restart_from(coef, intercept)

    def run(self, samples: Samples, span: slice, flush: bool) -> None:
        rows, table = _kernel_rows(samples), self.state.reshape(-1)
        kernel = ftrl.ftrl_loop(rows[1].dtype, samples.X.dtype, self.settings.loss)
        self.scalars["loss"] = 0
        reached = kernel(rows, span.start, span.stop, self.scalars, table, self.outputs)
        if reached < span.stop:
            self._raise_failure(samples, reached)
        if flush or span.stop == len(samples.rows):
            self.model = np.empty(len(self.model))
            ftrl.ftrl_weights()(self.state, *self._penalties(), self.model)
