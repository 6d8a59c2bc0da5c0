"""What a trial returns: three kinds of quantity, each checked and summed a batch at a time.

A mean's sums are whole numbers, in which `ONE` stands for 1. Only the sums within one batch are
rounded, so batches merge exactly, in any grouping.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import batch_sums
from fastinfer._stored import Stored
from fastinfer.montecarlo._engine.tally import Sums, Tally

_FRACTION_BITS = 100  # kept of a batch's sums, below its largest value
_UNIT_BITS = _FRACTION_BITS - batch_sums.MIN_EXPONENT
ONE = 1 << _UNIT_BITS
MAX_OUT_OF = 10**15


@dataclass(frozen=True, eq=False)
class Errors(Stored):
    """The errors in each trial of a `sweep`, such as the wrong bits of each frame.

    The quantity is the rate ``mean(counts) / out_of``. Its interval takes the trials as
    independent, and lets the errors within one depend on each other.

    Parameters
    ----------
    counts : array_like, shape (n,)
        The errors in each trial: whole numbers from 0 to `out_of`.
    out_of : int
        The most errors that a trial can have. It may differ between the points of a grid.

    Examples
    --------
    >>> from fastinfer.montecarlo import Errors, sweep
    >>> def frames(rng, n, *, p):
    ...     return {"ber": Errors(rng.binomial(100, p, n), out_of=100)}
    >>> print(sweep(frames, {"p": [0.1, 0.2]}, rng=1)["ber"].value.round(2))
    [0.1 0.2]
    """

    counts: ArrayLike
    out_of: int


class Kind(NamedTuple):
    """What a quantity is. Every batch of a point must agree on it."""

    name: str  # "booleans", "Errors" or "numbers"
    out_of: int | None  # None for a mean

    def __str__(self) -> str:
        return f"Errors out of {self.out_of}" if self.name == "Errors" else self.name


_BOOLEANS, _NUMBERS = Kind("booleans", 1), Kind("numbers", None)


def tally_batch(output: Any, size: int) -> Tally:
    """Check and sum what one call of a trial returned. `Sums.events` counts the nonzero trials."""
    if not isinstance(output, Mapping) or not output:
        found = "an empty one" if isinstance(output, Mapping) else type(output).__name__
        raise TypeError(f'it must return a dict such as {{"ber": errors}}, not {found}')
    sums, kinds = {}, {}
    for name, values in output.items():
        if not isinstance(name, str):
            raise TypeError(f"its keys must be text, not {name!r}")
        kinds[name], sums[name] = _summed(values, size, repr(name))
    return Tally(size, sums, kinds)


def require_same_kinds(kinds: Mapping[str, object], before: Mapping[str, object]) -> None:
    if kinds.keys() != before.keys():
        raise ValueError(f"it returned the quantities {list(kinds)}, and {list(before)} before")
    for name, kind in kinds.items():
        if kind != before[name]:
            raise ValueError(f"{name!r} holds {kind}, and held {before[name]} before")


def _summed(values: Any, size: int, name: str) -> tuple[Kind, Sums]:
    if isinstance(values, Errors):
        out_of = _checks.integer(values.out_of, f"out_of of {name}", 1, MAX_OUT_OF)
        counts = _one_for_each_trial(values.counts, size, name)
        return Kind("Errors", out_of), _sum_counts(counts, out_of, name)
    values = _one_for_each_trial(values, size, name)
    if values.dtype.kind == "b":
        hits = int(np.count_nonzero(values))
        return _BOOLEANS, Sums(hits, hits, hits)
    return _NUMBERS, _sum_numbers(values, name)


def _one_for_each_trial(values: ArrayLike, size: int, name: str) -> Array:
    array = _checks.unmasked(values, name)
    if array.shape != (size,):
        raise ValueError(
            f"{name} must have the shape ({size},), with a value for each trial, not {array.shape}"
        )
    return array


def _sum_counts(counts: Array, out_of: int, name: str) -> Sums:
    failed, total, squares, largest, smallest = _sum_numbers(counts, name)
    has_fraction = counts.dtype.kind not in "biu" and (np.rint(counts) != counts).any()
    if has_fraction or smallest < 0 or largest > out_of << _UNIT_BITS:
        counts = counts.astype(np.float64)
        at = _checks.first_index((counts % 1 != 0) | (counts < 0) | (counts > out_of))
        raise ValueError(
            f"{name} has a count of {counts[at]:.15g} at index {at}; counts must be whole numbers "
            f"from 0 to out_of={out_of}"
        )
    return Sums(failed, total >> _UNIT_BITS, squares >> 2 * _UNIT_BITS, largest >> _UNIT_BITS)


def _sum_numbers(values: Array, name: str) -> Sums:
    numbers = _checks.array(values, name, dtype=np.float64, scan=False)
    nonzero, exponent, low, high, excess, excess_squares = batch_sums.summer()(numbers)
    if not math.isfinite(excess):
        _checks.finite(numbers, name)
    scale, size = 2.0**_FRACTION_BITS, len(numbers)
    base, above = int(low * scale), int(excess * scale)
    total = size * base + above
    squares = size * base * base + 2 * base * above + int(excess_squares * scale * scale)
    shift = exponent - batch_sums.MIN_EXPONENT
    return Sums(
        nonzero, total << shift, squares << 2 * shift, int(high * scale) << shift, base << shift
    )


class QuantityRecords:
    """How a checkpoint holds a sweep's tally: each sum as an exact fraction, in text."""

    observations = "trials"

    def to_record(self, tally: Tally) -> dict[str, Any]:
        quantities = {}
        for name, sums in tally.sums.items():
            kind = tally.kinds[name]
            quantities[name] = {"kind": kind.name, "out_of": kind.out_of, "nonzero": sums.events}
            for field, unit in _units(kind).items():
                quantities[name][field] = str(Fraction(getattr(sums, field), unit))
        return {"trials": tally.observations, "quantities": quantities}

    def from_record(self, record: Mapping[str, Any]) -> Tally:
        sums, kinds = {}, {}
        for name, own in record["quantities"].items():
            kinds[name] = kind = Kind(own["kind"], own["out_of"])
            fields = {key: int(Fraction(own[key]) * unit) for key, unit in _units(kind).items()}
            sums[name] = Sums(events=own["nonzero"], **fields)
        return Tally(record["trials"], sums, kinds)

    def is_blank(self, record: Mapping[str, Any]) -> bool:
        return record.get("trials") == 0


def _units(kind: Kind) -> dict[str, int]:
    unit = ONE if kind.out_of is None else 1
    return {"total": unit, "squares": unit * unit, "largest": unit, "smallest": unit}
