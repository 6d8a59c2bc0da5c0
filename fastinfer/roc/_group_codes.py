"""Read `groups`: give each sample the number of its group, in the groups' sorted order."""

import functools
import math

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import groups as kernels
from fastinfer.roc import _sizes

_OPERATIONS_TO_SORT = 1000  # for each group; an upper estimate, for `_parallel.interruptibly`


def group_codes(groups: Array) -> tuple[Array, int]:
    """Return a new array of numbers that rise with the groups, and a bound on them.

    Some numbers may have no group.
    """
    if groups.dtype.kind in "iu":
        low, high = groups.min(), groups.max()
        if (span := int(high) - int(low) + 1) <= len(groups):
            codes = np.empty(len(groups), np.uint32)
            # The difference fits, so it is right even where the operands wrap.
            return np.subtract(groups, low, out=codes, dtype=np.uint32, casting="unsafe"), span
    if groups.dtype.kind == "T":
        groups = groups.astype(object)
    codes, n_codes = _number_by_bytes(groups)
    members = np.empty(n_codes, np.intp)  # one sample of each code
    for rows in _parallel.spans(len(groups), _sizes.CHUNK):
        members[codes[rows]] = np.arange(rows.start, rows.stop)
    # Equal values, such as two objects or the two zeros, may have had different bytes.
    ranks = _ranks(groups[members], groups).astype(np.uint32)
    for rows in _parallel.spans(len(groups), _sizes.CHUNK):
        codes[rows] = ranks.take(codes[rows])
    return codes, int(ranks.max()) + 1


def _number_by_bytes(values: Array) -> tuple[Array, int]:
    """Return a number for each value, the same where the bytes are; and how many there are."""
    word = np.dtype(f"u{math.gcd(values.itemsize, 8)}")
    width = values.itemsize // word.itemsize
    hash_rows, number_rows = kernels.hash_rows(word), kernels.number_rows(word)
    table, known, n_known = np.zeros(0, np.uint32), np.empty((0, width), word), 0

    def number(words: Array, n_before: int, codes: Array) -> int:
        hashes = np.empty(len(words), np.uint64)
        hash_rows(words, hashes)
        return number_rows(words, hashes, table, known, n_before, codes)

    codes = np.empty(len(values), np.uint32)
    for rows in _parallel.spans(len(values), _sizes.CHUNK):
        needed = n_known + rows.stop - rows.start
        if needed > len(known):  # start a larger table, which stays at most half full
            old, room = known[:n_known], 1 << needed.bit_length()
            table, known = np.zeros(2 * room, np.uint32), np.empty((room, width), word)
            for span in _parallel.spans(n_known, _sizes.CHUNK):
                number(old[span], span.start, np.empty(len(old[span]), np.uint32))
        words = np.frombuffer(values[rows].tobytes(), word).reshape(-1, width)
        n_known = number(words, n_known, codes[rows])
    return codes, n_known


def _ranks(values: Array, groups: Array) -> Array:
    """Return the dense ranks of `values`, which hold each of the `groups` at least once."""
    if values.dtype.kind == "O":
        found = set(values)
        try:
            _checks.present(np.fromiter(found, object), "groups")
        except ValueError:
            _checks.present(groups, "groups")  # again, to name the index
        try:
            rank_of = {value: rank for rank, value in enumerate(sorted(found))}
        except TypeError as error:
            raise TypeError(f"groups must be of one kind, which can be sorted: {error}") from None
        return np.fromiter(map(rank_of.__getitem__, values), np.intp, len(values))
    if values.dtype.kind == "c":
        raise TypeError(f"groups must hold real numbers, text or dates, not {values.dtype}")
    if (values != values).any():
        _checks.present(groups, "groups")  # names a NaN; dates have NaT
        at = _checks.first_index(groups != groups)
        raise ValueError(f"groups has a missing value ({groups[at]}) at index {at}")
    unique = functools.partial(np.unique, values, return_inverse=True)
    return np.asarray(_parallel.interruptibly(unique, _OPERATIONS_TO_SORT * len(values))[1])
