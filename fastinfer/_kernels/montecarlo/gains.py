"""The power gains |h|^2 of flat fading, with a mean of 1, as float32.

Each generator takes the `counter` and `step` of `random.draw` and returns two independent gains,
none of which is 0. It reads the key and the three fields that `direct.gain_parameters` sets.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import elementary, random, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, fma, select
from fastinfer._kernels.montecarlo.parameters import (
    FADING,
    GAMMA,
    MORE_NOISE,
    THINNING,
    LinkParameters,
)
from fastinfer._kernels.montecarlo.slicers import Symbol

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_DEEPEST_FADE = np.float32(1e-22)


@borrowing
def any_model(link: LinkParameters, counter: Lanes, step: int) -> tuple[Lanes, Lanes]:
    """Draw from whichever model `link` describes, so that one kernel serves them all."""
    if link.gamma_shape == _ONE:
        return rician(link, counter, step)
    return gamma(link, counter, step)


@borrowing
def rician(link: LinkParameters, counter: Lanes, step: int) -> tuple[Lanes, Lanes]:
    """Draw the power of a complex Gaussian around the line of sight."""
    u, a, v, b = random.draw_polar(link.key, counter, step, FADING)
    return _rician_power(link, u, a), _rician_power(link, v, b)


@inline
def squared_radius(u: Lanes) -> Lanes:
    """Return -2 ln(1 - u), Box-Muller's squared radius with the finest values of u in deep fades.

    For a small u, 1 - u would round them away, so the series 2 u + u^2 stands in.
    """
    return select(u < np.float32(2.0**-10), fma(u, u, u + u), random.minus_two_log(_ONE - u))


@borrowing
def _rician_power(link: LinkParameters, u: Lanes, word: Lanes) -> Lanes:
    x, y = random.on_circle(simd.sqrt(squared_radius(u)) * link.scatter_sigma, word)
    x = x + link.line_of_sight
    return fma(x, x, fma(y, y, _DEEPEST_FADE))


@borrowing
def gamma(link: LinkParameters, counter: Lanes, step: int) -> tuple[Lanes, Lanes]:
    """Draw from the gamma law of shape m. Below 1, Gamma(m) = Gamma(m + 1) u^(1 / m)."""
    m = link.gamma_shape
    first, second = standard_gamma(link.key, counter, step, m + _ONE if m < _ONE else m)
    if m < _ONE:
        u, _, v, _ = random.draw_polar(link.key, counter, step, FADING)
        first = first * elementary.exp(random.minus_two_log(u) * (-_HALF / m))
        second = second * elementary.exp(random.minus_two_log(v) * (-_HALF / m))
    return fma(first, _ONE / m, _DEEPEST_FADE), fma(second, _ONE / m, _DEEPEST_FADE)


@inline
def standard_gamma(key: np.uint64, counter: Lanes, step: int, shape: Any) -> tuple[Lanes, Lanes]:
    """Draw twice at a `shape` of 1 or more, by rejection (Marsaglia and Tsang, 2000)."""
    d = shape - np.float32(1 / 3)
    first = second = simd.splat_like(counter, _ZERO)  # 0 until a lane has accepted a draw
    stream = GAMMA
    while simd.any_lane(simd.minimum(first, second) == _ZERO):
        radius, angle, u, word = random.draw_polar(key, counter, step, stream)
        x, y = random.gaussian_pair(radius, angle)
        first = select(first == _ZERO, _gamma_attempt(d, x, u), first)
        second = select(second == _ZERO, _gamma_attempt(d, y, random.uniform(word)), second)
        stream += np.uint64(1)
    return first * d, second * d


@inline
def _gamma_attempt(d: np.float32, x: Lanes, u: Lanes) -> Lanes:
    """Return v = (1 + x / sqrt(9 d))^3 if ln u < x^2 / 2 + d (1 - v + ln v), and 0 otherwise."""
    root = fma(x, _ONE / simd.sqrt(np.float32(9) * d), _ONE)
    v = simd.maximum(root * root * root, _DEEPEST_FADE)
    threshold = fma(d, (v - _ONE) + (v - _ONE) + random.minus_two_log(v), -x * x)
    return select((root > _ZERO) & (random.minus_two_log(u) > threshold), v, _ZERO)


@borrowing
def kept_errors(link: LinkParameters, symbol: Symbol, bits: Lanes, in_space: bool) -> Lanes:
    """Return a tilted draw's wrong `bits` with the probability of its weight over the greatest.

    That is exp(t (a g - |n|^2 / 2 - b)), in the terms of `montecarlo._links.fading.TiltedSampler`.
    `in_space` is a constant that tells whether the slicer drew its own noise.
    """
    energy = fma(symbol.x, symbol.x, symbol.y * symbol.y)
    if in_space:
        energy = simd.splat_like(energy, _ZERO)
        dimensions = int(link.dimensions)
        for axis in range(0, dimensions, 4):
            stream = MORE_NOISE + np.uint64(axis // 4)
            noise = random.draw_gaussians(link.key, symbol.trial, symbol.step, stream)
            for k in range(min(4, dimensions - axis)):
                energy = fma(noise[k], noise[k], energy)
    fade = link.fade_exponent / (symbol.noise_gain * symbol.noise_gain)
    minus_log_chance = fma(energy, link.noise_exponent, link.prior_exponent - fade)
    u = random.uniform(random.draw(link.key, symbol.trial, symbol.step, THINNING)[0])
    return select(_HALF * random.minus_two_log(u) >= minus_log_chance, bits, np.uint32(0))
