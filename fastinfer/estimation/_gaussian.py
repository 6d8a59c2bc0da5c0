"""Gaussian vectors."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array, Rng
from fastinfer._numerics.covariance import (
    EPS,
    MAX_DIMENSION,
    Covariance,
    like,
    rounding,
    square,
    vector,
)
from fastinfer._numerics.linalg import gram, product
from fastinfer._numerics.rows import ZERO, affine, rows
from fastinfer._numerics.scatter import samples, scatter
from fastinfer._results import Result
from fastinfer.estimation._mmse import regress

MAX_SAMPLED_NUMBERS = 1 << 31
_BLOCK_ITEMS = 1 << 17


class Gaussian(Result):
    """A Gaussian vector. `cov` may be singular; a complex vector is circularly symmetric.

    >>> g = Gaussian([0, 0], [[4, 2], [2, 2]])
    >>> given = g.condition([0], [2])
    >>> given.mean, given.cov.round(12)
    (array([1.]), array([[1.]]))
    """

    mean: Array
    cov: Array
    if TYPE_CHECKING:  # not fields
        _eps: float  # the rounding error in `cov`
        _inherited: Array | float  # the deviations of what it was derived from

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        covariance = Covariance(square(cov, "cov"), "cov")
        centre = vector(_checks.unmasked(mean, "mean"), "mean", covariance.size)
        self._adopt(centre, covariance.matrix, _covariance=covariance, _inherited=0)

    def _adopt(self, mean: Array, cov: Array, **hidden: Any) -> None:
        mean = mean.astype(np.promote_types(mean.dtype, cov.dtype))
        mean.setflags(write=False)
        cov.setflags(write=False)
        vars(self).update(hidden, mean=mean, cov=cov)

    @classmethod
    def _derived(
        cls, mean: Array, cov: Array, eps: float = EPS, scale: Array | float = 0
    ) -> "Gaussian":
        """Take a `cov` that is valid by construction, and so need not be factored yet."""
        if not math.isfinite(cov.diagonal().real.max()):
            raise ValueError("the covariance overflows double precision; choose larger units")
        _checks.finite(mean, "mean")
        derived = object.__new__(cls)
        derived._adopt(mean, cov, _eps=eps, _inherited=scale)
        return derived

    @functools.cached_property
    def _covariance(self) -> Covariance:
        return Covariance(self.cov, "cov", self._eps)

    @functools.cached_property
    def _scale(self) -> Array:
        """The deviations, or those it was derived from, whose rounding it inherits."""
        return np.asarray(np.maximum(self._covariance.deviations, self._inherited))

    @classmethod
    def fit(cls, X: ArrayLike) -> "Gaussian":
        """Return the maximum-likelihood fit to the rows of X; its covariance divides by N."""
        X = samples(X, "X")
        if not len(X):
            raise ValueError("X must hold at least 1 sample, not 0")
        found = scatter(X)
        return cls._derived(found.mean, found.matrix / len(X))

    @property
    def rank(self) -> int:
        """The dimension of the subspace that the vector lies in."""
        return self._covariance.rank

    def mahalanobis(self, x: ArrayLike) -> Array:
        """Return sqrt((x - m)' K^-1 (x - m)) for x or each row; infinity off the support."""
        return self._of_distance(x, np.sqrt)

    def logpdf(self, x: ArrayLike) -> Array:
        """Return the log density at x, or at each point along the last axis of x.

        With a singular covariance it is the density within the support, and -inf elsewhere.
        """
        circular = self.mean.dtype.kind == "c"
        constant = self.rank * math.log(math.pi if circular else 2 * math.pi)
        constant += self._covariance.log_determinant
        return self._of_distance(x, lambda squares: (squares + constant) / (-1 if circular else -2))

    def pdf(self, x: ArrayLike) -> Array:
        """Return the exponential of `logpdf`."""
        return np.exp(self.logpdf(x))

    def _of_distance(self, x: ArrayLike, finish: Any) -> Array:
        given = _checks.unmasked(x, "x")
        if given.ndim > 2:  # a grid of points, as for a contour plot
            flat = given.reshape(math.prod(given.shape[:-1]), given.shape[-1])
            return self._of_distance(flat, finish).reshape(given.shape[:-1])
        points, lone = rows(given, "x", len(self.mean))
        self._require_same_field(points, "x")
        covariance, squares = self._covariance, np.empty(len(points))
        if singular := len(covariance.tied):
            _checks.finite(points, "x")
        for span in _parallel.spans(len(points), max(_BLOCK_ITEMS // len(self.mean), 512)):
            squares[span] = covariance.squared_distances(points[span], self.mean)
            if singular:
                squares[span][self._off_support(covariance, points[span])] = np.inf
        if len(squares) and not math.isfinite(squares[squares.argmax()]):  # NaN counts as greatest
            _checks.finite(points, "x")
        result = like(finish(squares), points.dtype)
        return result[0] if lone else result

    def _off_support(self, covariance: Covariance, points: Array, axes: Any = slice(None)) -> Array:
        """Allow for the rounding of the covariance of `axes`, and for that of the points."""
        gaps = (points - self.mean[axes]).T
        blur = np.abs(points.T) * (rounding(points) / covariance.noise**0.5)
        return covariance.outside(gaps, self._scale[axes, None] + np.abs(gaps) + blur)

    def _require_same_field(self, values: Array, name: str) -> None:
        if values.dtype.kind == "c" and self.mean.dtype.kind != "c":
            raise TypeError(f"{name} must be real, as this Gaussian is, not {values.dtype}")

    def sample(self, size: int | None = None, *, rng: Rng = None) -> Array:
        """Return `size` independent draws as rows, or one draw as a vector."""
        width, parts = len(self.mean), self.mean.itemsize // 8
        count = (
            1 if size is None else _checks.integer(size, "size", 0, MAX_SAMPLED_NUMBERS // width)
        )
        generator = _checks.generator(rng)
        mixing = self._covariance.root.T / math.sqrt(parts)
        draws = np.empty((count, width), self.mean.dtype)
        for span in _parallel.spans(count, max(_BLOCK_ITEMS // width, 512)):
            white = generator.standard_normal((span.stop - span.start, self.rank * parts))
            draws[span] = affine(white.view(self.mean.dtype), "", ZERO, mixing, self.mean)
        return draws[0] if size is None else draws

    def transform(self, H: ArrayLike, b: ArrayLike | None = None) -> "Gaussian":
        """Return the distribution of H x + b: its mean is H m + b and its covariance H K H'."""
        given = _checks.array(H, "H", ndim=(0, 1, 2), allow_complex=True, dtype=np.float64)
        H = np.atleast_2d(given) if given.ndim else given * np.eye(len(self.mean))
        if H.shape[1] != len(self.mean) or not 0 < len(H) <= MAX_DIMENSION:
            raise ValueError(
                f"H must have {len(self.mean)} columns and 1 to {MAX_DIMENSION} rows, "
                f"not shape {given.shape}"
            )
        shift = vector(b, "b", len(H))
        self._require_same_field(H, "H")
        self._require_same_field(shift, "b")
        with np.errstate(over="ignore", invalid="ignore"):
            root = product(H, self._covariance.root)
            root[np.abs(root) < 8 * EPS * product(np.abs(H), np.abs(self._covariance.root))] = 0
            return self._derived(H @ self.mean + shift, gram(root), scale=np.abs(H) @ self._scale)

    def marginal(self, indices: ArrayLike) -> "Gaussian":
        """Return the distribution of the given coordinates, in the order given."""
        kept = self._indices(indices)
        if not len(kept):
            raise ValueError("indices must name at least one coordinate")
        cov = self.cov[kept[:, None], kept]
        return self._derived(self.mean[kept], cov, self._covariance.eps, self._scale[kept])

    def condition(self, indices: ArrayLike, values: ArrayLike) -> "Gaussian":
        """Return the distribution of the remaining coordinates, given `values` for those named."""
        seen = self._indices(indices)
        rest = np.flatnonzero(np.bincount(seen, minlength=len(self.mean)) == 0)
        if not len(rest):
            raise ValueError("indices must leave at least one coordinate")
        observed = vector(_checks.unmasked(values, "values"), "values", len(seen))
        self._require_same_field(observed, "values")
        if not len(seen):
            return self
        eps = self._covariance.eps
        known = Covariance(self.cov[seen[:, None], seen], "cov", eps)
        as_given = like(observed, np.asarray(values).dtype)
        if len(known.tied) and self._off_support(known, as_given[None], seen)[0]:
            raise ValueError(
                f"values {observed} cannot occur: those coordinates are constant or "
                "linearly dependent, and these values lie off their support"
            )
        gain, error = regress(
            known, self.cov[rest[:, None], seen], self.cov[rest[:, None], rest], eps
        )
        mean = self.mean[rest] + gain @ (observed - self.mean[seen])
        return self._derived(mean, error, scale=self._scale[rest])

    def _indices(self, indices: ArrayLike) -> Array:
        given, size = np.atleast_1d(_checks.unmasked(indices, "indices")), len(self.mean)
        if given.dtype.kind == "b" and given.shape == (size,):
            return np.flatnonzero(given)
        if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(f"indices must be integers or {size} booleans, not {indices!r}")
        if (beyond := (given < -size) | (given >= size)).any():
            raise ValueError(f"indices must be from 0 to {size - 1}, not {given[beyond][0]}")
        chosen = given.astype(np.intp) % size
        if len(set(chosen.tolist())) < len(chosen):
            raise ValueError(f"indices must not repeat, as {given} do")
        return chosen
