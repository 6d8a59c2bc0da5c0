"""What the two SGD estimators share: their parameters, `fit` and `partial_fit`."""

import math
import operator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearModel, rounded_model, warn_unless_converged
from fastinfer.learning._losses import Penalty, loss_for_outputs
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.dense import DenseStream
from fastinfer.learning._sgd.stream import Settings, Stream
from fastinfer.learning._sgd.streams import (
    changed_stream,
    new_stream,
    stream_from_state,
    whitened_if_suitable,
)
from fastinfer.learning._sgd.training import Stopping, train

_RATES = "auto", "constant", "invscaling", "optimal", "adaptive"
_FIRST_ROW = slice(0, 1)
_SINGLE = np.dtype(np.float32)
_settings_parameters = operator.attrgetter(
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "learning_rate"),
    *("eta0", "power_t", "batch_size", "average", "shuffle", "epsilon"),
)


class Task(NamedTuple):
    """What is to be learned from the rows."""

    y: Array  # flat float64: targets, or class indices
    weights: Array
    outputs: int
    flat: bool  # whether `coef_` is one-dimensional
    classes: Array | None = None


class SGD(LinearModel):
    _accepts_sparse = True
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
    epsilon: float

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
            self._stream = stream_from_state(state["_stream"])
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
            _checks.number(self.epsilon, "epsilon", at_least=0),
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

    def _hold_out(self, task: Task, rows: Array, seed: int) -> Array:
        """Flag `validation_fraction` of the `rows`, of each class alike."""
        share = _checks.number(self.validation_fraction, "validation_fraction", above=0, below=1)
        order = np.random.default_rng(seed).permutation(len(rows))
        if task.classes is not None:
            order = order[np.argsort(task.y[rows[order]].astype(np.int32), kind="stable")]
        held = np.zeros(len(rows), bool)
        held[order] = np.diff(np.ceil(np.arange(len(rows) + 1) * share - 1e-9)) > 0
        if held.all() or not held.any():
            raise ValueError(f"validation_fraction={share} cannot split {len(rows)} sample(s)")
        return held

    def _initial_model(self, shape: tuple[int, int], coef: Any, intercept: Any) -> Any:
        """Return the first model, or None for zeros."""
        if _inputs.flag(self.warm_start, "warm_start") and hasattr(self, "coef_"):
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        coef = _checked_shape(coef, "coef_init", shape)
        return coef, _checked_shape(intercept, "intercept_init", shape[:1])

    def _fit(
        self, X: ArrayLike, data: Array, task: Task, validation: Any, coef: Any, intercept: Any
    ) -> Self:
        self._check_ignored_parameters()
        settings, stopping = self._settings(task.outputs), self._stopping()
        seed, d = _inputs.seed(self.random_state), data.shape[1]
        y, rows = _targets(task.y, task.classes, settings), _weighted_rows(data, task.weights)
        held_out = None
        if validation is not None:
            held_out = self._validation_samples(validation, d, task, settings)
        elif stopping.early_stopping:
            held = self._hold_out(task, rows, seed)
            held_out, rows = Samples.of(data, y, task.weights, rows[held]), rows[~held]
        samples = Samples.of(data, y, task.weights, rows)
        # In single precision an average stops moving after a million steps.
        dtype = np.float64 if settings.average or settings.learning_rate == "auto" else data.dtype
        stream = new_stream(settings, data, task.outputs, dtype, seed)
        if start := self._initial_model((task.outputs, d), coef, intercept):
            stream.set_model(start[0], start[1] * settings.fit_intercept, samples)
        with self._progress() as progress:
            history = train(stream, samples, held_out, stopping, progress.update, bool(start))
        warn_unless_converged(history.converged, history.warning, stopping.max_iter)
        if stream.auto or stopping.early_stopping:
            stream.set_model(history.coef, history.intercept, samples)
        targets = y.reshape(data.shape[0], -1) if task.classes is None else None
        model = history.coef, history.intercept, stream.centre()
        coef, intercept = rounded_model(data, targets, *model)
        self._start_stream(X, task, stream)
        self.loss_curve_, self.n_iter_ = history.training, len(history.training)
        self.validation_loss_curve_ = history.validation or None
        return self._set_model(coef[0] if task.flat else coef, intercept)

    def _validation_samples(self, pair: Any, d: int, task: Task, settings: Settings) -> Samples:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"validation must be a pair (X, y), not a {type(pair).__name__}")
        data = _inputs.features(pair[0], sparse=True)
        if data.shape[1] != d:
            raise ValueError(f"validation must have {d} features, not {data.shape[1]}")
        targets = self._encode_targets(pair[1], data.shape[0], task.outputs, task.classes)
        return Samples.of(data, _targets(targets, task.classes, settings), _inputs.NO_WEIGHTS)

    def _start_stream(self, X: ArrayLike, task: Task, stream: Stream) -> None:
        self._fitted(X, stream.columns, loss_curve_=[], validation_loss_curve_=None)
        if task.classes is not None:
            self.classes_ = task.classes
        self._stream, self._stream_parameters = stream, _settings_parameters(self)
        self._weight_totals = 0, 0

    def _set_model(self, coef: Array, intercept: Array) -> Self:
        self.coef_, self.intercept_ = coef, intercept
        self._published_bytes = coef.tobytes(), intercept.tobytes()
        return self

    def _first_chunk(self, X: ArrayLike, data: Array, task: Task) -> Self:
        settings, seed = self._settings(task.outputs), _inputs.seed(self.random_state)
        stream = whitened_if_suitable(new_stream(settings, data, task.outputs, np.float64, seed))
        y = _targets(task.y, task.classes, settings)
        rows = _weighted_rows(data, task.weights)
        loss, totals = _run_chunk(stream, Samples(data, y, task.weights, rows), (0, 0))
        self._start_stream(X, task, stream)
        return self._finish_chunk(stream, loss, totals, task.flat, data.dtype == _SINGLE)

    def _next_chunk(self, data: Array, y: Array, weights: Array, classes: Any = None) -> Self:
        stream, coef = self._stream, np.asarray(self.coef_)
        is_dense = isinstance(data, np.ndarray)
        if is_dense and not isinstance(stream, DenseStream):
            data, is_dense = csr_array(data), False  # a stream that has met sparse rows stays so
        rows = _weighted_rows(data, weights)
        if not len(rows):
            return self
        parameters, edited = _settings_parameters(self), self._model_is_edited()
        if edited or parameters != self._stream_parameters or not is_dense:
            settings, shape = self._settings(stream.outputs), (stream.outputs, stream.columns)
            y = _targets(y, classes, settings)
            start = _checked_shape(self.coef_, "coef_", shape)
            intercept = _checked_shape(self.intercept_, "intercept_", shape[:1])
            samples = Samples(data, y, _inputs.NO_WEIGHTS, rows)
            stream = changed_stream(stream, settings, start, intercept, edited, samples)
        else:
            y = _targets(y, classes, stream.settings)
            if len(rows) > 1 or stream.state.itemsize == 4:  # a long chunk may fail halfway
                stream = stream.copy()
        stream = whitened_if_suitable(stream)
        loss, totals = _run_chunk(stream, Samples(data, y, weights, rows), self._weight_totals)
        self._stream, self._stream_parameters = stream, parameters
        is_single = coef.itemsize == data.dtype.itemsize == 4
        return self._finish_chunk(stream, loss, totals, coef.ndim == 1, is_single)

    def _finish_chunk(
        self, stream: Stream, loss: float, totals: tuple[float, int], flat: bool, single: bool
    ) -> Self:
        self._weight_totals, self.n_iter_ = totals, 1
        if not math.isnan(loss):  # a single row adds no point
            self.loss_curve_.append(loss)
        model = stream.model.astype(_SINGLE) if single else stream.model
        coef, intercept = model[: -stream.outputs], model[-stream.outputs :]
        return self._set_model(coef if flat else coef.reshape(stream.outputs, -1), intercept)


