"""Monte Carlo error rates, the obvious way. `points` is (M, D) and real."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastinfer.reference.detection import slicer

Array = NDArray[Any]

_BATCH, _TABLE = 1 << 14, 1 << 16  # symbols, and float64 metrics, that stay in the cache


def philox(counter: list[int], key: list[int]) -> list[int]:
    """Return Philox4x32-10 (Salmon et al., 2011) of four counter words and two key words."""
    a, b, c, d = counter
    key0, key1 = key
    for _ in range(10):
        p_high, p = divmod(a * 0xD2511F53, 2**32)
        q_high, q = divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = q_high ^ b ^ key0, q, p_high ^ d ^ key1, p
        key0, key1 = (key0 + 0x9E3779B9) % 2**32, (key1 + 0xBB67AE85) % 2**32
    return [a, b, c, d]


def gaussian_pair(u: Array, word: Array) -> Array:
    """Box-Muller, as x + jy. The top bit of `word` picks a half-turn and the rest an angle."""
    angle = np.pi * ((word * 2.0**-31 + 0.5) % 1 - 0.5 + (word >> 31))
    return np.asarray(np.sqrt(-2 * np.log(u)) * np.exp(1j * angle))


def direct(
    points: Array,
    priors: Array,
    n0: float,
    symbols: int,
    rng: np.random.Generator,
    *,
    k: float | None = None,
    block: int = 1,
) -> tuple[int, int]:
    """Count the MAP rule's symbol and bit errors; `k` is the Rician factor of any fading.

    It works in float32, on batches that stay in the cache, and slices equally likely points.
    """
    points, is_uniform = points.astype(np.float32), np.ptp(priors) == 0
    nearest, log_priors = slicer(points), np.log(priors).astype(np.float32)
    batch = block * max(_BATCH // block, 1)
    symbol_errors = bit_errors = 0
    for start in range(0, symbols, batch):
        n = min(batch, symbols - start)
        sent = (
            rng.integers(len(points), size=n)
            if is_uniform
            else rng.choice(len(points), n, p=priors)
        )
        sigma: Any = np.float32(np.sqrt(n0 / 2))
        if k is not None:  # dividing by the gain leaves it in the noise
            sigma = sigma / np.sqrt(_power_gains(k, -(-n // block), rng)).repeat(block)[:n, None]
        z = rng.standard_normal((n, points.shape[1]), np.float32)
        z *= sigma
        z += points.take(sent, axis=0)
        if is_uniform:
            decided = nearest(z)
        else:  # the MAP rule maximises z . s - |s|^2 / 2 + sigma^2 ln p
            offsets = sigma**2 * log_priors - np.square(points).sum(axis=1) / 2
            decided = (z @ points.T + offsets).argmax(axis=1)
        wrong_bits = np.bitwise_count(decided ^ sent)
        symbol_errors += int(np.count_nonzero(wrong_bits))
        bit_errors += int(wrong_bits.sum(dtype=np.uint32))
    return symbol_errors, bit_errors


def _power_gains(k: float, count: int, rng: np.random.Generator) -> Array:
    if k == 0:
        return rng.standard_exponential(count, np.float32) + np.float32(1e-30)
    x, y = rng.standard_normal((2, count), np.float32)
    return np.asarray(((x + (2 * k) ** 0.5) ** 2 + y**2) / (2 * k + 2))


def importance(
    points: Array, priors: Array, n0: float, draws: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each draw's unbiased estimate of the symbol errors and bit errors per symbol.

    This is ALOE (Owen, Maximov and Chertkov, arXiv:1710.06965): pick a pair (i, j) by its share of
    the bound, draw noise under which j beats i, and divide the bound by the number that beat i.
    """
    sigma = np.sqrt(n0 / 2)
    i, j = np.nonzero(~np.eye(len(points), dtype=bool))
    distances = np.linalg.norm(points[j] - points[i], axis=1)
    pairwise_error = special.ndtr(
        -distances / (2 * sigma) - sigma / distances * np.log(priors[i] / priors[j])
    )
    union_bound = priors[i] @ pairwise_error
    shares = priors[i] * pairwise_error / union_bound
    pairs = np.arange(len(i)).repeat(rng.multinomial(draws, shares))
    directions = (points[j] - points[i]).T / distances
    offsets = (np.square(points).sum(axis=1) - n0 * np.log(priors))[:, None] / 2
    nearest = slicer(points) if np.ptp(priors) == 0 else None
    weights, wrong_bits = np.empty((2, draws))
    batch = max(_TABLE // len(points), 256)
    for start in range(0, draws, batch):  # each draw is a column
        pair = pairs[start : start + batch]
        sent, toward = i.take(pair), directions.take(pair, axis=1)
        noise = rng.standard_normal(toward.shape)
        beyond = -special.ndtri(rng.random(len(pair)) * pairwise_error.take(pair))
        noise += toward * (beyond - (noise * toward).sum(axis=0))
        z = points.T.take(sent, axis=1) + sigma * noise
        metrics = points @ z
        metrics -= offsets
        beaten_by = (metrics > metrics[sent, np.arange(len(pair))]).sum(axis=0, dtype=np.uint16)
        decided = nearest(z.T) if nearest else metrics.argmax(axis=0)
        weights[start : start + batch] = union_bound / np.maximum(beaten_by, 1)
        wrong_bits[start : start + batch] = np.bitwise_count(decided ^ sent)
    return weights, weights * wrong_bits
