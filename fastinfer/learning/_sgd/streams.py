"""Which kind of stream serves which rows, and how one kind takes over from another."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._stored import State
from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.dense import DenseStream
from fastinfer.learning._sgd.sparse import FTRLStream, LazyStream
from fastinfer.learning._sgd.stream import Settings, Stream
from fastinfer.learning._sgd.whitening import WhitenedStream


def _kind(learning_rate: str, sparse: bool) -> type[Stream]:
    if not sparse:
        return DenseStream
    return FTRLStream if learning_rate == "auto" else LazyStream


def new_stream(settings: Settings, X: Any, outputs: int, dtype: Any, seed: int) -> Stream:
    """Return a stream at zero for rows like those of `X`."""
    kind = _kind(settings.learning_rate, not isinstance(X, np.ndarray))
    return kind(settings, X.shape[1], outputs, dtype, seed)


def stream_from_state(state: State) -> Stream:
    """Rebuild a stream of any kind from its `to_state`."""
    if "whitening" in state:
        return WhitenedStream.from_state(state)
    return _kind(state["settings"]["learning_rate"], "sparse" in state).from_state(state)


def changed_stream(
    stream: Stream,
    settings: Settings,
    coef: Array,
    intercept: Array,
    edited: bool,
    samples: Samples,
) -> Stream:
    """Return a stream that goes on from this model under `settings`, on rows like `samples`."""
    old, is_dense = stream.settings, isinstance(samples.X, np.ndarray)
    has_new_objective = settings._replace(eta0=old.eta0, power_t=old.power_t) != old
    if type(stream) is DenseStream and not (is_dense or stream.auto or stream.looks_ahead):
        stream = LazyStream.continuing(stream)
    suits = isinstance(stream, _kind(settings.learning_rate, not is_dense))
    if isinstance(stream, WhitenedStream) and settings.penalty.l1:  # L1 needs the user's axes
        suits = False
    if suits and stream.auto == (settings.learning_rate == "auto"):
        changed = stream.copy()
    else:
        changed = new_stream(settings, samples.X, stream.outputs, np.float64, stream.seed)
        changed.scalars["t"] = stream.t
        edited = True
    if settings != old:
        changed.configure(settings)
    intercept = intercept * settings.fit_intercept
    if has_new_objective:
        changed.follow_objective(coef, intercept, samples)
    if edited or old.fit_intercept > settings.fit_intercept:
        changed.set_model(coef, intercept, samples)
    return changed


def whitened_if_suitable(stream: Stream) -> Stream:
    """Whiten what `partial_fit` sees, since no full-batch steps will follow."""
    if type(stream) is DenseStream and WhitenedStream.suits(stream):
        return WhitenedStream.continuing(stream)
    return stream
