"""Linear models in plain NumPy. `Y` has a column for each output: targets, or 0 and 1 by class."""

import numpy as np
from numpy.typing import NDArray

from fastinfer.reference.estimation import moments, row_blocks

Floats = NDArray[np.float64]


def loss_and_slope(
    name: str, scores: Floats, Y: Floats, epsilon: float = 0.1
) -> tuple[Floats, Floats]:
    """Return each row's loss, and its derivative by each score."""
    if name == "log_loss" and Y.shape[1] > 1:
        log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return -(Y * log_p).sum(axis=1), np.exp(log_p) - Y
    error, signs = scores - Y, 2 * Y - 1
    if name == "squared_error":
        losses, slopes = error**2 / 2, error
    elif name == "huber":
        slopes = np.clip(error, -epsilon, epsilon)
        losses = slopes * (error - slopes / 2)
    elif name == "epsilon_insensitive":
        losses = np.maximum(np.abs(error) - epsilon, 0)
        slopes = np.sign(error) * (losses > 0)
    elif name == "squared_epsilon_insensitive":
        excess = error - np.clip(error, -epsilon, epsilon)
        losses, slopes = excess**2, 2 * excess
    elif name == "log_loss":
        losses = np.logaddexp(0, -signs * scores)
        slopes = signs * np.expm1(-losses)
    elif name in ("hinge", "perceptron"):
        shortfall = (name == "hinge") - signs * scores
        losses, slopes = np.maximum(shortfall, 0), -signs * (shortfall >= 0)
    else:
        shortfall = 1 - signs * scores
        held = np.clip(shortfall, 0, {"squared_hinge": np.inf, "modified_huber": 2}[name])
        losses, slopes = held * (2 * shortfall - held), -2 * signs * held
    return losses.sum(axis=1), slopes


def objective(
    name: str,
    X: Floats,
    Y: Floats,
    coef: Floats,
    intercept: Floats,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    weights: Floats | None = None,
    epsilon: float = 0.1,
) -> float:
    """Return the weighted mean loss plus l1 |w|_1 + l2 |w|^2 / 2."""
    W = np.atleast_2d(coef).astype(np.float64)
    losses = loss_and_slope(name, X @ W.T + intercept, Y, epsilon)[0]
    return float(np.average(losses, weights=weights) + l1 * np.abs(W).sum() + l2 * (W**2).sum() / 2)


def sgd(
    name: str,
    X: Floats,
    Y: Floats,
    eta0: float,
    *,
    epochs: int = 1,
    power_t: float = 0.0,
    batch_size: int = 1,
    l1: float = 0.0,
    l2: float = 0.0,
    weights: Floats | None = None,
    epsilon: float = 0.1,
    average: bool = False,
) -> tuple[Floats, Floats]:
    """Return the coefficients and intercepts after unshuffled epochs from zero."""
    if weights is not None:  # rows of no weight are absent
        X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
    shares = np.ones(len(X)) if weights is None else weights / weights.mean()
    W, b = np.zeros((Y.shape[1], X.shape[1])), np.zeros(Y.shape[1])
    u, q, W_sum, b_sum = 0.0, np.zeros_like(W), np.zeros_like(W), np.zeros_like(b)
    starts = list(range(0, len(X), batch_size)) * epochs
    for t, start in enumerate(starts, 1):
        rows, eta = slice(start, start + batch_size), eta0 / t**power_t
        slopes = loss_and_slope(name, X[rows] @ W.T + b, Y[rows], epsilon)[1] * shares[rows, None]
        W = (1 - eta * l2) * W - eta * slopes.T @ X[rows] / len(slopes)
        b = b - eta * slopes.mean(axis=0)
        if l1:  # the cumulative penalty of Tsuruoka et al. (2009): u is due, q has been applied
            u += eta * l1
            shrunk = np.sign(W) * np.maximum(np.abs(W) - u - np.sign(W) * q, 0)
            W, q = shrunk, q + shrunk - W
        W_sum, b_sum = W_sum + W, b_sum + b
    return (W_sum / len(starts), b_sum / len(starts)) if average else (W, b)


def ridge(X: Floats, y: Floats, alpha: float = 0.0) -> tuple[Floats, Floats]:
    """Solve the normal equations, which is good enough for well-conditioned data."""
    mean, gram, cross = _covariances(X, y)
    coef = np.asarray(np.linalg.solve(gram + alpha / len(X) * np.eye(len(mean)), cross), float)
    return coef.T, y.mean(axis=0) - mean @ coef


def lasso(X: Floats, y: Floats, alpha: float, tol: float = 1e-10) -> tuple[Floats, Floats]:
    """Run coordinate descent on the covariances."""
    mean, gram, cross = _covariances(X, y)
    w = np.zeros(len(mean))
    while True:
        before = w.copy()
        for j in range(len(w)):
            correlation = cross[j] - gram[j] @ w + gram[j, j] * w[j]
            w[j] = np.sign(correlation) * max(abs(correlation) - alpha, 0) / gram[j, j]
        if np.abs(w - before).max() <= tol:
            return w, y.mean() - mean @ w


def _covariances(X: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean of X, its covariance, and its covariance with y, both divided by N."""
    mean, y = np.ones(len(X), X.dtype) @ X / len(X), y - y.mean(axis=0)
    gram, cross = np.zeros((len(mean), len(mean))), np.zeros((len(mean), *y.shape[1:]))
    for rows in row_blocks(X):
        Z = X[rows] - mean
        gram += Z.T @ Z
        cross += Z.T @ y[rows].astype(Z.dtype, copy=False)
    return mean, gram / len(X), cross / len(X)


def logistic(X: Floats, y: Floats, C: float = 1.0, tol: float = 1e-6) -> tuple[Floats, Floats]:
    """Run Newton's method for labels 0 and 1."""
    ridge = np.append(np.full(X.shape[1], 1 / C), 0)
    blocks = [(np.vstack([X[rows].T, np.ones(len(y[rows]))]), y[rows]) for rows in row_blocks(X)]
    theta = np.zeros(len(ridge))
    while True:
        gradient, hessian = ridge * theta, np.diag(ridge)
        for Z, labels in blocks:  # a column for each sample
            p = (1 + np.tanh(theta @ Z / 2)) / 2  # the sigmoid, without overflow
            gradient += Z @ (p - labels)
            scaled = Z * np.sqrt(p * (1 - p))
            hessian += scaled @ scaled.T  # BLAS forms only half of such a product
        step = np.linalg.solve(hessian, gradient)
        theta -= step
        if np.abs(step).max() <= tol:
            return theta[None, :-1], theta[-1:]


def lda(X: Floats, y: NDArray[np.intp]) -> tuple[Floats, Floats, Floats]:
    """Return the means, coefficients and intercepts of the linear discriminant of classes 0, 1, ...

    The scatter within the classes is the whole scatter less that of their means.
    """
    counts = np.bincount(y)
    members = np.arange(len(counts))[:, None]
    means = sum((members == y[rows]).astype(X.dtype) @ X[rows] for rows in row_blocks(X))
    means = means / counts[:, None]
    mean, covariance = moments(X)
    between = (means - mean).T * counts @ (means - mean)
    coef = np.linalg.solve((covariance * (len(X) - 1) - between) / len(X), means.T).T
    return means, coef, np.log(counts / len(X)) - (coef * means).sum(axis=1) / 2
