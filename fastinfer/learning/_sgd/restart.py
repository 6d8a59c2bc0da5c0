"""How a stream goes on from a given model, under new settings, or on another kind of rows."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.sgd import ftrl, standardised
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd import whitening
from fastinfer.learning._sgd.settings import Settings
from fastinfer.learning._sgd.stream import Stream


def set_model(stream: Stream, coef: Array, intercept: Array, samples: Samples) -> None:
    """Go on from this model. An automatic rate that has no units yet learns those of `samples`."""
    if stream.auto and not stream.scalars["seen"]:
        stream.epoch(samples._replace(rows=samples.rows.copy()), True)
    model = np.column_stack([intercept * stream.settings.fit_intercept, coef])
    largest = max(model.max(), -model.min(), stream.scalars["max_target"])
    stream.update(pending=0, max_target=largest)
    setters = {standardised: _set_standardised, ftrl: _set_ftrl}
    setters.get(stream.rule, _set_explicit)(stream, model)


def _set_explicit(stream: Stream, model: Array) -> None:
    stream.table[:] = 0
    stream.update(scale=1, due=0, pull=0, mass=0, pulled_mass=0, base=0, last_gain=0)
    parts = stream.parts()
    parts["weights"][:] = model
    if stream.settings.average:  # the coefficients' sum, and the intercept's mean
        parts["average"][:] = model
        parts["average"][:, 1:] *= max(stream.scalars["t"] - stream.settings.average, 0)
    stream.settle()


def _set_standardised(stream: Stream, model: Array) -> None:
    parts, coef = stream.parts(), model[:, 1:]
    if stream.scalars["rotated"]:
        coef[:] = coef @ parts["axes"].T
    model[:, 0] += coef @ parts["centre"][0, 1:]
    factors = parts["inverse_deviation"][0, 1:]
    coef /= np.where(factors, factors, np.inf)
    for name in standardised.OUTPUT_PARTS:
        parts[name][:] = model if name in ("weights", "average") else 0


def _set_ftrl(stream: Stream, model: Array) -> None:
    parts, penalised = stream.parts(), np.arange(model.shape[1]) > 0
    l1, l2 = np.outer(stream.settings.penalty, stream.scalars["elapsed"] * penalised)
    stiffness = parts["stiffness"][0]
    stiffness[:] = np.maximum(stiffness, ftrl.LEAST_STIFFNESS * model.any(axis=0))
    parts["weights"][:] = model * (stiffness + l2) + l1 * np.sign(model)


def _restandardise(stream: Stream, coef: Array, intercept: Array, samples: Samples) -> None:
    """Set the scales anew, since they depend on the penalty and on having an intercept."""
    parts, seen = stream.parts(), stream.scalars["seen"]
    if not stream.settings.fit_intercept:
        parts["squares"] += parts["centre"] ** 2 * seen
        parts["centre"][:] = 0
    old = parts["inverse_deviation"][:, 1:].copy()
    new = whitening.rescale(stream, parts["squares"][:, 1:] / seen)
    set_model(stream, coef, intercept, samples)
    # The optimum of a column alone goes as scale^2 = 1 / (variance + l2). A greater penalty
    # shrinks the weights so at once, since their average would take long to follow.
    for name in "weights", "average":
        parts[name][:, 1:] *= (new / np.maximum(old, new)) ** 2


def with_settings(
    stream: Stream, settings: Settings, model: tuple[Array, Array], edited: bool, samples: Samples
) -> Stream:
    """Return a stream that goes on from `model` under `settings`, and leave the given one."""
    old = stream.settings
    has_new_objective = settings._replace(eta0=old.eta0, power_t=old.power_t) != old
    needs_own_axes = stream.scalars["next_review"] and settings.penalty.l1
    if has_new_objective and (needs_own_axes or not (old.auto and settings.auto)):
        layout = stream.outputs, stream.columns, not isinstance(samples.X, np.ndarray)
        changed, edited = Stream(settings, *layout, np.float64, stream.seed), True
        changed.update(t=stream.scalars["t"], max_target=stream.scalars["max_target"])
    else:
        changed = stream.copy()
        if settings != old:
            changed.configure(settings)
        if not settings.auto:
            changed.settle()  # the history's base follows the rate
        # The pulls of FTRL are sums of gradients, to which a new penalty applies as they are.
        if has_new_objective and changed.rule is standardised and changed.scalars["seen"]:
            _restandardise(changed, *model, samples)
    if edited or old.fit_intercept > settings.fit_intercept:
        set_model(changed, *model, samples)
    return changed


def with_other_layout(stream: Stream) -> Stream:
    """Return a stream at an explicit rate that goes on alike, on sparse rows or on dense ones."""
    settled = stream.copy()
    settled.settle()
    state = settled.to_state()
    state["layout"] = stream.outputs, stream.columns, not stream.interleaved
    state["parts"] = {"last_row": 0, "history": 0} | state["parts"]
    return Stream.from_state(state)
