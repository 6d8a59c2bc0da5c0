"""Error rates in flat fading: the mean of the rates over AWGN at sigma / sqrt(g).

The integral is taken over u = ln(g / sigma^2) by the trapezoidal rule, whose error on such smooth,
decaying integrands falls exponentially with the step (Trefethen and Weideman, 2014). All SNRs put
their nodes on one lattice in u, so they share most of the rates over AWGN.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer._fading import GainLaw
from fastinfer.constellations import Constellation

_TAIL = 1e-9  # the share of the integral that the nodes may leave out
_STEP = 0.4  # in deviations of ln g, or in nepers if those are smaller; it keeps eight digits
# MAP regions vanish one by one as the noise grows, and each puts a kink in the rates.
_STEP_WITH_PRIORS = 0.05
_MAX_K_FACTOR = 1e12  # past this the fading changes no digit, and the lattice would overflow


def average(
    c: Constellation, law: GainLaw, sigmas: Array, over_awgn: Callable[[Array], Array]
) -> Array:
    """Return the mean of ``over_awgn(sigma / sqrt(g))``, a row for each of `sigmas`."""
    law = law._replace(scale=max(law.scale, law.line_of_sight / _MAX_K_FACTOR))
    nodes, weights = zip(*(_quadrature(c, law, sigma) for sigma in sigmas), strict=True)
    distinct, places = np.unique(np.concatenate(nodes), return_inverse=True)
    terms = np.concatenate(weights)[:, None] * over_awgn(np.exp(-distinct / 2))[places]
    starts = np.cumsum([0, *map(len, nodes[:-1])])
    return np.add.reduceat(terms, starts)


def _quadrature(c: Constellation, law: GainLaw, sigma: float) -> tuple[Array, Array]:
    """Return the nodes u, and their weights p(g) dg."""
    # Rates fall as exp(-a g) times a slower factor, so the integrand follows the tilted law.
    a = (c.min_distance / sigma) ** 2 / 8
    tilted = law.tilted(a)
    deviation = math.sqrt(tilted.scale * (tilted.mean + tilted.line_of_sight)) / tilted.mean
    halvings = max(math.ceil(-math.log2(deviation)), 0)  # so that finer lattices hold coarser ones
    step = (_STEP if c.equiprobable else _STEP_WITH_PRIORS) / 2**halvings
    # That slower factor is at most 1, and the closest pair gives it about its prior.
    ends = np.log(_support(tilted, _TAIL * c.priors.min())) - 2 * math.log(sigma)
    nodes = step * np.arange(math.floor(ends[0] / step), math.ceil(ends[1] / step) + 1)
    gains = np.exp(nodes + 2 * math.log(sigma))
    log_masses = special.log_softmax(_log_density(tilted, gains) + nodes)  # dg = g du
    return nodes, np.exp(log_masses + a * gains + law.log_laplace(a))


def _support(law: GainLaw, tail: float) -> tuple[float, float]:
    """Return gains below and above which the law has at most about `tail` each."""
    tail = max(tail, 1e-100)
    low = law.scale * special.gammaincinv(law.shape, tail)
    scatter = math.sqrt(law.scale * special.gammainccinv(law.shape, tail))
    sight = math.sqrt(law.line_of_sight)
    return max(low, max(sight - scatter, 0) ** 2), (sight + scatter) ** 2


def _log_density(law: GainLaw, gains: Array) -> Array:
    """Return ln p(g) up to a constant: the gamma law's, or with a line of sight Rice's."""
    amplitudes, sight = np.sqrt(gains / law.scale), math.sqrt(law.line_of_sight / law.scale)
    bessel = np.log(special.i0e(2 * amplitudes * sight))
    return np.asarray((law.shape - 1) * np.log(gains) - np.square(amplitudes - sight) + bessel)
