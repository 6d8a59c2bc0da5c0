"""What the columns of a table of points mean. Each is accounted for, or the table is refused."""

import re

import numpy as np

from fastinfer._checks import Array
from fastinfer.constellations import Constellation

_ROLES = {  # by a name's letters and digits; coordinates come in this order
    "i": r"i|x|re|real|realpart|inphase",
    "q": r"q|y|im|imag|imaginary|imaginarypart|quadrature",
    "z": r"z",
    "w": r"w",
    "axis": r"(x|s|dim|i|q|re|im)?\d+|[xy][iq]",
    "point": r"(point|value|level)s?",
    "prior": r"p|prob|probability|priors?|pmf|weights?",
    "label": r"labels?|bits|symbol",
    "index": r"|n|k|no|id|idx|index|unnamed0",  # it orders the rows only if no label does
    "polar": r"r|rho|radius|mag|magnitude|amplitude|abs|phi|theta|phase|angle|arg",
}
_KNOWN = "i,q (or x,y or real,imag), or x1,x2,x3,..., or point; and then label and prior"
ADD_A_HEADER = f"give a point a row, and add a header: {_KNOWN}"
_MAX_ROUNDING = 0.02  # of the sum of the priors


def role_of(name: str) -> str | None:
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, letters)), None)


def known_role(name: str) -> str:
    role = role_of(name)
    if role is None or role == "polar":
        raise ValueError(f"the header has {name!r}, but the names known are {_KNOWN}")
    return role


def named(roles: list[str], values: Array) -> Constellation:
    """Return the constellation of a table whose header gives these `roles`."""
    columns: dict[str, list[Array]] = {}
    for role, column in zip(roles, values.T, strict=True):
        columns.setdefault(role, []).append(np.real_if_close(column))
    indices, priors = columns.pop("index", []), columns.pop("prior", [])
    order = label_order(columns.pop("label", indices))
    axes = [column for role in _ROLES for column in columns.get(role, [])]
    is_one_each = len(axes) == len(columns) > 0 and not columns.keys() & {"axis", "point"}
    if len(priors) > 1 or not (is_one_each or len(axes) == 1 or [*columns] == ["axis"]):
        raise ValueError(f"the header must name each coordinate once: {_KNOWN}")
    shares = _unrounded(priors[0][order]) if priors else None
    return Constellation(np.column_stack(axes)[order], priors=shares)


def unnamed(values: Array) -> Constellation:
    """Return the constellation of a table with no header, if all its columns are coordinates."""
    rows, width = values.shape
    if rows == 1 or width == 1:
        # The coordinates of a symmetric set repeat far more than its points do.
        if np.isrealobj(values) and 2 * len(np.unique(values)) < values.size:
            raise ValueError(f"these may be levels or pairs of coordinates; {ADD_A_HEADER}")
        return Constellation(values.ravel())
    if width > rows or np.iscomplexobj(values):
        raise ValueError(f"a row may be one point or several; {ADD_A_HEADER}")
    # Labels, bits, priors, magnitudes and angles are never negative. Where coordinates are not
    # either, they share one scale.
    unsigned, peaks = (values >= 0).all(axis=0), values.max(axis=0)
    is_alike = unsigned.all() and peaks.max() <= 2 * peaks[peaks > 0].min(initial=np.inf)
    for k in np.flatnonzero(unsigned & values.any(axis=0)):
        is_priors = values[:, k].all() and abs(values[:, k].sum() - 1) < _MAX_ROUNDING
        stands_out = not is_alike or _sorted_by(values[:, k]) is not None
        if is_priors or (stands_out and values.size > 6):
            raise ValueError(f"column {k + 1} may be no coordinate; {ADD_A_HEADER}")
    return Constellation(values)


def label_order(label_columns: list[Array]) -> Array | slice:
    """Return the rows in the order of their labels, on which all these columns must agree."""
    orders = [_sorted_by(column) for column in label_columns]
    if any(order is None or (order != orders[0]).any() for order in orders):
        raise ValueError("the labels must be one set, which numbers the rows in decimal or bits")
    return next((order for order in orders if order is not None), slice(None))


def _sorted_by(column: Array) -> Array | None:
    """Return the order of the rows if the column numbers them: from 0, from 1, or in bits."""
    numbers = np.arange(len(column))
    spellings = numbers, numbers + 1, [float(f"{k:b}") for k in numbers]
    return column.argsort() if any(np.array_equal(np.sort(column), x) for x in spellings) else None


def _unrounded(priors: Array) -> Array:
    """Rescale priors whose sum misses 1 by no more than their last decimal explains."""
    decimals = next((k for k in range(9) if (priors.round(k) == priors).all()), 9)
    slack = min((len(priors) + 1) * 10.0**-decimals, _MAX_ROUNDING)  # some tables cut digits off
    return priors / priors.sum() if abs(priors.sum() - 1) <= slack else priors
