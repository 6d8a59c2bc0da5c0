"""What all adaptive filters share: blocks in, blocks out, and state that survives a failure."""

import copy
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import DivergenceError, _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.memory_layout import Parameters
from fastinfer._stored import State, Stored
from fastinfer.adaptive._filters.arguments import (
    as_mask,
    as_outputs,
    can_write_directly,
    check_magnitudes,
    check_shape,
    in_filter_dtype,
)
from fastinfer.adaptive._filters.engine import Engine
from fastinfer.adaptive._filters.memory import Structure

MAX_WEIGHTS = 1 << 20  # of one filter
MAX_BANK = 1 << 16
MAX_STATE = 1 << 24  # the weights of a whole bank, or the entries of its matrices
MAX_HISTORY = 1 << 29
DIVERGENCE_RATIO = 1e6  # of |e| to the peak of |d|
_HISTORY_SLOWDOWN = 8  # recording the weights makes a sample about this much slower

_Out = tuple[Array, Array] | None


class AdaptiveFilter(Stored):
    """The base of `LMS`, `NLMS` and `RLS`, which differ only in how they update the weights.

    A filter has no engine until its first block sets the precision. Till then `_next_weights`
    holds the weights: the start weights, or those that were assigned since.
    """

    __slots__ = "_engine", "_next_weights", "_params", "_start_weights", "_structure"

    def __init__(self, structure: Structure, params: Parameters, weights: ArrayLike | None) -> None:
        taps = _checks.integer(structure.taps, "taps", 1, MAX_WEIGHTS)
        inputs = _checks.integer(structure.inputs, "inputs", 1, MAX_WEIGHTS // taps)
        bank = _checks.integer(structure.bank, "bank", 1, MAX_BANK)
        self._structure = structure._replace(taps=taps, inputs=inputs, bank=bank)
        if self._structure.products * bank > MAX_STATE:
            size = "taps x inputs" if structure.rule else "(taps x inputs)^2"
            given = f"taps={taps}, inputs={inputs}, bank={bank}"
            raise ValueError(f"{size} x bank must be at most {MAX_STATE}, not {given}")
        self._params = params
        self._start_weights = None if weights is None else self._as_weights(weights)
        self._engine: Engine | None = None
        self._next_weights = self._start_weights

    def reset(self) -> None:
        """Return to the start weights and an empty delay line.

        The next block sets the precision anew.
        """
        self._engine = None
        self._next_weights = self._start_weights

    @property
    def taps(self) -> int:
        """The number of weights for each input."""
        return self._structure.taps

    @property
    def inputs(self) -> int:
        """The number of signals that feed one filter."""
        return self._structure.inputs

    @property
    def bank(self) -> int:
        """The number of independent filters."""
        return self._structure.bank

    @property
    def weights(self) -> Array:
        """A copy of the weights, newest tap first. Assign to it to replace them."""
        if self._engine is not None:
            weights = self._engine.weights()
        elif self._next_weights is not None:
            weights = self._next_weights.copy()
        else:
            weights = np.zeros(self._structure.full_shape)
        return weights.reshape(self.taps, *self._structure.sample_shape)

    @weights.setter
    def weights(self, value: ArrayLike) -> None:
        weights = self._as_weights(value)
        if self._engine is None:
            self._next_weights = weights
        else:
            engine = self._engine_for(weights.dtype)
            engine.set_weights(weights)
            self._engine = engine

    def compile(self, dtype: DTypeLike = np.float64) -> Self:
        """Compile or load the kernel now, so that the first block does not wait for it.

        Parameters
        ----------
        dtype : dtype, default float64
            That of the blocks to come. It does not set the filter's precision.

        Returns
        -------
        self
            The filter, with its state unchanged.

        Examples
        --------
        >>> from fastinfer.adaptive import NLMS
        >>> NLMS(64).compile("float32")
        NLMS(64, 0.5)
        """
        x = np.zeros((1, self.inputs, self.bank), dtype)
        x = _checks.array(x, "dtype", allow_complex=True)
        copy.copy(self).process(x, x[:, 0])
        return self

    @overload
    def process(
        self,
        x: ArrayLike,
        d: ArrayLike,
        *,
        adapt: ArrayLike = ...,
        out: _Out = ...,
        history: Literal[False] = ...,
    ) -> tuple[Array, Array]: ...

    @overload
    def process(
        self,
        x: ArrayLike,
        d: ArrayLike,
        *,
        adapt: ArrayLike = ...,
        out: _Out = ...,
        history: Literal[True],
    ) -> tuple[Array, Array, Array]: ...

    def process(
        self, x: Any, d: Any, *, adapt: Any = True, out: _Out = None, history: bool = False
    ) -> tuple[Array, ...]:
        """Filter a block and adapt. The state carries over to the next call.

        Parameters
        ----------
        x : array_like
            The input, of shape (N,), (N, inputs), (N, bank) or (N, inputs, bank). N may be 0.
        d : array_like
            The desired response, of shape (N,) or (N, bank).
        adapt : bool or array_like of bool, default True
            Where it is false the weights stand still. A mask has the shape (N,) or that of `d`.
        out : pair of ndarray, optional
            Arrays to fill with y and e, in the shape of `d` and the filter's dtype.
        history : bool, default False
            Whether to return the weights at each sample too.

        Returns
        -------
        y : ndarray
            The output w . v, before each sample's update, in the shape of `d`.
        e : ndarray
            The a priori error d - y.
        weights : ndarray
            Only with `history`: the weights as each sample found them, of shape (N, taps, ...).

        Raises
        ------
        fastinfer.DivergenceError
            If the recursion blows up. A call that raises leaves the filter as it was.

        Examples
        --------
        >>> from fastinfer.adaptive import LMS
        >>> y, e, weights = LMS(1, 0.5).process([1, 1, 1], [4, 4, 4], history=True)
        >>> e.tolist(), weights.tolist()
        ([4.0, 2.0, 1.0], [[0.0], [2.0], [3.0]])
        """
        if (
            history is False
            and (engine := self._engine)
            and (results := engine.try_fast_path(x, d, adapt, out))
        ):
            return results
        return self._process(x, d, adapt, out, _checks.choice(history, "history", (False, True)))

    def _process(
        self, given_x: Any, given_d: Any, adapt: Any, out: _Out, history: bool
    ) -> tuple[Array, ...]:
        """Take any input that is allowed, and name the fault in any other."""
        x = _checks.array(given_x, "x", allow_complex=True, scan=False)
        d = _checks.array(given_d, "d", allow_complex=True, scan=False)
        # A stream of lists or of Series only had to become arrays.
        may_be_stream = out is None and not history
        if (
            may_be_stream
            and self._engine
            and (done := self._engine.try_fast_path(x, d, adapt, None))
        ):
            return done
        check_shape(x, "x", self._structure.sample_shape)
        check_shape(d, "d", self._structure.d_sample_shape)
        _checks.same_length(x=x, d=d)
        mask = as_mask(adapt, d)
        if history and x.size * self.taps > MAX_HISTORY:
            wanted = f"{len(x)} samples x {self.taps * self.inputs * self.bank} weights"
            raise ValueError(f"history may hold {MAX_HISTORY} numbers a call, not {wanted}")
        engine = self._engine_for(np.promote_types(x.dtype, d.dtype))
        if not x.dtype == d.dtype == engine.dtype:
            x, d = in_filter_dtype(engine, x, d)
        results = as_outputs(out, d)
        recorded = len(d) if history else 0
        past_weights = np.empty((recorded, self.taps, *self._structure.sample_shape), engine.dtype)
        if len(d):
            y, e = (
                result
                if out is None or can_write_directly(result, given_x, given_d)
                else np.empty_like(d)
                for result in results
            )
            self._run_slices(engine, x, d, mask, y, e, past_weights)
            for result, values in zip(results, (y, e), strict=True):
                if result is not values:
                    result[...] = values
            self._engine = engine
        return (*results, past_weights[:, ::-1]) if history else results

    def _run_slices(
        self, engine: Engine, x: Array, d: Array, mask: Array, y: Array, e: Array, history: Array
    ) -> None:
        """Run the kernel over slices that are short enough for Ctrl-C; undo them all on failure."""
        length = engine.slice_length
        if len(history):
            length = max(1, length // _HISTORY_SLOWDOWN)
        saved = engine.records.copy() if len(d) > length else None
        try:
            for span in _parallel.spans(len(d), length):
                xs, ds, ys, es = (signal[span].reshape(-1) for signal in (x, d, y, e))
                span_mask = mask[span] if len(mask) > 1 else mask
                if not engine.run(xs, ds, ys, es, span_mask, history[span].reshape(-1)):
                    check_magnitudes(engine, x=x, d=d)
                    raise self._divergence_error(engine, x, d, e, span_mask, span)
        except BaseException:
            if saved is not None:
                engine.records[:] = saved
            raise

    def _divergence_error(
        self, engine: Engine, x: Array, d: Array, e: Array, mask: Array, span: slice
    ) -> DivergenceError:
        """Find the first sample of `span` whose error is out of bounds, and suggest a remedy."""
        double = np.promote_types(engine.dtype, np.float64)
        x = x[span.start :].reshape(-1, self.inputs, self.bank).astype(double)
        d = d[span].reshape(-1, self.bank).astype(double)
        e = e[span].reshape(-1, self.bank).astype(double)
        peak_before = engine.expected_peak(abs(x).max(axis=(0, 1)))
        peak = np.maximum.accumulate(np.maximum(abs(d), peak_before))
        too_large = abs(np.nan_to_num(e)) * self._params.divergence_scale > peak
        diverged = ~np.isfinite(e) | (mask & too_large)
        sample, which = np.argwhere(diverged)[0] if diverged.any() else (len(e) - 1, 0)

        powers = (abs(np.concatenate([engine.delay_line()[::-1], x])) ** 2).sum(axis=1)
        running_sums = np.cumsum(np.pad(powers, ((1, 0), (0, 0))), axis=0)
        max_energy = float((running_sums[self.taps :] - running_sums[: -self.taps]).max())
        name = f"filter {which} of {self!r}" if self.bank > 1 else repr(self)
        where = f"{name} diverged at sample {span.start + sample} of this block"
        return DivergenceError(f"{where}; {self._remedy(max_energy)}")

    def _remedy(self, max_energy: float) -> str:
        """Say what would be stable on input with |v|^2 up to `max_energy`."""
        return "the weights overflowed, so bring x and d to like scales"

    def _as_weights(self, value: ArrayLike) -> Array:
        weights = _checks.array(value, "weights", allow_complex=True, dtype=np.float64)
        check_shape(weights, "weights", self._structure.sample_shape, self.taps)
        return weights.reshape(self._structure.full_shape).copy()

    def _engine_for(self, dtype: np.dtype[Any]) -> Engine:
        """Return the engine that takes a block of `dtype`: ours, or a new one to adopt."""
        if (engine := self._engine) is not None:
            if dtype.kind == "c" and engine.dtype.kind != "c":
                return self._engine_with(
                    engine.logical_state(), np.promote_types(engine.dtype, np.complex64)
                )
            return engine
        weights = self._next_weights
        if weights is not None and weights.dtype.kind == "c":
            dtype = np.promote_types(dtype, np.complex64)
        engine = Engine(self._structure, self._params, dtype)
        if weights is not None:
            engine.set_weights(weights)
        return engine

    def _engine_with(self, state: dict[str, Array], dtype: np.dtype[Any]) -> Engine:
        engine = Engine(self._structure, self._params, dtype)
        engine.load(state)
        return engine

    def _set_parameters(self, **numbers: float) -> None:
        self._params = self._params._replace(**numbers)
        if self._engine is not None:
            self._engine.set_parameters(self._params)

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's arguments. Each filter adds its own."""
        sizes = {"taps": self.taps, "inputs": self.inputs, "bank": self.bank}
        return {**sizes, "weights": self._start_weights}

    def _init_from(self, settings: dict[str, Any]) -> None:
        """Call the library's constructor, whatever a user's subclass has made of its own."""
        raise NotImplementedError

    def _to_state(self) -> State:
        return super()._to_state() | {
            "filter_settings": self._settings(),
            "filter_next_weights": self._next_weights if self._engine is None else None,
            "filter_state": None if self._engine is None else self._engine.logical_state(),
        }

    def _from_state(self, state: State) -> None:
        settings = state.pop("filter_settings")
        next_weights = state.pop("filter_next_weights")
        running = state.pop("filter_state")
        super()._from_state(state)
        self._init_from(settings)
        self._next_weights = next_weights
        if running is not None:
            self._structure = self._structure._replace(scales_inputs="input_gains" in running)
            self._engine = self._engine_with(running, running["weights"].dtype)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _format(self, *numbers: float, **options: object) -> str:
        """Return a repr with the taps, `numbers`, and the options that are not None."""
        options["inputs"] = self.inputs if self.inputs > 1 else None
        options["bank"] = self.bank if self.bank > 1 else None
        arguments = [repr(number) for number in (self.taps, *numbers)]
        arguments += [f"{name}={value!r}" for name, value in options.items() if value is not None]
        return f"{type(self).__name__}({', '.join(arguments)})"
