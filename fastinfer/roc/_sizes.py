"""How the work is cut up. All sizes count scores, and none changes a result beyond rounding.

Read them as ``_sizes.NAME``, so that the tests can shrink them.
"""

# Scores converted and binned at a time: more spread Python's overhead, fewer stay in the cache.
CHUNK = 1 << 17
# The size that a part aims for: smaller parts sort faster, but scattering into more is slower.
PART = 1 << 15
# Up to this size the data fit the cache, and partitioning costs more than it saves.
MAX_SINGLE_PART = 1 << 18
# The same for a selection, which is linear in any case and so gains only on far more data.
MAX_SINGLE_PART_TO_SELECT = 1 << 24
# The same for counting pairs, where one class is so small that its table of cells fits the cache.
MAX_SINGLE_PART_TO_COUNT = 1 << 21
# A thread's task: a few milliseconds of sorting, or of counting, which repays starting it.
SORTING_TASK = 3 << 17
COUNTING_TASK = 1 << 21
# Ties can make a part of any size. Past this one, work on it would hold up Ctrl-C.
MAX_UNINTERRUPTED_PART = 1 << 23
# Up to this size one kernel tries the whole AUC. That halves the time of an average over many
# small problems; on more scores it saves little, and a failed try wastes more.
MAX_ONE_KERNEL_AUC = 1 << 12
# Columns up to this long are taken together, as groups, which spares a call for each.
MAX_SHORT_COLUMN = 1 << 8
