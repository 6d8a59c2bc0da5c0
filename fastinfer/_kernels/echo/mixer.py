"""Which of a path's two filters is better, and whether the path explains the microphone at all.

The mix m minimises the smoothed energy of (1 - m) e_slow + m e_fast (Arenas-Garcia,
Figueiras-Vidal and Sayed, 2006, combine filters so). Each block counts relative to its own
energy, so a loud one cannot outvote the next second, and nothing here has a unit.

The score is the smoothed ln(microphone energy / error energy). A path is trusted, and its estimate
subtracted, from when the score is clearly positive until it is clearly negative. For a moment a
filter can predict one voice's vowel from another's, so a low score needs the search to confirm it.
"""

import math

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import (
    fma,
    lanes,
    load,
    load_partial,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.state import (
    ECHO_ESTIMATE,
    ERROR,
    FAST,
    MIXED_ECHO,
    SLOW,
    TINY,
    Path,
    Row,
    block_size,
    load_pair,
    store_pair,
)


@borrowing
def mix_estimates(path: Path) -> None:
    """Fill `MIXED_ECHO` with what the output is to take of this block's two estimates."""
    scalars, rows = path.scalars, path.rows
    share = scalars.trusted * (1 - scalars.muted)
    for n in range(0, block_size(path), lanes(rows)):
        slow, fast = load_pair(rows[ECHO_ESTIMATE], n)
        echo = fma(fast - slow, scalars.mix, slow)
        # The bound also turns a NaN into a number, should a filter ever overflow.
        store(rows[MIXED_ECHO], n, maximum(minimum(echo, 2), -2) * share)


@borrowing
def form_errors(path: Path, mic: Row) -> tuple[float, float, float]:
    """Fill both rows of `ERROR`. Return the energies of e_slow, e_fast and their difference."""
    rows, zero = path.rows, splat(np.float32(0))
    slow = fast = gap = zero
    for n in range(0, len(mic), lanes(rows)):
        slow_echo, fast_echo = load_pair(rows[ECHO_ESTIMATE], n)
        e_slow, e_fast = load(mic, n) - slow_echo, load(mic, n) - fast_echo
        store_pair(rows[ERROR + SLOW], n, zero, e_slow)
        store_pair(rows[ERROR + FAST], n, zero, e_fast)
        slow = fma(e_slow, e_slow, slow)
        fast = fma(e_fast, e_fast, fast)
        gap = fma(e_slow - e_fast, e_slow - e_fast, gap)
    return np.float64(total(slow)) + TINY, np.float64(total(fast)) + TINY, np.float64(total(gap))


@borrowing
def update(path: Path, mic: Row, slow: float, fast: float, gap: float) -> None:
    """Take a block's energies, and set the mix and the trust for the next block."""
    scalars, both = path.scalars, slow + fast
    d, e_slow, e_fast, e = _difference_energies(path, mic)
    # The bound keeps a click from ending the trust, and a deep score from hiding a jump for long.
    reduction = min(max(math.log(d / e), -2 * tuning.SURE_SCORE), 2 * tuning.SURE_SCORE)
    scalars.score += tuning.SYLLABLE_RATE * (reduction - scalars.score)
    if scalars.score > (tuning.TRUST_SCORE if scalars.confirmed else tuning.SURE_SCORE):
        scalars.trusted = 1
    elif scalars.score < -tuning.TRUST_SCORE:
        scalars.trusted = scalars.confirmed = 0
    advantage = (e_slow - e_fast) / (e_slow + e_fast)
    scalars.fast_advantage += tuning.SYLLABLE_RATE * (advantage - scalars.fast_advantage)

    # The error's energy is slow - m (slow - fast + gap) + m^2 gap.
    numerator = ((slow - fast + gap) / 2 - tuning.FAST_MARGIN * min(slow, fast)) / both
    scalars.mix_numerator += tuning.SYLLABLE_RATE * (numerator - scalars.mix_numerator)
    scalars.mix_denominator += tuning.SYLLABLE_RATE * (gap / both - scalars.mix_denominator)
    scalars.mix = min(max(scalars.mix_numerator / (scalars.mix_denominator + TINY), 0.0), 1.0)


@borrowing
def _difference_energies(path: Path, mic: Row) -> tuple[float, float, float, float]:
    """Return those of the microphone, e_slow, e_fast and their mix, after a high-pass difference.

    An adapting filter can predict hum and rumble from any others, so they are no evidence.
    """
    size, lag = len(mic), len(mic) // tuning.SEARCH_BLOCK
    slow, fast = path.rows[ERROR + SLOW][size:], path.rows[ERROR + FAST][size:]
    mic_sum = slow_sum = fast_sum = mixed_sum = splat(np.float32(TINY))
    for n in range(0, size - lag, lanes(mic)):
        count = size - lag - n
        d = load_partial(mic, n + lag, count) - load_partial(mic, n, count)
        e_slow = load_partial(slow, n + lag, count) - load_partial(slow, n, count)
        e_fast = load_partial(fast, n + lag, count) - load_partial(fast, n, count)
        e = fma(e_fast - e_slow, path.scalars.mix, e_slow)
        mic_sum, mixed_sum = fma(d, d, mic_sum), fma(e, e, mixed_sum)
        slow_sum, fast_sum = fma(e_slow, e_slow, slow_sum), fma(e_fast, e_fast, fast_sum)
    return np.float64(total(mic_sum)), total(slow_sum), total(fast_sum), total(mixed_sum)
