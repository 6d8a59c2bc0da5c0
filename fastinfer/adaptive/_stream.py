"""What all adaptive filters share: blocks in, blocks out, and state that survives a failure."""

import copy
import math
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastinfer import DivergenceError, _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.layout import Tuning
from fastinfer.adaptive._engine import ALWAYS, NEVER, Engine
from fastinfer.adaptive._memory import Design

MAX_WEIGHTS = 1 << 20  # of one filter
MAX_BANK = 1 << 16
MAX_STATE = 1 << 24  # the weights of a whole bank, or the entries of its matrices
MAX_HISTORY = 1 << 29
DIVERGENCE = 1e6

_Out = tuple[Array, Array] | None


class AdaptiveFilter:
    """The base of `LMS`, `NLMS` and `RLS`, which differ only in how they update the weights."""

    __slots__ = "_design", "_engine", "_preset", "_start", "_tuning"

    def __init__(self, design: Design, tuning: Tuning, weights: ArrayLike | None) -> None:
        taps = _checks.integer(design.taps, "taps", 1, MAX_WEIGHTS)
        inputs = _checks.integer(design.inputs, "inputs", 1, MAX_WEIGHTS // taps)
        bank = _checks.integer(design.bank, "bank", 1, MAX_BANK)
        self._design = design._replace(taps=taps, inputs=inputs, bank=bank)
        if self._design.products * bank > MAX_STATE:
            size = "taps x inputs" if design.rule else "(taps x inputs)^2"
            given = f"taps={taps}, inputs={inputs}, bank={bank}"
            raise ValueError(f"{size} x bank must be at most {MAX_STATE}, not {given}")
        self._tuning = tuning
        self._start = None if weights is None else self._as_weights(weights)
        self.reset()

    def reset(self) -> None:
        """Return to the start values. The next block sets the precision anew."""
        self._engine: Engine | None = None
        self._preset = self._start

    @property
    def taps(self) -> int:
        return self._design.taps

    @property
    def inputs(self) -> int:
        return self._design.inputs

    @property
    def bank(self) -> int:
        return self._design.bank

    @property
    def weights(self) -> Array:
        """A copy of the weights, newest tap first. Assign to it to replace them."""
        if self._engine is not None:
            weights = self._engine.weights()
        else:
            weights = np.zeros(self._design[:3]) if self._preset is None else self._preset.copy()
        return weights.reshape(self.taps, *self._design.channels)

    @weights.setter
    def weights(self, value: ArrayLike) -> None:
        weights = self._as_weights(value)
        if self._engine is None:
            self._preset = weights
        else:
            engine = self._engine_for(weights.dtype)
            engine.set_weights(weights)
            self._engine = engine

    def compile(self, dtype: DTypeLike = np.float64) -> Self:
        """Get ready for blocks of `dtype`, so that the first does not wait. Changes no state."""
        x = _checks.array(np.zeros((1, *self._design.channels), dtype), "dtype", allow_complex=True)
        copy.copy(self).process(x, x.reshape(1, self.inputs, self.bank)[:, 0])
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
        """Filter a block and adapt; return the output y and the error e = d - y.

        `x` is (N,), or (N, inputs), (N, bank) or (N, inputs, bank); `d` is (N,) or (N, bank). N may
        be 0, and the state carries over to the next call. `adapt` is a bool, or a mask shaped like
        (N,) or like `d`; where it is false the weights stand still. `out` is a pair of arrays to
        fill with y and e. With `history`, a third result holds the weights as each sample found
        them.

        A call that raises leaves the filter as it was.
        """
        if (
            history is False
            and (engine := self._engine)
            and (done := engine.short_cut(x, d, adapt, out))
        ):
            return done
        return self._process(x, d, adapt, out, _checks.choice(history, "history", (False, True)))

    def _process(self, x: Any, d: Any, adapt: Any, out: _Out, history: bool) -> tuple[Array, ...]:
        given = x, d
        x = _checks.array(x, "x", allow_complex=True, scan=False)
        d = _checks.array(d, "d", allow_complex=True, scan=False)
        plain = out is None and not history
        if plain and self._engine and (done := self._engine.short_cut(x, d, adapt, None)):
            return done  # they only had to become arrays
        _check_shape(x, "x", self._design.channels)
        _check_shape(d, "d", (self.bank,) * (self.bank > 1))
        _checks.same_length(x=x, d=d)
        mask = _as_mask(adapt, d)
        if history and x.size * self.taps > MAX_HISTORY:
            wanted = f"{len(x)} samples x {self.taps * self.inputs * self.bank} weights"
            raise ValueError(f"history may hold {MAX_HISTORY} numbers a call, not {wanted}")
        engine = self._engine_for(np.promote_types(x.dtype, d.dtype))
        if not x.dtype == d.dtype == engine.dtype:
            x, d = _converted(engine, x, d)
        results = (np.empty_like(d), np.empty_like(d)) if out is None else _outputs(out, d)
        path = np.empty((len(d) * history, self.taps, *self._design.channels), engine.dtype)
        if len(d):
            y, e = (a if out is None or _is_apart(a, *given) else np.empty_like(d) for a in results)
            self._filter(engine, x, d, mask, y, e, path)
            for target, values in zip(results, (y, e), strict=True):
                if target is not values:
                    target[...] = values
            self._engine = engine
        return (*results, path[:, ::-1]) if history else results

    def _filter(
        self, engine: Engine, x: Array, d: Array, mask: Array, y: Array, e: Array, path: Array
    ) -> None:
        """Run the kernel over slices that are short enough for Ctrl-C."""
        length = max(1, engine.slice_length // 8) if len(path) else engine.slice_length
        saved = engine.state.copy() if len(d) > length else None
        try:
            for span in _parallel.spans(len(d), length):
                xs, ds, ys, es, ws = (a[span].reshape(-1) for a in (x, d, y, e, path))
                part = mask[span] if len(mask) > 1 else mask
                if not engine.run(xs, ds, ys, es, part, ws):
                    raise self._failure(engine, x, d, e, part, span)
        except BaseException:
            if saved is not None:
                engine.state[:] = saved
            raise

    def _failure(
        self, engine: Engine, x: Array, d: Array, e: Array, mask: Array, span: slice
    ) -> Exception:
        """Find out why the kernel refused `span`."""
        _check_levels(engine, x=x, d=d)
        wide = np.promote_types(engine.dtype, np.float64)
        x = x[span.start :].reshape(-1, self.inputs, self.bank).astype(wide)
        d, e = (a[span].reshape(-1, self.bank).astype(wide) for a in (d, e))
        peak = np.maximum.accumulate(np.maximum(abs(d), engine.expected_peak(abs(x).max((0, 1)))))
        wild = ~np.isfinite(e) | (mask & (abs(np.nan_to_num(e)) * self._tuning.tolerance > peak))
        sample, which = np.argwhere(wild)[0] if wild.any() else (len(e) - 1, 0)
        powers = (abs(np.concatenate([engine.delay_line(), x])) ** 2).sum(axis=1)
        sums = np.cumsum(np.pad(powers, ((1, 0), (0, 0))), axis=0)
        energy = float((sums[self.taps :] - sums[: -self.taps]).max())
        name = f"filter {which} of {self!r}" if self.bank > 1 else repr(self)
        where = f"{name} diverged at sample {span.start + sample} of this block"
        return DivergenceError(f"{where}; {self._remedy(energy)}")

    def _remedy(self, energy: float) -> str:
        """Say what would be stable on input whose windows have at most this energy."""
        return "the weights overflowed, so bring x and d to like scales"

    def _as_weights(self, value: ArrayLike) -> Array:
        weights = _checks.array(value, "weights", allow_complex=True, dtype=np.float64)
        _check_shape(weights, "weights", self._design.channels, self.taps)
        return weights.reshape(self._design[:3]).copy()

    def _engine_for(self, dtype: np.dtype[Any]) -> Engine:
        """Return the engine that takes a block of `dtype`: ours, or a new one to adopt."""
        engine, preset = self._engine, self._preset
        if engine is not None:
            if dtype.kind == "c" and engine.dtype.kind != "c":
                return engine.converted(np.promote_types(engine.dtype, np.complex64))
            return engine
        if preset is not None and preset.dtype.kind == "c":
            dtype = np.promote_types(dtype, np.complex64)
        engine = Engine(self._design, self._tuning, dtype)
        if preset is not None:
            engine.set_weights(preset)
        return engine

    def _retune(self, **numbers: float) -> None:
        self._tuning = self._tuning._replace(**numbers)
        if self._engine is not None:
            self._engine.tune(self._tuning)

    def __getstate__(self) -> object:
        return super().__getstate__()  # pickle's oldest protocols refuse slots without this

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _describe(self, *numbers: float, **options: object) -> str:
        options |= {
            name: getattr(self, name) for name in ("inputs", "bank") if getattr(self, name) > 1
        }
        given = [f"{name}={value!r}" for name, value in options.items() if value is not None]
        return f"{type(self).__name__}({', '.join([*map(repr, (self.taps, *numbers)), *given])})"


def _check_shape(values: Array, name: str, channels: tuple[int, ...], rows: object = "N") -> None:
    """Require the shape (rows, *channels); further axes of length 1 do no harm."""
    found = values.shape[1:]
    fits = values.ndim and rows in ("N", len(values))
    if not fits or (found != channels and tuple(n for n in found if n != 1) != channels):
        wanted = ", ".join(map(str, (rows, *channels))) + "," * (not channels)
        raise ValueError(f"{name} must have shape ({wanted}), not {values.shape}")


def _check_levels(engine: Engine, **signals: Array) -> None:
    for name, values in signals.items():
        _checks.finite(values, name)
        too_loud = np.maximum(abs(values.real), abs(values.imag)) > np.float64(engine.loudest)
        if too_loud.any():
            at = _checks.first_index(too_loud)
            limit = f"{engine.dtype} filters take magnitudes up to {engine.loudest:g}"
            raise ValueError(f"{name} is {values[at]:g} at index {at}; {limit}") from None


def _converted(engine: Engine, x: Array, d: Array) -> tuple[Array, Array]:
    try:
        with np.errstate(over="raise", under="ignore"):
            return x.astype(engine.dtype, copy=False), d.astype(engine.dtype, copy=False)
    except FloatingPointError:
        _check_levels(engine, x=x, d=d)
        raise


def _as_mask(adapt: ArrayLike, d: Array) -> Array:
    """Return booleans of shape (1 or N, 1 or bank)."""
    if adapt is True or adapt is False:
        return ALWAYS if adapt else NEVER
    mask = _checks.unmasked(adapt, "adapt")
    if mask.dtype != bool and (mask.dtype.kind not in "iufO" or not np.isin(mask, (0, 1)).all()):
        raise TypeError(f"adapt must be a bool or a mask of bools, not {adapt!r:.60}")
    if mask.shape not in ((), d.shape[:1], d.shape):
        raise ValueError(f"adapt must be a bool or a mask of length {len(d)}, not {mask.shape}")
    return np.ascontiguousarray(mask, bool).reshape(
        math.prod(mask.shape[:1]), math.prod(mask.shape[1:])
    )


def _outputs(out: Any, d: Array) -> tuple[Array, Array]:
    try:
        y, e = out
    except (TypeError, ValueError):
        raise TypeError(f"out must be a pair of arrays, not {out!r:.60}") from None
    shape, dtype = d.shape, d.dtype
    for values in y, e:
        if not isinstance(values, np.ndarray):
            raise TypeError(f"out must be a pair of arrays, not of {type(values).__name__}")
        if values.shape != shape or values.dtype != dtype:
            found = f"{values.dtype} of shape {values.shape}"
            raise ValueError(f"out must hold arrays of {dtype} and shape {shape}, not {found}")
    if d.size and not (y.flags.writeable and e.flags.writeable):
        raise ValueError("out must be writable, not read-only")
    if np.may_share_memory(y, e) and np.shares_memory(y, e):
        raise ValueError("out must be two arrays that do not overlap")
    return y, e


def _is_apart(out: Array, *inputs: Any) -> bool:
    """Tell whether the kernel may write straight into `out`: a failure must keep the input."""
    return out.flags.carray and not any(
        not isinstance(a, np.ndarray) or np.may_share_memory(out, a) for a in inputs
    )
