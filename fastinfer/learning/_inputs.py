"""Check what estimators are given. Some phrases are those that scikit-learn's checks look for."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.utils import column_or_1d

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.learning.repeats import merger

MAX_ROWS = 2**32 - 1
MAX_COEFFICIENTS = 10**8
MAX_CLASSES = 10_000
NO_WEIGHTS = np.empty(0)  # how kernels are told that every weight is 1
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
CACHED_ITEMS = 1 << 15
_FEW_LABELS = 32
_LEAST_SLOTS = 2048  # of a hash table; more have fewer collisions, and fewer stay in the cache


def flag(value: Any, name: str) -> bool:
    return bool(_checks.choice(value, name, (True, False)))


def seed(random_state: Any) -> int:
    """Like `_checks.seed`, but also take the `RandomState` that scikit-learn's tools pass."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return _checks.seed(random_state, "random_state")


def _real(values: ArrayLike, name: str) -> Array:
    result = _checks.unmasked(values, name)
    if result.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real, not {result.dtype}")
    return result


def _numeric_frame(X: Any) -> Any:
    """Convert a pandas frame of booleans and numbers, which NumPy would turn into objects."""
    dtypes = set(X.dtypes) if hasattr(X, "iloc") and X.ndim == 2 else set()
    is_mixed = len(dtypes) > 1 and all(dtype.kind in "biuf" for dtype in dtypes)
    return X.to_numpy(np.float64, na_value=np.nan) if is_mixed else X


def features(X: Any, *, scan: bool = True, any_order: bool = False, sparse: bool = False) -> Any:
    """Return `X` as a float matrix that is not empty, C-ordered unless `any_order` allows.

    If `sparse` allows it, sparse input becomes a `csr_array`, whose rows may be unsorted and repeat
    a column. With ``scan=False`` the caller notices NaN and infinity, and calls `require_finite`.
    """
    if type(X) is np.ndarray and X.dtype.kind != "c":
        result = X
    else:
        result = X if sparse and issparse(X) else _real(_numeric_frame(X), "X")
    if result.ndim != 2:
        raise ValueError(
            f"X must be 2-D, a row for each sample, not of shape {result.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one sample"
        )
    rows, columns = result.shape
    if rows > MAX_ROWS:
        raise ValueError(f"X must have at most {MAX_ROWS} rows, not {rows}")
    if not (rows and columns):
        what = "feature(s)" if rows else "sample(s)"
        raise ValueError(f"X has 0 {what} (shape={result.shape}) while a minimum of 1 is required.")
    if not isinstance(result, np.ndarray):
        result = _csr(result)
    elif result.dtype not in _FLOATS or not result.flags.aligned:
        result = _checks.array(result, "X", scan=False)
    elif not (result.flags.c_contiguous or any_order):
        result = np.ascontiguousarray(result)
    if scan and not is_finite(result if isinstance(result, np.ndarray) else result.data):
        require_finite(result)
    return result


def _csr(X: Any) -> Any:
    """Share the arrays of `X` where they serve as they are, and never change them."""
    if X.dtype not in _FLOATS:
        _real(np.empty(0, X.dtype), "X")
        X = X.astype(np.float64)  # first, since repeated entries could overflow a small integer
    result = csr_array(X)
    result.check_format()  # kernels trust the indices
    parts = result.data, result.indices, result.indptr
    return result if all(part.flags.c_contiguous for part in parts) else result.copy()


def without_repeats(X: Any) -> Any:
    """Sum a row's repeated entries, for methods that square them. Sorting would take far longer."""
    if isinstance(X, np.ndarray) or X.has_canonical_format:
        return X
    parts = X.indptr, X.indices, X.data
    starts, columns, sums = merged = tuple(map(np.empty_like, parts))
    slots = max(2 * int(np.diff(X.indptr).max()), _LEAST_SLOTS)
    places = np.full(1 << slots.bit_length(), -1, starts.dtype)
    merge = functools.partial(merger(starts.dtype, X.dtype), parts, places, merged)
    _parallel.interruptibly(merge, 100 * X.nnz)
    return csr_array((sums, columns, starts), X.shape)


def require_finite(X: Any) -> None:
    """Raise an error that names the first NaN or infinity of a dense or CSR matrix, if any."""
    if isinstance(X, np.ndarray):
        _checks.finite(X, "X")
    elif (bad := ~np.isfinite(X.data)).any():
        entry = bad.argmax()
        where = int(X.indptr.searchsorted(entry, "right")) - 1, int(X.indices[entry])
        what = "NaN" if np.isnan(X.data[entry]) else "infinity"
        raise ValueError(f"X has {what} at index {where}")


