"""What the two SGD estimators share: the model that they show, `fit` and `partial_fit`."""

import functools
import operator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._kernels.learning.sgd import ftrl
from fastinfer._stored import State
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import rounded_model, warn_unless_converged
from fastinfer.learning._losses import class_signs
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd import restart, whitening
from fastinfer.learning._sgd.parameters import Parameters
from fastinfer.learning._sgd.settings import Settings
from fastinfer.learning._sgd.stream import Stream
from fastinfer.learning._sgd.training import train

_ONE_ROW = np.zeros(1, np.uint32)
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
    classes: Array | None = None


class SGD(Parameters):
    _accepts_sparse = True
    _flattens_one_output: ClassVar[bool] = False  # in `coef_`

    loss_curve_: list[float]
    validation_loss_curve_: list[float] | None
    n_iter_: int
    _stream: Stream
    _stream_parameters: tuple[Any, ...] | None  # the parameters that the stream follows
    _published: dict[str, bytes]  # the model as shown, to notice a user's edits
    _is_single: bool  # whether the model is shown in float32
    _weight_totals: tuple[float, int]  # the sum of all weights given to partial_fit; their number

    @property
    def t_(self) -> float:
        """The number of updates made, plus one."""
        self._require_fit()
        return float(self._stream.scalars["t"])

    @functools.cached_property
    def coef_(self) -> Array:  # type: ignore[override]
        """The coefficients. After a small sparse chunk they are written out when first read."""
        if "_stream" not in vars(self):
            raise AttributeError(f"this {type(self).__name__} has no coef_ until it is fitted")
        return self._coefficients()

    def _coefficients(self, columns: Array | None = None) -> Array:
        dtype = np.float32 if self._is_single else np.float64
        return self._shaped(self._stream.read(True, columns, dtype)[0])

    def _shaped(self, coef: Array) -> Array:
        return coef[0] if self._flattens_one_output and len(coef) == 1 else coef

    def _scores(self, X: Any) -> Array:
        if type(X) is np.ndarray or not issparse(X) or X.nnz >= X.shape[-1]:
            return super()._scores(X)
        data = self._features(X)  # a few entries need only their own coefficients
        packed = csr_array((data.data, np.arange(data.nnz), data.indptr), (data.shape[0], data.nnz))
        shown = vars(self).get("coef_")
        coef = self._coefficients(data.indices) if shown is None else shown[..., data.indices]
        return np.asarray(packed @ coef.T + self.intercept_)

    def _publish(self, coef: Array, intercept: Array) -> Self:
        """Show a model. If it has no coefficients, they are left to the property."""
        self.intercept_, self._published = intercept, {"intercept_": intercept.tobytes()}
        self._is_single = intercept.dtype == _SINGLE
        if coef.size:
            self.coef_, self._published["coef_"] = self._shaped(coef), coef.tobytes()
        else:
            self.__dict__.pop("coef_", None)
        return self

    def _model_is_edited(self) -> bool:
        """Tell whether the user has changed `coef_` or `intercept_` since the last step."""
        published = self._published
        if np.asarray(self.intercept_).tobytes() != published.get("intercept_"):
            return True
        if "coef_" in published:
            return np.asarray(self.coef_).tobytes() != published["coef_"]
        return "coef_" in vars(self) and not np.array_equal(self.coef_, self._coefficients())

    def _to_state(self) -> State:
        state = super()._to_state()
        if "_stream" in state:
            state |= {"_stream": self._stream.to_state(), "_is_edited": self._model_is_edited()}
            del state["_published"]
        return state

    def _from_state(self, state: State) -> None:
        names = () if state.pop("_is_edited", True) else state.keys() & {"coef_", "intercept_"}
        super()._from_state(state)
        if "_stream" in state:
            self._stream = Stream.from_state(state["_stream"])
            self._published = {name: np.asarray(state[name]).tobytes() for name in names}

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
        data = _rows_for(data, settings)
        y, rows = _targets(task.y, task.classes, settings), _weighted_rows(data, task.weights)
        held_out = None
        if validation is not None:
            held_out = self._validation_samples(validation, d, task, settings)
        elif stopping.early_stopping:
            held = self._hold_out(task, rows, seed)
            held_out, rows = Samples.of(data, y, task.weights, rows[held]), rows[~held]
        samples = Samples.of(data, y, task.weights, rows)
        stream = Stream(settings, task.outputs, d, issparse(data), data.dtype, seed)
        if start := self._initial_model((task.outputs, d), coef, intercept):
            restart.set_model(stream, start[0], start[1], samples)
        with self._progress() as progress:
            history = train(stream, samples, held_out, stopping, progress.update, bool(start))
        warn_unless_converged(history.converged, history.model.warning, stopping.max_iter)
        coef, intercept = history.model[:2]
        if settings.auto or stopping.early_stopping:
            coef = coef if coef.size else stream.read()[0]
            restart.set_model(stream, coef, intercept, samples)
            targets = y.reshape(data.shape[0], -1) if task.classes is None else None
            centre = stream.parts().get("centre", np.zeros((1, d + 1)))[0, 1:]
            coef, intercept = rounded_model(data, targets, coef, intercept, centre)
        else:
            coef, intercept = np.empty(0), intercept.astype(data.dtype)
        self._start_stream(X, task, stream)
        self.loss_curve_, self.n_iter_ = history.training, len(history.training)
        self.validation_loss_curve_ = history.validation or None
        self.coef_ = self._publish(coef, intercept).coef_  # a fit leaves nothing to be written out
        return self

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

    def _first_chunk(self, X: ArrayLike, data: Array, task: Task) -> Self:
        settings, seed = self._settings(task.outputs), _inputs.seed(self.random_state)
        data = _rows_for(data, settings)
        stream = Stream(settings, task.outputs, data.shape[1], issparse(data), np.float64, seed)
        y, rows = _targets(task.y, task.classes, settings), _weighted_rows(data, task.weights)
        samples, totals = _running_unit_mean(Samples(data, y, task.weights, rows), (0, 0))
        whitening.start(stream)
        result = stream.learn_chunk(samples) if len(rows) else stream.read()
        self._start_stream(X, task, stream)
        return self._finish_chunk(result, len(rows), totals, data.dtype == _SINGLE)

    def _next_chunk(self, data: Any, y: Array, weights: Array, classes: Any = None) -> Self:
        stream, rows = self._stream, _weighted_rows(data, weights)
        if not len(rows):
            return self
        parameters, edited = _settings_parameters(self), self._model_is_edited()
        is_changed = edited or parameters != self._stream_parameters
        settings = self._settings(stream.outputs) if is_changed else stream.settings
        if stream.rule is ftrl and settings.auto and not issparse(data):
            data = csr_array(data)
        data, y = _rows_for(data, settings), _targets(y, classes, settings)
        samples, totals = _running_unit_mean(Samples(data, y, weights, rows), self._weight_totals)
        if is_changed:
            coef = _checked_shape(self.coef_, "coef_", (stream.outputs, stream.columns))
            model = coef, _checked_shape(self.intercept_, "intercept_", (stream.outputs,))
            stream = restart.with_settings(stream, settings, model, edited, samples)
        if stream.auto:
            whitening.start(stream)
        elif stream.interleaved == isinstance(data, np.ndarray):
            stream = restart.with_other_layout(stream)
        elif stream.table.itemsize == 4:
            stream = stream.copy()
        result = stream.learn_chunk(samples)
        self._stream, self._stream_parameters = stream, parameters
        single = self._is_single and data.dtype == _SINGLE
        return self._finish_chunk(result, len(rows), totals, single)

    def _finish_chunk(self, result: Any, rows: int, totals: Any, single: bool) -> Self:
        coef, intercept, objective = result
        self._weight_totals, self.n_iter_ = totals, 1
        if rows > 1:
            self.loss_curve_.append(objective)
        if single:
            coef, intercept = coef.astype(_SINGLE), intercept.astype(_SINGLE)
        return self._publish(coef, intercept)


def _rows_for(data: Any, settings: Settings) -> Any:
    """An explicit step is linear in a row's entries, so only the automatic rate minds repeats."""
    return _inputs.without_repeats(data) if settings.auto else data


def _targets(y: Array, classes: Array | None, settings: Settings) -> Array:
    """Return `Task.y` as the loss takes it: a regression loss fits the signs of the classes."""
    if classes is None or LOSSES[settings.loss].classifies:
        return y
    return class_signs(y, classes).ravel()


def _weighted_rows(data: Array, weights: Array) -> Array:
    """Return the rows whose weight is not zero. The others count as absent, but must be finite."""
    if not len(weights) or weights.all():
        return _ONE_ROW if data.shape[0] == 1 else np.arange(data.shape[0], dtype=np.uint32)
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
    if not len(rows) or (total == count and not len(weights)):
        return samples, (total + len(rows), count + len(rows))
    weights = weights if len(weights) else np.ones(len(rows))
    sums = np.append(total, weights[rows]).cumsum()[1:]
    scaled = np.zeros(len(weights))
    scaled[rows] = weights[rows] / sums * np.arange(count + 1, count + len(rows) + 1)
    return samples._replace(weights=scaled), (float(sums[-1]), count + len(rows))
