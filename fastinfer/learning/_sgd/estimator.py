"""What the two SGD estimators share: their parameters, `fit` and `partial_fit`."""

import math
import operator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearModel, rounded_model, warn_unless_converged
from fastinfer.learning._losses import Penalty, loss_for_outputs
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.stream import Settings, Stream
from fastinfer.learning._sgd.training import Stopping, train
from fastinfer.learning._sgd.whitening import WhitenedStream

_RATES = "auto", "constant", "invscaling", "optimal", "adaptive"
_FIRST_ROW = np.zeros(1, np.uint32)
_SINGLE = np.dtype(np.float32)
_settings_parameters = operator.attrgetter(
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
    _stream_parameters: tuple[Any, ...] | None  # the parameters that the stream follows
    _published_bytes: tuple[bytes, bytes]  # the model as published, to notice a user's edits
    _weight_totals: tuple[float, int]  # the sum of all weights given to partial_fit; their number

    @property
    def t_(self) -> float:
        """The number of updates made, plus one."""
        self._require_fit()
        return self._stream.t

    def _to_state(self) -> State:
        state = super()._to_state()
        if "_stream" in state:
            state["_stream"] = self._stream.to_state()
            state["_model_is_edited"] = self._model_is_edited()
            del state["_published_bytes"]
        return state

    def _from_state(self, state: State) -> None:
        edited = state.pop("_model_is_edited", False)
        super()._from_state(state)
        if "_stream" in state:
            self._stream = WhitenedStream.from_state(state["_stream"])
            self._published_bytes = b"", b""
            if not edited:
                self._set_model(self.coef_, self.intercept_)

    def _model_is_edited(self) -> bool:
        """Tell whether the user has changed `coef_` or `intercept_` since the last step."""
        try:
            return (self.coef_.tobytes(), self.intercept_.tobytes()) != self._published_bytes
        except AttributeError:  # no longer arrays
            return True

    def _settings(self, outputs: int) -> Settings:
        rate = _checks.choice(self.learning_rate, "learning_rate", _RATES)
        loss = _checks.choice(self.loss, "loss", self._losses)
        if loss == "perceptron" and rate == "auto":  # without a margin, zero weights are best
            loss = "hinge"
        kind = _checks.choice(self.penalty, "penalty", ("l2", "l1", "elasticnet", None))
        alpha = _checks.number(self.alpha, "alpha", at_least=0) * (kind is not None)
        if rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' needs a penalty, and alpha above 0")
        l1_ratio = float(kind == "l1")
        if kind == "elasticnet":
            l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        batch, average = self.batch_size, self.average
        if not isinstance(average, bool | np.bool_):
            average = _checks.integer(average, "average", 0)
        return Settings(
            loss_for_outputs(loss, outputs),
            Penalty.elastic(alpha, l1_ratio),
            _inputs.flag(self.fit_intercept, "fit_intercept"),
            rate,
            _checks.number(self.eta0, "eta0", above=0),
            _checks.number(self.power_t, "power_t", at_least=0),
            None if batch is None else min(_checks.integer(batch, "batch_size", 1), 2**53),
            int(average),
            _inputs.flag(self.shuffle, "shuffle"),
        )

    def _stopping(self) -> Stopping:
        return Stopping(
            _checks.integer(self.max_iter, "max_iter", 1),
            None if self.tol is None else _checks.number(self.tol, "tol", at_least=0),
            _checks.integer(self.n_iter_no_change, "n_iter_no_change", 1),
            _inputs.flag(self.early_stopping, "early_stopping"),
        )

    def _encode_targets(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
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

    def _initial_model(self, shape: tuple[int, int], coef: Any, intercept: Any) -> Any:
        """Return the first model, or None for zeros."""
        if _inputs.flag(self.warm_start, "warm_start") and hasattr(self, "coef_"):
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        return _checked_shape(coef, "coef_init", shape), _checked_shape(
            intercept, "intercept_init", shape[:1]
        )

    def _fit(
        self, X: ArrayLike, data: Array, task: Task, validation: Any, coef: Any, intercept: Any
    ) -> Self:
        self._check_ignored_parameters()
        settings, stopping = self._settings(task.outputs), self._stopping()
        seed, d = _inputs.seed(self.random_state), data.shape[1]
        held_out = None
        if validation is None and stopping.early_stopping:
            samples, held_out = self._hold_out(data, task, seed)
        else:
            samples = Samples.of(data, task.y, task.weights)
        if validation is not None:
            held_out = self._validation_samples(validation, d, task)
        # In single precision an average stops moving after a million steps.
        dtype = np.float64 if settings.average or settings.learning_rate == "auto" else data.dtype
        stream = Stream(settings, d, task.outputs, dtype, seed)
        if start := self._initial_model((task.outputs, d), coef, intercept):
            stream.set_model(start[0], start[1] * settings.fit_intercept, samples)
        with self._progress() as progress:
            history = train(stream, samples, held_out, stopping, progress.update, bool(start))
        warn_unless_converged(history.converged, history.warning, stopping.max_iter)
        stream = stream.copy()
        if stream.auto or stopping.early_stopping:
            stream.set_model(history.coef, history.intercept, samples)
        centre = stream.moments()[0]
        targets = task.y.reshape(len(data), -1) if task.classes is None else None
        coef, intercept = rounded_model(data, targets, history.coef, history.intercept, centre)
        curves = {
            "loss_curve_": history.training,
            "validation_loss_curve_": history.validation or None,
        }
        self._start_stream(X, task, stream, **curves, n_iter_=len(history.training))
        return self._set_model(coef[0] if task.flat else coef, intercept)

    def _validation_samples(self, pair: Any, columns: int, task: Task) -> Samples:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"validation must be a pair (X, y), not a {type(pair).__name__}")
        data = _inputs.features(pair[0])
        if data.shape[1] != columns:
            raise ValueError(f"validation must have {columns} features, not {data.shape[1]}")
        targets = self._encode_targets(pair[1], len(data), task.outputs, task.classes)
        return Samples.of(data, targets, _inputs.NO_WEIGHTS)

    def _start_stream(self, X: ArrayLike, task: Task, stream: Stream, **attributes: Any) -> None:
        if task.classes is not None:
            attributes["classes_"] = task.classes
        self._fitted(X, stream.columns, **attributes)
        self._stream, self._stream_parameters, self._weight_totals = (
            stream,
            _settings_parameters(self),
            (0, 0),
        )

    def _set_model(self, coef: Array, intercept: Array) -> Self:
        self.coef_, self.intercept_ = coef, intercept
        self._published_bytes = coef.tobytes(), intercept.tobytes()
        return self

    def _first_chunk(self, X: ArrayLike, data: Array, task: Task) -> Self:
        settings, seed = self._settings(task.outputs), _inputs.seed(self.random_state)
        stream = Stream(settings, data.shape[1], task.outputs, np.float64, seed)
        stream = _whitened_if_suitable(stream)
        weights, totals = _running_unit_mean(task.weights, len(data), (0, 0))
        loss = _run_chunk(stream, data, task.y, weights)
        self._start_stream(X, task, stream, loss_curve_=[], validation_loss_curve_=None, n_iter_=1)
        return self._finish_chunk(stream, loss, totals, task.flat, data.dtype == _SINGLE)

    def _next_chunk(self, data: Array, y: Array, weights: Array) -> Self:
        stream, coef = self._stream, np.asarray(self.coef_)
        parameters, edited = _settings_parameters(self), self._model_is_edited()
        if edited or parameters != self._stream_parameters:
            stream = self._changed_stream(edited, Samples.of(data, y, _inputs.NO_WEIGHTS))
        elif len(data) > 1:  # a long chunk may fail halfway
            stream = stream.copy()
        stream = _whitened_if_suitable(stream)
        weights, totals = _running_unit_mean(weights, len(data), self._weight_totals)
        loss = _run_chunk(stream, data, y, weights)
        self._stream, self._stream_parameters, self.n_iter_ = stream, parameters, 1
        return self._finish_chunk(
            stream, loss, totals, coef.ndim == 1, coef.itemsize == data.itemsize == 4
        )

    def _changed_stream(self, edited: bool, samples: Samples) -> Stream:
        """Return a stream that follows new parameters, or goes on from a model set by hand."""
        stream = self._stream.copy()
        settings, shape = self._settings(stream.outputs), (stream.outputs, stream.columns)
        needs_plain_axes = settings.penalty.l1 and isinstance(stream, WhitenedStream)
        if (settings.learning_rate == "auto") != stream.auto or needs_plain_axes:
            stream, edited = (
                Stream(settings, stream.columns, stream.outputs, np.float64, stream.seed),
                True,
            )
            stream.scalars["t"] = self.t_
        old = stream.settings
        if edited or settings._replace(eta0=old.eta0, power_t=old.power_t) != old:
            stream.configure(settings)
            coef = _checked_shape(self.coef_, "coef_", shape)
            stream.set_model(
                coef, _checked_shape(self.intercept_, "intercept_", shape[:1]), samples
            )
        stream.configure(settings)
        return stream

    def _finish_chunk(
        self, stream: Stream, loss: float, totals: tuple[float, int], flat: bool, single: bool
    ) -> Self:
        self._weight_totals = totals
        if not math.isnan(loss):  # a single row, which adds no point, gives NaN
            self.loss_curve_.append(loss)
        model = stream.model.astype(_SINGLE) if single else stream.model
        coef = model[: -stream.outputs]
        return self._set_model(
            coef if flat else coef.reshape(stream.outputs, -1), model[-stream.outputs :]
        )


def _whitened_if_suitable(stream: Stream) -> Stream:
    """Whiten what `partial_fit` sees, since no full-batch steps will follow."""
    return (
        WhitenedStream(stream)
        if type(stream) is Stream and WhitenedStream.suits(stream)
        else stream
    )


def _checked_shape(values: Any, name: str, shape: tuple[int, ...]) -> Array:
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
    batch = stream.settings.batch_size
    if len(data) == 1:
        stream.run(data, y, weights, _FIRST_ROW, batch is None)
        loss = np.nan
    else:
        order = np.arange(len(data), dtype=np.uint32)
        loss = stream.epoch(Samples(data, y, weights, order), order, batch is None)
        loss += stream.settings.penalty(stream.weights()[0])
    if batch != 1:
        stream.preview(data, y)
    return loss