def _targets(y: Array, classes: Array | None, settings: Settings) -> Array:
    """Return `Task.y` as the loss takes it: a regression loss fits the signs of the classes."""
    if classes is None or LOSSES[settings.loss].classifies:
        return y
    scored = [1] if len(classes) == 2 else np.arange(len(classes))
    return np.where(y[:, None] == scored, 1.0, -1.0).ravel()


def _weighted_rows(data: Array, weights: Array) -> Array:
    """Return the rows whose weight is not zero. The others count as absent, but must be finite."""
    if not len(weights) or weights.all():
        return np.arange(data.shape[0], dtype=np.uint32)
    _inputs.require_finite(data)
    return np.flatnonzero(weights).astype(np.uint32)


def _checked_shape(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    if values is None:
        return np.zeros(shape)
    result = _checks.array(values, name, dtype=np.float64)
    if result.squeeze().shape != tuple(n for n in shape if n > 1):
        raise ValueError(f"{name} must have shape {shape} to go on from, not {result.shape}")
    return result.reshape(shape)


def _running_unit_mean(
    samples: Samples, totals: tuple[float, int]
) -> tuple[Samples, tuple[float, int]]:
    """Divide each weight by the mean of all up to it, which no split into chunks can change."""
    (total, count), weights, rows = totals, samples.weights, samples.rows
    if not len(weights):
        if total == count:
            return samples, (total + len(rows), count + len(rows))
        weights = np.ones(len(rows))
    sums = np.append(total, weights[rows]).cumsum()[1:]
    scaled = np.zeros(len(weights))
    scaled[rows] = weights[rows] / sums * np.arange(count + 1, count + len(rows) + 1)
    return samples._replace(weights=scaled), (float(sums[-1]), count + len(rows))


def _run_chunk(
    stream: Stream, samples: Samples, totals: tuple[float, int]
) -> tuple[float, tuple[float, int]]:
    """Step through a chunk. Return its objective, or NaN for under two rows, and the new totals."""
    batch, loss = stream.settings.batch_size, math.nan
    if not len(samples.rows):
        return loss, totals
    samples, totals = _running_unit_mean(samples, totals)
    if len(samples.rows) == 1:
        stream.run(samples, _FIRST_ROW, batch is None)
    else:
        loss = stream.epoch(samples, batch is None) + stream.settings.penalty(stream.weights()[0])
    if batch != 1:
        stream.preview(samples)
    return loss, totals