def row_spans(X: Array, items: int = CACHED_ITEMS, least: int = 64) -> list[slice]:
    """Cut the rows of `X` into spans of about `items` numbers and at least `least` rows."""
    return _parallel.spans(len(X), max(items // X.shape[1], least))


def is_finite(values: Array) -> bool:
    """Tell quickly that all values are finite. It is also False if their squares overflow."""
    flat = values.ravel("K")
    return math.isfinite(np.vdot(flat, flat))


def _required_y(y: ArrayLike | None, rows: int) -> Array:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    result = _real(y, "y")
    if result.shape[:1] != (rows,) or not result.size:
        raise ValueError(f"y must have an entry for each of X's {rows} rows, not {result.shape}")
    return result


def targets(y: ArrayLike | None, rows: int) -> Array:
    """Return finite float64 targets of shape (rows,) or (rows, outputs)."""
    result = _required_y(y, rows)
    if result.dtype is not _FLOATS[0] or result.ndim != 1 or not result.flags.carray:
        result = _checks.array(result, "y", ndim=(1, 2), dtype=np.float64, scan=False)
    if not is_finite(result):
        _checks.finite(result, "y")
    return result


def without_column_axis(y: Array) -> Array:
    """Flatten a `y` of shape (rows, 1), with the warning that scikit-learn gives."""
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def labels(y: ArrayLike | None, rows: int) -> Array:
    """Return one class label for each row."""
    result = _required_y(y, rows)
    return result if result.ndim == 1 else column_or_1d(result, warn=True)


def encode(y: Array, name: str = "y") -> tuple[Array, Array]:
    """Return the sorted classes, at least two, and the index of each label among them."""
    if y.dtype.kind == "O":
        distinct = set(y.tolist())  # hashing is far quicker than sorting objects
        if not all(isinstance(label, str) for label in distinct):
            text = [isinstance(label, str) for label in y]
            if any(text):
                at = text.index(False)
                raise ValueError(f"{name} mixes strings with {y[at]!r}, at index {at}")
            _require_whole_numbers(_checks.array(y, name), name)
        classes = np.array(sorted(distinct), dtype=object)
        codes = class_indices(y, classes).astype(np.intp)
    elif np.can_cast(y.dtype, np.intp) and y.min() >= 0 and y.max() <= len(y):
        present = np.bincount(y) > 0  # and counting is quicker than sorting small integers
        classes, codes = np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1).take(y)
    else:
        if y.dtype.kind == "f":
            _require_whole_numbers(y, name)
        classes = np.unique(y)
        codes = classes.searchsorted(y)
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{name} may hold at most {MAX_CLASSES:,} classes, not {len(classes):,}")
    if len(classes) < 2:
        raise ValueError(f"{name} must hold at least 2 classes, not 1 class: {classes.tolist()}")
    return classes, codes


def class_indices(y: Array, classes: Array) -> Array:
    """Return the index of each label among `classes`, as float64, which is what kernels take."""
    if len(y) > _FEW_LABELS and y.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        codes = np.searchsorted(classes[:-1], y)
        if (classes[codes] == y).all():
            return codes.astype(np.float64)
    known, given = classes.tolist(), y.tolist()
    try:
        if len(given) == 1:
            return np.array([known.index(given[0])], np.float64)
        index = {label: k for k, label in enumerate(known)}
        return np.array([index[label] for label in given], np.float64)
    except (KeyError, ValueError):
        at = [label in known for label in given].index(False)
        raise ValueError(f"y has {given[at]!r} at index {at}; the classes are {known}") from None


def _require_whole_numbers(y: Array, name: str) -> None:
    _checks.finite(y, name)
    if (fractional := y != np.floor(y)).any():
        at = _checks.first_index(fractional)
        raise ValueError(f"{name} must hold class labels, not continuous values: {y[at]} at {at}")


def sample_weights(sample_weight: ArrayLike | None, rows: int, *, all_zero: bool = False) -> Array:
    """Return a weight for each row, or `NO_WEIGHTS`."""
    if sample_weight is None:
        return NO_WEIGHTS
    result = _checks.array(sample_weight, "sample_weight", ndim=(0, 1), dtype=np.float64)
    if not result.ndim:
        result = np.full(rows, result)
    if len(result) != rows:
        raise ValueError(f"sample_weight must have {rows} entries, as X has, not {len(result)}")
    if result.min() < 0:
        at = _checks.first_index(result < 0)
        raise ValueError(f"sample_weight must not be negative: index {at} is {result[at]}")
    if not (all_zero or result.any()):
        raise ValueError("sample_weight must not be all zero")
    return result


def class_factors(class_weight: Any, classes: Array, totals: Array | None) -> Array:
    """Return the factor of each class. "balanced" evens out their `totals`, if those are known."""
    if isinstance(class_weight, Mapping):
        known = classes.tolist()
        unknown = [label for label in class_weight if label not in known]
        if unknown and not all(label in class_weight for label in known):
            raise ValueError(f"class_weight names {unknown}, but the classes are {known}")
        given = [class_weight.get(label, 1.0) for label in known]
        return np.array([_checks.number(factor, "class_weight", at_least=0) for factor in given])
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    if totals is None:
        raise ValueError("class_weight='balanced' needs all the labels; give partial_fit a dict")
    return np.asarray(totals.mean() / np.where(totals > 0, totals, np.inf))


def class_weights(
    class_weight: Any, classes: Array, codes: Array, sample_weight: ArrayLike | None
) -> Array:
    """Return each row's own weight times that of its class, or `NO_WEIGHTS`."""
    weights = sample_weights(sample_weight, len(codes))
    if class_weight is None and not len(weights):
        return weights
    totals = np.bincount(codes, weights if len(weights) else None, len(classes))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals)
        weights = factors[codes] * weights if len(weights) else factors[codes]
        totals = totals * factors
    if np.count_nonzero(totals) < 2:
        raise ValueError("sample_weight and class_weight must leave 2 classes a weight above zero")
    return weights


def require_model_size(outputs: int, columns: int) -> None:
    """Refuse a model that cannot fit in memory."""
    if outputs * columns > MAX_COEFFICIENTS:
        raise ValueError(
            f"{outputs} classes or targets of {columns} features make more than the "
            f"{MAX_COEFFICIENTS:,} coefficients allowed"
        )
