"""Turn what users pass into what kernels take, or raise an error that names the cause."""

import math
import numbers
import operator
import secrets
from collections.abc import Collection
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Rng: TypeAlias = "int | np.random.Generator | None"
T = TypeVar("T")

_KERNEL_DTYPES = frozenset(map(np.dtype, "fdFD"))
_SCAN_LENGTH = 1 << 16
_SEED_BITS = 48  # few enough digits to survive a spreadsheet or a JSON reader


def unmasked(value: ArrayLike, name: str) -> Array:
    """Return `value` as an array of its own dtype, refusing what `np.asarray` would misread."""
    if type(value) is np.ndarray:
        return value
    if hasattr(type(value), "nnz"):
        raise TypeError(f"{name} is sparse; only dense data is supported (use {name}.toarray())")
    if isinstance(value, np.ndarray) and np.any(mask := np.ma.getmask(value)):
        raise ValueError(f"{name} is masked at index {first_index(mask)}; fill or drop such values")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None


def array(
    value: ArrayLike,
    name: str,
    *,
    ndim: int | Collection[int] | None = None,
    allow_complex: bool = False,
    dtype: DTypeLike | None = None,
    scan: bool = True,
) -> Array:
    """Return `value` as an aligned, native, C-ordered float or complex array.

    It is copied only if it must be, so never write to it. Single precision is kept unless `dtype`
    says otherwise; everything else becomes double. With ``scan=False`` the caller looks for NaN
    and infinity itself (in a kernel, say) and calls `finite` to report them.
    """
    result = unmasked(value, name)
    if result.dtype not in _KERNEL_DTYPES:
        result = _to_floating(result, name)
    if result.dtype.kind == "c" and not allow_complex:
        raise TypeError(f"{name} must be real, not {result.dtype}")
    if ndim is not None:
        allowed = (ndim,) if isinstance(ndim, int) else ndim
        if result.ndim not in allowed:
            shapes = " or ".join(f"{n}-D" for n in allowed)
            raise ValueError(f"{name} must be {shapes}, not of shape {result.shape}")
    if dtype is not None and result.dtype.kind == "c":
        dtype = np.promote_types(dtype, np.complex64)
    result = np.asarray(result, dtype=dtype, order="C")
    if not result.flags.aligned:
        result = result.copy()
    if scan:
        finite(result, name)
    return result


def _to_floating(values: Array, name: str) -> Array:
    kind = values.dtype.kind
    if kind == "O" and not any(isinstance(item, str | bytes) for item in values.flat):
        kind = "c" if any(map(np.iscomplexobj, values.flat)) else "f"
    if kind not in "biufc":
        held = "text" if kind in "OSUT" else values.dtype
        raise TypeError(f"{name} must hold numbers, not {held}")
    native = values.dtype.newbyteorder("=")
    wide = np.complex128 if kind == "c" else np.float64
    try:
        return values.astype(native if native in _KERNEL_DTYPES else wide, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must hold numbers: {error}") from None


def finite(values: Array, name: str, *, allow_inf: bool = False) -> None:
    """Raise an error that names the first NaN or infinity in `values`, if there is one."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _SCAN_LENGTH):
        part = flat[start : start + _SCAN_LENGTH]
        good = ~np.isnan(part) if allow_inf else np.isfinite(part)
        if not good[first := good.argmin()]:  # quicker than `all` on a short array
            at = start + int(first)
            what = "NaN" if np.isnan(flat[at]) else "infinity"
            where = f" at index {_index(at, values.shape)}" if values.ndim else ""
            allowed = "numbers" if allow_inf else "finite numbers"
            raise ValueError(f"{name} has {what}{where}; only {allowed} are allowed")


def present(labels: Array, name: str) -> None:
    """Raise an error that names the first missing label: NaN, None or pandas' NA."""
    if labels.dtype.kind in "fc":
        finite(labels, name, allow_inf=True)
    elif labels.dtype.kind == "O" and any(map(_is_missing, set(labels))):
        at = next(i for i, label in enumerate(labels) if _is_missing(label))
        raise ValueError(f"{name} has a missing label ({labels[at]!r}) at index {at}")


def _is_missing(label: Any) -> bool:
    same = label == label  # pandas' NA answers with itself
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def first_index(flags: ArrayLike) -> int | tuple[int, ...]:
    """Return the index of the first true entry, as a user would type it."""
    return _index(int(np.argmax(flags)), np.shape(flags))


def _index(position: int, shape: tuple[int, ...]) -> int | tuple[int, ...]:
    return position if len(shape) < 2 else tuple(map(int, np.unravel_index(position, shape)))


def same_length(**arrays: Array) -> None:
    """Require equal lengths along axis 0."""
    if len({len(values) for values in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in arrays.items())
        raise ValueError(f"{' and '.join(arrays)} must have the same length: {lengths}")


def integer(value: Any, name: str, low: int, high: int | None = None) -> int:
    """Return a whole number within [low, high]. A float such as 1e6 counts as whole."""
    if isinstance(value, float | np.floating):
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value}")
        value = int(value)
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if isinstance(value, bool) or is_array or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    result = operator.index(value)
    if result < low or (high is not None and result > high):
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, not {result}")
    return result


def number(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a finite real number within the given bounds."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    result = float(value)
    if not (
        math.isfinite(result)
        and (above is None or result > above)
        and (at_least is None or result >= at_least)
        and (below is None or result < below)
        and (at_most is None or result <= at_most)
    ):
        bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        allowed = " and".join(f" {word} {x:g}" for word, x in bounds.items() if x is not None)
        raise ValueError(f"{name} must be a finite number{allowed}, not {value}")
    return result


def choice(value: T, name: str, options: Collection[T]) -> T:
    """Return `value` if it is one of `options`."""
    if isinstance(value, np.ndarray) or value not in tuple(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def instance(value: object, name: str, kind: type[T]) -> T:
    """Return `value` if it is a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def probabilities(value: ArrayLike, name: str, *, ndim: int | Collection[int] = 1) -> Array:
    """Return float64 probabilities whose last axis sums to 1, mending only rounding."""
    result = array(value, name, ndim=ndim, dtype=np.float64)
    if (result < 0).any():
        at = first_index(result < 0)
        raise ValueError(f"{name} must not be negative: index {at} is {result[at]}")
    sums = result.sum(axis=-1, keepdims=True)
    off = np.abs(sums - 1) > 1e-6
    if off.any():
        where = f" in row {first_index(off[..., 0])}" if result.ndim > 1 else ""
        raise ValueError(f"{name} must sum to 1, not {sums[off][0]:.9g}{where}")
    return np.asarray(result / sums)


def seed(rng: Rng, name: str = "rng") -> int:
    """Return the integer that `rng` stands for: itself, a draw from it, or a fresh one."""
    if rng is None:
        return secrets.randbits(_SEED_BITS)
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(1 << _SEED_BITS))
    if isinstance(rng, bool) or not isinstance(rng, numbers.Integral):
        raise TypeError(f"{name} must be an int, a numpy Generator or None, not {rng!r}")
    return integer(rng, name, 0)


def generator(rng: Rng, name: str = "rng") -> np.random.Generator:
    """Return the NumPy generator that `rng` stands for."""
    return rng if isinstance(rng, np.random.Generator) else np.random.default_rng(seed(rng, name))
