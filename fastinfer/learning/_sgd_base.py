"""What the two SGD estimators share: their parameters, `fit` and `partial_fit`."""

import operator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._base import LinearModel, in_precision, warn_if_short
from fastinfer.learning._objective import Penalty, Samples
from fastinfer.learning._stream import Recipe, Stream
from fastinfer.learning._training import Stopping, train
from fastinfer.learning._whitened import Whitened

_RATES = "auto", "constant", "invscaling", "optimal", "adaptive"
_FIRST_ROW = np.zeros(1, np.uint32)
_SINGLE = np.dtype(np.float32)
_recipe_parameters = operator.attrgetter(
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "learning_rate"),
    *("eta0", "power_t", "batch_size", "average", "shuffle"),
)


class Task(NamedTuple):
    """What is to be learned from the rows."""

    y: Array  # flat float64: targets, or class indices
    weights: Array
    outputs: int
    flat: bool  # whether `coef_` is one-dimensional
    classes: Array | None = None


class SGD(LinearModel):
    _losses: ClassVar[tuple[str, ...]]

    loss: str
    penalty: str | None
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    random_state: Any
    learning_rate: str
    eta0: float
    power_t: float
    batch_size: int | None
    average: bool | int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool

    loss_curve_: list[float]
    validation_loss_curve_: list[float] | None
    n_iter_: int
    _stream: Stream
    _followed: tuple[Any, ...] | None  # the parameters that the stream follows
    _shown: tuple[bytes, bytes]  # the model as published, to notice a user's edits
    _weight_totals: tuple[float, int]  # the sum of all weights given to partial_fit; their number

    @property
    def t_(self) -> float:
        """The number of updates made, plus one."""
        self._require_fit()
        return self._stream.t

    def _recipe(self, outputs: int) -> Recipe:
        rate = _checks.choice(self.learning_rate, "learning_rate", _RATES)
        loss = _checks.choice(self.loss, "loss", self._losses)
        if loss == "log_loss" and outputs > 1:
            loss = "softmax"
        elif loss == "perceptron" and rate == "auto":  # without a margin, zero weights are best
            loss = "hinge"
        kind = _checks.choice(self.penalty, "penalty", ("l2", "l1", "elasticnet", None))
        alpha = _checks.number(self.alpha, "alpha", at_least=0) * (kind is not None)
        if rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' needs a penalty, and alpha above 0")
        l1_ratio = float(kind == "l1")
        if kind == "elasticnet":
            l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        batch, average = self.batch_size, self.average
        return Recipe(
            loss,
            Penalty.elastic(alpha, l1_ratio),
            _inputs.flag(self.fit_intercept, "fit_intercept"),
            rate,
            _checks.number(self.eta0, "eta0", above=0),
            _checks.number(self.power_t, "power_t", at_least=0),
            None if batch is None else min(_checks.integer(batch, "batch_size", 1), 2**53),
            int(average)
            if isinstance(average, bool | np.bool_)
            else _checks.integer(average, "average", 0),
            _inputs.flag(self.shuffle, "shuffle"),
        )

    def _stopping(self) -> Stopping:
        return Stopping(
            _checks.integer(self.max_iter, "max_iter", 1),
            None if self.tol is None else _checks.number(self.tol, "tol", at_least=0),
            _checks.integer(self.n_iter_no_change, "n_iter_no_change", 1),
            _inputs.flag(self.early_stopping, "early_stopping"),
        )

    def _goals(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
        """Return `Task.y` for further data, whose classes or number of targets are settled."""
        raise NotImplementedError

    def _hold_out(self, data: Array, task: Task, seed: int) -> tuple[Samples, Samples]:
        """Split off `validation_fraction` of the rows, of each class alike."""
        share = _checks.number(self.validation_fraction, "validation_fraction", above=0, below=1)
        order = np.random.default_rng(seed).permutation(len(data))
        if task.classes is not None:
            order = order[np.argsort(task.y[order].astype(np.int32), kind="stable")]
        held = np.zeros(len(data), bool)
        held[order] = np.diff(np.ceil(np.arange(len(data) + 1) * share - 1e-9)) > 0
        if held.all() or not held.any():
            raise ValueError(f"validation_fraction={share} cannot split {len(data)} sample(s)")
        parts = [Samples.of(data, task.y, task.weights, np.flatnonzero(m)) for m in (~held, held)]
        return parts[0], parts[1]

    def _start(self, shape: tuple[int, int], coef: Any, intercept: Any) -> Any:
        """Return the first model, or None for zeros."""
        if _inputs.flag(self.warm_start, "warm_start") and hasattr(self, "coef_"):
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        return _sized(coef, "coef_init", shape), _sized(intercept, "intercept_init", shape[:1])

    def _fit(
        self, X: ArrayLike, data: Array, task: Task, validation: Any, coef: Any, intercept: Any
    ) -> Self:
        self._check_hints()
        recipe, stopping = self._recipe(task.outputs), self._stopping()
        seed, d = _inputs.seed(self.random_state), data.shape[1]
        held_out = None
        if validation is None and stopping.early_stopping:
            samples, held_out = self._hold_out(data, task, seed)
        else:
            samples = Samples.of(data, task.y, task.weights)
        if validation is not None:
            held_out = self._validation_samples(validation, d, task)
        # In single precision an average stops moving after a million steps.
        dtype = np.float64 if recipe.average or recipe.learning_rate == "auto" else data.dtype
        stream = Stream(recipe, d, task.outputs, dtype, seed)
        if start := self._start((task.outputs, d), coef, intercept):
            stream.adopt(start[0], start[1] * recipe.fit_intercept, samples)
        with self._progress() as progress:
            history = train(stream, samples, held_out, stopping, progress.update, bool(start))
        warn_if_short(history.converged, history.blind, stopping.max_iter)
        stream = stream.copy()
        if stream.auto or stopping.early_stopping:
            stream.adopt(history.coef, history.intercept, samples)
        centre = stream.moments()[0]
        targets = task.y.reshape(len(data), -1) if task.classes is None else None
        coef, intercept = in_precision(data, targets, history.coef, history.intercept, centre)
        curves = {
            "loss_curve_": history.training,
            "validation_loss_curve_": history.validation or None,
        }
        self._begin(X, task, stream, **curves, n_iter_=len(history.training))
        return self._show(coef[0] if task.flat else coef, intercept)

    def _validation_samples(self, pair: Any, columns: int, task: Task) -> Samples:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"validation must be a pair (X, y), not a {type(pair).__name__}")
        data = _inputs.features(pair[0])
        if data.shape[1] != columns:
            raise ValueError(f"validation must have {columns} features, not {data.shape[1]}")
        goals = self._goals(pair[1], len(data), task.outputs, task.classes)
        return Samples.of(data, goals, _inputs.NO_WEIGHTS)

    def _begin(self, X: ArrayLike, task: Task, stream: Stream, **attributes: Any) -> None:
        if task.classes is not None:
            attributes["classes_"] = task.classes
        self._fitted(X, stream.columns, **attributes)
        self._stream, self._followed, self._weight_totals = stream, _recipe_parameters(self), (0, 0)

    def _show(self, coef: Array, intercept: Array) -> Self:
        self.coef_, self.intercept_ = coef, intercept
        self._shown = coef.tobytes(), intercept.tobytes()
        return self

    def _first_chunk(self, X: ArrayLike, data: Array, task: Task) -> Self:
        recipe, seed = self._recipe(task.outputs), _inputs.seed(self.random_state)
        stream = Stream(recipe, data.shape[1], task.outputs, np.float64, seed)
        stream = _for_chunks(stream)
        weights, totals = _running_unit_mean(task.weights, len(data), (0, 0))
        loss = _run_chunk(stream, data, task.y, weights)
        self._begin(X, task, stream, loss_curve_=[], validation_loss_curve_=None, n_iter_=1)
        return self._publish(stream, loss, totals, task.flat, data.dtype == _SINGLE)

    def _next_chunk(self, data: Array, y: Array, weights: Array) -> Self:
        stream, coef = self._stream, self.coef_
        parameters = _recipe_parameters(self)
        try:
            edited = (coef.tobytes(), self.intercept_.tobytes()) != self._shown
        except AttributeError:
            coef, edited = np.asarray(coef), True
        if edited or parameters != self._followed:
            stream = self._changed_stream(edited, Samples.of(data, y, _inputs.NO_WEIGHTS))
        elif len(data) > 1:  # a long chunk may fail halfway
            stream = stream.copy()
        stream = _for_chunks(stream)
        weights, totals = _running_unit_mean(weights, len(data), self._weight_totals)
        loss = _run_chunk(stream, data, y, weights)
        self._stream, self._followed, self.n_iter_ = stream, parameters, 1
        return self._publish(
            stream, loss, totals, coef.ndim == 1, coef.itemsize == data.itemsize == 4
        )

    def _changed_stream(self, edited: bool, samples: Samples) -> Stream:
        """Return a stream that follows new parameters, or goes on from a model set by hand."""
        stream = self._stream.copy()
        recipe, shape = self._recipe(stream.outputs), (stream.outputs, stream.columns)
        unturned = recipe.penalty.l1 and isinstance(stream, Whitened)  # L1 needs the user's axes
        if (recipe.learning_rate == "auto") != stream.auto or unturned:
            stream, edited = Stream(recipe, *shape[::-1], np.float64, stream.seed), True
            stream.plan["t"] = self.t_
        old = stream.recipe
        if edited or recipe._replace(eta0=old.eta0, power_t=old.power_t) != old:
            stream.follow(recipe)
            coef = _sized(self.coef_, "coef_", shape)
            stream.adopt(coef, _sized(self.intercept_, "intercept_", shape[:1]), samples)
        stream.follow(recipe)
        return stream

    def _publish(
        self, stream: Stream, loss: float, totals: tuple[float, int], flat: bool, single: bool
    ) -> Self:
        self._weight_totals = totals
        if loss == loss:  # a single row, which adds no point, gives NaN
            self.loss_curve_.append(loss)
        model = stream.model.astype(_SINGLE) if single else stream.model
        coef = model[: -stream.outputs]
        return self._show(
            coef if flat else coef.reshape(stream.outputs, -1), model[-stream.outputs :]
        )


