"""Kernels of `fastinfer.roc`.

- `partition`, `argsort`: move scores into bins, classes and order.
- `mann_whitney_cells`, `mann_whitney_merge`: count concordant pairs, without and with sorting.
- `curve`: sweep a threshold down the sorted scores.
- `groups`: number the groups, and count the pairs within small ones.
- `class_sums`: sum over each class.

A pair of a positive and a negative is concordant if the positive scores higher. Mann and Whitney's
U counts such pairs, and half of the tied ones. The kernels count 2U, which is an integer. A score's
doubled placement is that count over its own pairs (DeLong, DeLong and Clarke-Pearson 1988).

Where a kernel takes `n_negatives`, that many negatives come first, and then the positives. Indices
are cast to `uint64` in hot loops, which spares Numba's test for a negative index.
"""
