"""Monte Carlo error rates, the obvious way. `points` is (M, D) and real."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]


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
    """Count the MAP rule's symbol and bit errors; `k` is the Rician factor of any fading."""
    sent = rng.choice(len(points), symbols, p=priors)
    gain = np.ones((symbols, 1))
    if k is not None:
        blocks = (symbols + block - 1) // block
        scatter = rng.standard_normal((blocks, 2)) @ [1, 1j] / np.sqrt(2)
        gain = np.abs(np.sqrt(k) + scatter).repeat(block)[:symbols, None] / np.sqrt(k + 1)
    z = gain * points[sent] + np.sqrt(n0 / 2) * rng.standard_normal((symbols, points.shape[1]))
    # The MAP rule minimises |z - h s|^2 - N0 ln p, of which |z|^2 is common to all.
    metrics = gain**2 * np.square(points).sum(axis=1) - 2 * gain * z @ points.T
    decided = (metrics - n0 * np.log(priors)).argmin(axis=1)
    return int(np.count_nonzero(decided != sent)), int(np.bitwise_count(decided ^ sent).sum())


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
    pair = rng.choice(len(i), draws, p=priors[i] * pairwise_error / union_bound)
    sent = i[pair]
    toward = (points[j[pair]] - points[i[pair]]) / distances[pair, None]
    noise = rng.standard_normal(toward.shape)
    beyond = -special.ndtri(rng.random(draws) * pairwise_error[pair])
    noise += toward * (beyond - (noise * toward).sum(axis=1))[:, None]
    z = points[sent] + sigma * noise
    metrics = np.square(z[:, None] - points).sum(axis=2) - n0 * np.log(priors)
    beaten_by = (metrics < metrics[np.arange(draws), sent, None]).sum(axis=1)
    weights = union_bound / beaten_by
    return weights, weights * np.bitwise_count(metrics.argmin(axis=1) ^ sent)
