"""Print the median and the 99.9th percentile of the time that one 160-sample block takes."""

import time

import numpy as np

from fastinfer.adaptive import LMS, NLMS

BLOCK, TAPS, CALLS = 160, 1024, 20_000


def block_times(f, dtype):
    """Return the seconds that each call of a stream takes."""
    x, d = np.random.default_rng(0).standard_normal((2, 100, BLOCK)).astype(dtype)
    out, seconds = (np.empty_like(d[0]), np.empty_like(d[0])), np.empty(CALLS)
    f.compile(dtype)
    for call in range(CALLS):
        x_block, d_block = x[call % len(x)], d[call % len(d)]
        start = time.perf_counter()
        f.process(x_block, d_block, out=out)
        seconds[call] = time.perf_counter() - start
    return seconds


if __name__ == "__main__":
    print("| Filter | dtype | Median (us) | 99.9th percentile (us) |\n|---|---|---|---|")
    for dtype in "float32", "float64":
        for f in LMS(TAPS, 1e-4), NLMS(TAPS):
            median, tail = 1e6 * np.percentile(block_times(f, dtype), [50, 99.9])
            print(f"| {type(f).__name__} | {dtype} | {median:.1f} | {tail:.1f} |")
