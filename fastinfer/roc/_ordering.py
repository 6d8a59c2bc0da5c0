"""`np.argsort` and `np.partition`, made faster for scores."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.roc import argsort as keyed

# Of about 128 evenly spaced scores, 56 equal ones suggest that half are tied. Probing repays its
# cost from `_MIN_PROBED` scores.
_PROBES, _TIED_PROBES, _MIN_PROBED = 128, 56, 1 << 13


def argsort(scores: Array) -> Array:
    """Sort keys that hold the index, which is several times faster than `np.argsort`."""
    keys = np.empty(len(scores), np.int64)
    index_mask = (1 << len(scores).bit_length()) - 1
    is_sorted = keyed.pack_keys(scores.dtype)(scores, index_mask, keys)
    if not is_sorted:
        keys.sort()
    succeeded = keyed.unpack_keys(scores.dtype)(scores, index_mask, keys)
    return keys if succeeded else scores.argsort()


def select(scores: Array, index: int) -> None:
    """Partition in place about `index`. If half are tied, NumPy sorts faster than it selects."""
    if len(scores) > _MIN_PROBED:
        step = (len(scores) // _PROBES) | 1  # odd, so as not to follow a pattern in the data
        probes = np.sort(scores[::step])
        if (probes[_TIED_PROBES:] == probes[:-_TIED_PROBES]).any():
            scores.sort()
            return
    scores.partition(index)
