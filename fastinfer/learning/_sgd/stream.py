"""The state of a stochastic recursion, and passes of it over data."""

import copy
import math
from typing import Any, NoReturn, Self

import numpy as np

from fastinfer import DivergenceError, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import aligned_copy, aligned_zeros, padded
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._kernels.learning.sgd import ftrl, look_ahead, loop, standardised, textbook
from fastinfer._kernels.learning.sgd.shuffle import shuffle
from fastinfer._kernels.learning.sgd.state import FIRST_COLUMN, LAYOUT, PROGRESS, SCALARS, UNKNOWN
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd import whitening
from fastinfer.learning._sgd.settings import Settings

# A history holds so many steps, or one for this many items of the table, which settling must visit.
_MIN_HISTORY, _ITEMS_PER_DEFERRED_STEP = 8192, 4
_MAX_FLOPS_PER_CALL = 1 << 25  # of the kernel; Ctrl-C is handled between calls
Reading = tuple[Array, Array, float]


class Stream:
    """The scalars, table and memory of the kernel's `State`, starting from a model of zeros."""

    def __init__(
        self, settings: Settings, outputs: int, columns: int, sparse: bool, dtype: Any, seed: int
    ) -> None:
        _inputs.require_model_size(outputs, columns)
        self.outputs, self.columns, self.seed = outputs, columns, seed
        self.rule = settings.rule(columns, outputs, sparse)
        self.interleaved = sparse and self.rule is not standardised
        self.auto, self._planes = settings.auto, settings.planes(self.rule, outputs)
        shape = sum(self._planes.values()), FIRST_COLUMN + padded(columns)
        dtype = dtype if settings.is_plain(outputs) else np.float64  # a long sum needs the digits
        self.table = _zeros(shape[::-1] if self.interleaved else shape, dtype)
        # Look-ahead remembers a row, and whitening its moments and axes.
        rows = whitening.memory_rows(columns) if self.auto else int(self.rule is look_ahead)
        self.memory = _zeros((rows, padded(columns)), dtype)
        self._values = np.zeros(1, SCALARS).view(np.float64)
        self.scalars = self._values.view(SCALARS)[0]
        self.update(t=1, scale=1, countdown=math.inf)
        self.configure(settings)
        if self.rule is standardised:
            self.parts()["inverse_deviation"][:] = 1
        elif self.rule is textbook:
            self._start_sums()

    def update(self, **scalars: float) -> None:
        for name, value in scalars.items():
            self.scalars[name] = value

    def configure(self, settings: Settings) -> None:
        """Take the next steps with these settings, which must suit the table."""
        self.settings = settings
        self.update(**settings.scalars(self.columns, self.rule))
        (l1, l2), width = settings.penalty, self.table.shape[1]
        first = {name: self.outputs * k for k, name in enumerate(self._planes)}
        gradient = first.get("gradient", 0) * (settings.batch_size != 1)
        average = first.get("average", 0) * (self.scalars["average_from"] < math.inf)
        self._looks_back = bool(l1 and (l2 or average)) and not self.auto
        options = gradient, average, l1 > 0, self._looks_back
        strides = (width, 1) if self.interleaved else (1, width)
        self._layout = np.array([self.columns, self.outputs, *strides, *options], np.int64)
        # Each constant makes more variants to compile, so only the commonest loops get them all.
        single, unknown = self.outputs == 1, {"columns", "stride" if self.interleaved else "pitch"}
        if self.interleaved and single and not (gradient or (l1 and average)):
            unknown = {"columns"}
        elif any(options):
            unknown |= {"gradient", "average", "has_l1", "looks_back"}
        unknown |= set() if single else {"outputs"}
        pairs = zip(LAYOUT, self._layout.tolist(), strict=True)
        self._known = tuple(UNKNOWN if name in unknown else value for name, value in pairs)

    def parts(self) -> dict[str, Array]:
        """Return named views of the state. In the table's, the intercept precedes the columns."""
        d, parts = self.columns, {}
        planes = (self.table.T if self.interleaved else self.table)[:, FIRST_COLUMN - 1 :]
        for name, count in self._planes.items():
            parts[name], planes = planes[:count, : d + 1], planes[count:]
        if self.rule is look_ahead:
            parts["last_row"] = self.memory[0, :d]
        elif self.rule is textbook:
            parts["history"] = self.memory[: int(self.scalars["deferred"]) + 1]
        elif self.scalars["next_review"]:
            parts |= whitening.named_rows(self.memory[:, :d])
        return parts

    def to_state(self) -> State:
        """Return plain values and arrays."""
        return {
            "settings": self.settings._asdict() | {"penalty": tuple(self.settings.penalty)},
            "layout": (self.outputs, self.columns, self.interleaved),
            "seed": self.seed,
            "scalars": {name: float(self.scalars[name]) for name in PROGRESS},
            "parts": {name: part.astype(np.float64) for name, part in self.parts().items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild the stream that `to_state` describes."""
        settings = state["settings"] | {"penalty": Penalty(*state["settings"]["penalty"])}
        outputs, columns, sparse = state["layout"]
        stream = cls(Settings(**settings), outputs, columns, sparse, np.float64, state["seed"])
        stream.update(**state["scalars"])
        for name, part in stream.parts().items():
            part[:] = state["parts"][name]
        return stream

    def copy(self) -> Self:
        """Return a stream in double precision that goes on from here, leaving this one."""
        other = copy.copy(self)
        other._values = self._values.copy()
        other.scalars = other._values.view(SCALARS)[0]
        other.table = aligned_copy(self.table.astype(np.float64, copy=False))
        other.memory = aligned_copy(self.memory.astype(np.float64, copy=False))
        return other

    def _start_sums(self) -> None:
        """Start the prefix sums of `textbook`."""
        steps = self._looks_back * max(_MIN_HISTORY, self.table.size // _ITEMS_PER_DEFERRED_STEP)
        step, delay, power, t, due = self.scalars[["step", "delay", "power", "t", "due"]].item()
        eta = step * (delay + t) ** -power  # no later rate is greater
        sums = textbook.Sums(1.0, due, due + 2 * steps * eta * self.settings.penalty.l1, 0.0, 0.0)
        self.memory = np.empty((1 + steps, len(sums)), self.table.dtype)
        self.memory[0] = sums
        self.update(**sums._asdict(), deferred=0, base=sums.pull, countdown=steps or math.inf)

    def settle(self) -> None:
        """Apply all that an explicit rate has deferred, in a new table and history."""
        self.table = aligned_copy(self.table)
        if self.settings.is_plain(self.outputs):
            coef, intercept, _ = self.read()
            self.parts()["weights"][:] = np.append(intercept, coef)
            self.update(scale=1, last_gain=0, countdown=math.inf)
        else:
            before = self._values.copy(), self.table, self.memory, self._layout
            self._start_sums()
            loop.settler()(before, self.scalars["pull"])

    def read(self, write: bool = True, columns: Any = None, dtype: Any = None) -> Reading:
        """Return the coefficients, the intercepts, and the penalty: not finite unless they are.

        Without `write` there are no coefficients, which saves their memory. An interleaved table
        can give the model of some `columns` alone.
        """
        table, count = self.table, self.columns
        if columns is not None:
            table, count = table[_with_intercept(columns)], len(columns)
        coef = np.empty((self.outputs, count * write), dtype or table.dtype)
        intercept = np.empty(self.outputs, coef.dtype)
        reader = loop.model_reader(table.dtype, coef.dtype, self.rule, self._known)
        penalty = reader((self._values, table, self.memory, self._layout), count, coef, intercept)
        if self.auto and write and self.scalars["rotated"]:
            coef = coef.dot(self.memory[-count:, :count])
        return coef, intercept, penalty

    def _run(self, samples: Samples, start: int, stop: int) -> float:
        """Step through these places of the order, and return the sum of the losses."""
        X, y, weights, order = samples
        index, matrix, total = None, X, 0.0
        if not isinstance(X, np.ndarray):
            index = np.dtype(f"u{X.indices.itemsize}")
            matrix = X.indptr.view(index), X.indices.view(index), X.data
        if self.auto and not self.scalars["seen"]:
            self._start_intercept(y, order[0])
        dtypes = index, X.dtype, self.table.dtype
        kernel = loop.epoch_loop(*dtypes, self.settings.loss, self.rule, self._known)
        while True:
            state = self._values, self.table, self.memory, self._layout
            start, failed, loss = kernel(matrix, y, weights, order, start, stop, state)
            if failed:
                self.raise_failure(samples, start)
            total += loss
            if start == stop:
                return total
            if self.auto:
                whitening.review(self)
            else:
                self.settle()

    def _start_intercept(self, y: Array, row: int) -> None:
        """Start a regression's intercept at the first target, however far that is from zero."""
        record, parts = LOSSES[self.settings.loss], self.parts()
        if self.settings.fit_intercept and not record.classifies:
            parts["weights"][:, 0] = y.reshape(-1, self.outputs)[row]
            if self.rule is ftrl:
                parts["stiffness"][:, 0] = record.typical_curvature
                parts["weights"][:, 0] *= record.typical_curvature

    def epoch(self, samples: Samples, flush: bool, report: Any = None, count: int = 0) -> float:
        """Shuffle the rows in place if asked, visit all or `count`, and return the mean loss.

        With `flush`, a last short batch makes a step too.
        """
        rows, count = samples.rows, count or len(samples.rows)
        key, total = hash((self.seed, float(self.scalars["t"]))) % 2**64, 0.0
        entries, visited = samples.X.size // samples.X.shape[0], samples._replace(rows=rows[:count])
        span_rows = max(_MAX_FLOPS_PER_CALL // ((entries + 32) * self.outputs), 1)
        for span in _parallel.spans(count, span_rows):
            if self.settings.shuffle and self.settings.batch_size:
                shuffle()(rows, span.start, span.stop, key)
            total += self._run(visited, span.start, span.stop + (flush and span.stop == count))
            if report:
                report(span.stop / count)
        return total / count

    def learn_chunk(self, samples: Samples) -> Reading:
        """Step through a chunk, or change nothing. Return the model, and the chunk's objective.

        Where the steps cost only their entries, the model has no coefficients. It shows what a
        short batch would add, while the state waits for the rest.
        """
        X, is_one_row, batch = samples.X, len(samples.rows) == 1, self.settings.batch_size
        is_local = self.interleaved and "gradient" not in self._planes and X.nnz < self.columns
        touched = _with_intercept(X.indices) if is_local else ...
        table, memory, flush = self.table, self.memory, batch is None
        values, items = self._values.copy(), table[touched] if is_local else table.copy()
        remembered = memory if self.rule is textbook else memory.copy()  # a history only grows
        try:
            loss = self._run(samples, 0, 1 + flush) if is_one_row else self.epoch(samples, flush)
            columns = X.indices if is_local and is_one_row else None
            coef, intercept, penalty = self.read(not is_local, columns)
            if not math.isfinite(penalty):
                self.raise_failure(samples, -1)
            if batch != 1 and self.scalars["pending"]:
                flushed = self.copy()
                flushed._run(samples._replace(rows=samples.rows[:0]), 0, 1)
                coef, intercept, _ = flushed.read()
        except BaseException:
            self.table, self.memory = table, memory
            self._values[:], table[touched], memory[:] = values, items, remembered
            raise
        return coef, intercept, loss + penalty

    def raise_failure(self, samples: Samples, place: int) -> NoReturn:
        """Raise the error that explains a score or a model that is not finite."""
        X, _, weights, rows = samples
        _inputs.require_finite(X)
        if self.auto:
            raise ValueError(f"the scores overflow float64 at sample {rows[place]}; rescale X or y")
        lengths = (X * X).sum(axis=1, dtype=np.float64) + self.settings.fit_intercept
        largest = (lengths * weights if len(weights) else lengths).max()
        curvature = LOSSES[self.settings.loss].typical_curvature
        step = 1 / (largest * curvature + self.settings.penalty.l2)
        raise DivergenceError(
            f"SGD diverged at sample {rows[place]}. A constant step of eta0={step:.2g} would be "
            "stable, and learning_rate='auto' finds its own"
        )


def _zeros(shape: tuple[int, int], dtype: Any) -> Array:
    return aligned_zeros(shape[0] * shape[1], dtype).reshape(shape)


def _with_intercept(columns: Array) -> Array:
    """Return the rows of an interleaved table that make a table of these columns."""
    padding = np.zeros(padded(len(columns)) - len(columns), np.intp)  # row 0 is always zero
    return np.concatenate([np.arange(FIRST_COLUMN), columns + FIRST_COLUMN, padding])
