"""LDPC codes and their link, the obvious way, across frames and the checks that share no bit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

Array = NDArray[Any]


def generator(H: Array) -> tuple[Array, Array]:
    """Return a systematic generator matrix, by elimination, and the columns of its message."""
    reduced = np.array(H, bool)
    pivot_of = np.full(len(reduced), -1)
    for column in reversed(range(reduced.shape[1])):
        holders = np.flatnonzero(reduced[:, column])
        if len(unused := holders[pivot_of[holders] < 0]):
            pivot_of[unused[0]] = column
            reduced[holders[holders != unused[0]]] ^= reduced[unused[0]]
    information = np.setdiff1d(np.arange(reduced.shape[1]), pivot_of)
    G = np.zeros((len(information), reduced.shape[1]), np.float32)
    G[np.arange(len(information)), information] = 1
    G[:, pivot_of[pivot_of >= 0]] = reduced[pivot_of >= 0][:, information].T
    return G, information


def encode(G: Array, bits: Array) -> Array:
    return np.asarray((bits @ G).astype(np.int32) & 1, np.uint8)


def layers(H: Any) -> list[Array]:
    """Return the bits of consecutive checks of one degree that share none, as (degree, checks)."""
    H = sparse.csr_array(H)
    groups: list[list[Array]] = []
    taken: set[int] = set()
    for bits in filter(len, np.split(H.indices, H.indptr[1:-1])):
        if not groups or len(bits) != len(groups[-1][0]) or not taken.isdisjoint(bits):
            groups.append([])
            taken.clear()
        groups[-1].append(bits)
        taken.update(bits)
    return [np.transpose(group) for group in groups]


def min_sum(x: Array, factor: float = 0.75) -> Array:
    """Return each edge's message from the others along axis 0, of which there are some."""
    size = np.abs(x)
    least = size.min(axis=0)
    is_least = size == least
    second = np.where(is_least.sum(axis=0) > 1, least, np.where(is_least, np.inf, size).min(axis=0))
    signs = np.copysign(np.float32(1), x)
    return np.asarray(np.where(is_least, second, least) * signs * (factor * signs.prod(axis=0)))


def sum_product(x: Array) -> Array:
    """Like `min_sum`, by the tanh rule."""
    t = np.tanh(x / 2)
    t[t == 0] = 1e-10
    limit = 1 - np.finfo(x.dtype).eps
    return np.asarray(2 * np.arctanh(np.clip(t.prod(axis=0) / t, -limit, limit)))


def decode(
    layers: list[Array], llr: Array, rule: Callable[[Array], Array], iterations: int = 20
) -> Array:
    """Return the decisions on all bits, from (frames, columns) values of ln P(1) / P(0)."""
    posterior = np.ascontiguousarray(-llr.T)
    messages = [np.zeros((*bits.shape, len(llr)), llr.dtype) for bits in layers]
    decisions, running = np.empty(llr.shape, np.uint8), np.arange(len(llr))
    for _ in range(iterations):
        for layer, bits in enumerate(layers):
            x = posterior[bits] - messages[layer]
            messages[layer] = rule(x)
            posterior[bits] = x + messages[layer]
        ones = posterior < 0
        decisions[running] = ones.T
        failing = np.any([np.logical_xor.reduce(ones[bits]).any(axis=0) for bits in layers], axis=0)
        if not failing.any():
            break
        running, posterior = running[failing], posterior.compress(failing, axis=1)
        messages = [own.compress(failing, axis=2) for own in messages]
    return decisions


def received_llrs(points: Array, codewords: Array, n0: float, rng: np.random.Generator) -> Array:
    """Send code bits over AWGN on (M, D) real points, and return their exact LLRs as float32."""
    shifts = np.arange(len(points).bit_length() - 1)[::-1]
    points = points.astype(np.float32)
    sent = points[codewords.reshape(-1, len(shifts)) @ (1 << shifts)]
    z = sent + np.float32(np.sqrt(n0 / 2)) * rng.standard_normal(sent.shape, np.float32)
    metrics = (2 * points @ z.T - np.square(points).sum(axis=1)[:, None]) / np.float32(n0)
    if len(points) == 2:
        return np.asarray(metrics[1] - metrics[0]).reshape(codewords.shape)
    weights = special.softmax(metrics, axis=0).T + np.float32(1e-35)
    ones = (np.arange(len(points))[:, None] >> shifts & 1).astype(np.float32)
    return np.asarray(np.log(weights @ ones / (weights @ (1 - ones)))).reshape(codewords.shape)