def _for_chunks(stream: Stream) -> Stream:
    """Whiten what `partial_fit` sees, since no full-batch steps will follow."""
    return Whitened(stream) if type(stream) is Stream and Whitened.suits(stream) else stream


def _sized(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    if values is None:
        return np.zeros(shape)
    result = _checks.array(values, name, dtype=np.float64)
    if result.squeeze().shape != tuple(n for n in shape if n > 1):
        raise ValueError(f"{name} must have shape {shape} to go on from, not {result.shape}")
    return result.reshape(shape)


def _running_unit_mean(
    weights: Array, rows: int, totals: tuple[float, int]
) -> tuple[Array, tuple[float, int]]:
    """Divide each weight by the mean of all up to it, which no split into chunks can change."""
    total, count = totals
    if not len(weights):
        if total == count:
            return weights, (total + rows, count + rows)
        weights = np.ones(rows)
    sums = weights.copy()
    sums[0] += total
    sums = sums.cumsum()
    scaled = weights / np.maximum(sums, 5e-324) * np.arange(count + 1, count + rows + 1)
    return scaled, (float(sums[-1]), count + rows)


def _run_chunk(stream: Stream, data: Array, y: Array, weights: Array) -> float:
    """Step through a chunk, and return its objective."""
    batch = stream.recipe.batch_size
    if len(data) == 1:
        stream.run(data, y, weights, _FIRST_ROW, batch is None)
        loss = np.nan
    else:
        order = np.arange(len(data), dtype=np.uint32)
        loss = stream.epoch(Samples(data, y, weights, order), order, batch is None)
        loss += stream.recipe.penalty(stream.weights()[0])
    if batch != 1:
        stream.preview(data, y)
    return loss
