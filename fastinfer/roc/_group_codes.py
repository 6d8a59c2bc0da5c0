"""Read `groups`: give each sample the number of its group, in the groups' sorted order."""

import functools
import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import groups as kernels
from fastinfer.roc import _sizes

_PROBES = 1 << 12  # among so many rows, even a million shared objects show a repeat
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
    codes, ranks = _number_objects(groups) if groups.dtype.kind in "OT" else _number_values(groups)
    for rows in _parallel.spans(len(groups), _sizes.CHUNK):
        codes[rows] = ranks.take(codes[rows])
    return codes, int(ranks.max()) + 1


def _number_objects(groups: Array) -> tuple[Array, Array]:
    """Return a number for each sample, and the rank of each number's group. Ranks may repeat."""
    codes, objects = np.arange(len(groups), dtype=np.uint32), groups
    probes = groups[:_PROBES].tolist()
    if len(set(map(id, probes))) < len(probes) and groups.dtype.kind == "O":
        # A categorical column repeats the same objects, and addresses are quicker to hash.
        rows = codes
        codes, addresses = _number_by_bytes(np.frombuffer(groups.tobytes(), np.intp))
        members = np.empty(len(addresses), np.intp)
        members[codes] = rows
        objects = groups[members]
    numbers: dict[Any, int] = defaultdict(itertools.count().__next__)
    chunks = (objects[span].tolist() for span in _parallel.spans(len(objects), _sizes.CHUNK))
    numbered = [np.fromiter(map(numbers.__getitem__, chunk), np.intp) for chunk in chunks]
    found = list(numbers)
    try:
        _checks.present(np.fromiter(found, object), "groups")
    except ValueError:
        _checks.present(groups.astype(object), "groups")  # again, to name the index
    try:
        order = sorted(range(len(found)), key=found.__getitem__)
    except TypeError as error:
        raise TypeError(f"groups must be of one kind, which can be sorted: {error}") from None
    return codes, np.argsort(order)[np.concatenate(numbered)]


def _number_values(groups: Array) -> tuple[Array, Array]:
    """Like `_number_objects`, for values of fixed width."""
    if groups.dtype.kind == "c":
        raise TypeError(f"groups must hold real numbers, text or dates, not {groups.dtype}")
    codes, found = _number_by_bytes(groups)
    if (found != found).any():
        _checks.present(groups, "groups")  # names a NaN; dates have NaT
        at = _checks.first_index(groups != groups)
        raise ValueError(f"groups has a missing value ({groups[at]}) at index {at}")
    unique = functools.partial(np.unique, found, return_inverse=True)
    return codes, _parallel.interruptibly(unique, _OPERATIONS_TO_SORT * len(found))[1]


def _number_by_bytes(values: Array) -> tuple[Array, Array]:
    """Return a number for each value, the same where the bytes are; and each number's value."""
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
    return codes, known[:n_known].view(values.dtype).ravel()
