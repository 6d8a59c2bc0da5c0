"""Gaussian vectors."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array, Rng
from fastinfer._numerics.covariance import (
    EPS,
    MAX_DIMENSION,
    Covariance,
    as_square_matrix,
    as_vector,
)
from fastinfer._numerics.linalg import gram, product
from fastinfer._numerics.precision import in_precision_of, machine_epsilon
from fastinfer._numerics.rows import NO_OFFSET, affine, as_rows
from fastinfer._numerics.scatter import as_samples, scatter
from fastinfer._results import Result
from fastinfer._stored import State
from fastinfer.estimation._arguments import as_indices, require_same_field
from fastinfer.estimation._mmse import gain_and_error

MAX_SAMPLED_NUMBERS = 1 << 31
_BLOCK_NUMBERS = 1 << 17  # few enough to stay in the cache
_MIN_BLOCK_ROWS = 512  # enough to keep BLAS efficient


class Gaussian(Result):
    """A Gaussian vector with mean m and covariance K = E[(x - m)(x - m)'].

    Parameters
    ----------
    mean : array_like, shape (n,)
        m. One number serves for all coordinates.
    cov : array_like, shape (n, n)
        K, which may be singular. If it or m is complex, the vector is circularly symmetric.

    References
    ----------
    Anderson, "An Introduction to Multivariate Statistical Analysis", 3rd ed., 2003, chapter 2.

    Examples
    --------
    >>> from fastinfer.estimation import Gaussian
    >>> given = Gaussian([0, 0], [[4, 2], [2, 2]]).condition([0], [2])
    >>> given.mean, given.cov.round(12)
    (array([1.]), array([[1.]]))
    """

    mean: Array
    cov: Array
    if TYPE_CHECKING:  # not fields
        _eps: float  # the relative rounding error in `cov`
        # The standard deviations of the Gaussian that this one came from, or 0. Its rounding
        # errors are relative to those, which matters in judging what lies on the support.
        _parent_scale: Array | float

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        covariance = Covariance(as_square_matrix(cov, "cov"), "cov")
        mean = as_vector(_checks.unmasked(mean, "mean"), "mean", covariance.size)
        self._set_moments(mean, covariance.matrix, covariance.eps, 0)
        vars(self)["_covariance"] = covariance

    def _set_moments(
        self, mean: Array, cov: Array, eps: float, parent_scale: Array | float
    ) -> None:
        mean = mean.astype(np.promote_types(mean.dtype, cov.dtype))
        mean.setflags(write=False)
        cov.setflags(write=False)
        vars(self).update(mean=mean, cov=cov, _eps=eps, _parent_scale=parent_scale)

    @classmethod
    def _derived(
        cls, mean: Array, cov: Array, eps: float = EPS, parent_scale: Array | float = 0
    ) -> "Gaussian":
        """Take a `cov` that is valid by construction, and so need not be factored yet."""
        if not math.isfinite(cov.diagonal().real.max()):
            raise ValueError("the covariance overflows double precision; choose larger units")
        _checks.finite(mean, "mean")
        derived = object.__new__(cls)
        derived._set_moments(mean, cov, eps, parent_scale)
        return derived

    def _to_state(self) -> State:
        # The factor is kept because rounding settles ties between pivots, and so what a seed draws.
        state = dict(vars(self))
        covariance = state.pop("_covariance", None)
        state["factorisation"] = covariance and (covariance.cholesky, covariance.order)
        state["eps"], state["parent_scale"] = state.pop("_eps"), state.pop("_parent_scale")
        return state

    def _from_state(self, state: State) -> None:
        self._set_moments(*(state.pop(key) for key in ("mean", "cov", "eps", "parent_scale")))
        if factorisation := state.pop("factorisation"):
            state["_covariance"] = Covariance(self.cov, "cov", self._eps, None, factorisation)
        super()._from_state(state)

    @functools.cached_property
    def _covariance(self) -> Covariance:
        return Covariance(self.cov, "cov", self._eps)

    @property
    def _error_scale(self) -> Array:
        """The size, for each coordinate, to which its rounding errors are relative."""
        return np.asarray(np.maximum(self._covariance.deviations, self._parent_scale))

    @classmethod
    def fit(cls, X: ArrayLike) -> "Gaussian":
        """Fit a Gaussian to samples by maximum likelihood.

        Parameters
        ----------
        X : array_like, shape (N, n)
            A sample in each row. A 1-D array is N samples of one variable.

        Returns
        -------
        Gaussian
            With the sample mean m and the covariance sum (x - m)(x - m)' / N.
        """
        X = as_samples(X, "X")
        if not len(X):
            raise ValueError("X must hold at least 1 sample, not 0")
        found = scatter(X)
        return cls._derived(found.mean, found.matrix / len(X))

    @property
    def rank(self) -> int:
        """The rank of `cov`: the dimension of the support."""
        return self._covariance.rank

    def mahalanobis(self, x: ArrayLike) -> Array:
        """Return the Mahalanobis distance sqrt((x - m)' K^-1 (x - m)).

        Parameters
        ----------
        x : array_like, shape (..., n)
            Points, along the last axis.

        Returns
        -------
        ndarray, shape (...)
            The distances, which are infinite off the support of a singular Gaussian.
        """
        return self._map_squared_distances(x, np.sqrt)

    def logpdf(self, x: ArrayLike) -> Array:
        """Return the log density, -(d^2 + ln det(2 pi K)) / 2 at the Mahalanobis distance d.

        For a complex vector it is -(d^2 + ln det(pi K)).

        Parameters
        ----------
        x : array_like, shape (..., n)
            Points, along the last axis.

        Returns
        -------
        ndarray, shape (...)
            For a singular K, the log density within the support, and -inf elsewhere.
        """
        divisor = 1 if self.mean.dtype.kind == "c" else 2
        constant = self.rank * math.log(divisor * math.pi) + self._covariance.log_determinant
        return self._map_squared_distances(x, lambda squares: (squares + constant) / -divisor)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density, the exponential of `logpdf`.

        Parameters
        ----------
        x : array_like, shape (..., n)
            Points, along the last axis.

        Returns
        -------
        ndarray, shape (...)
        """
        return np.exp(self.logpdf(x))

    def _blocks(self, count: int) -> list[slice]:
        return _parallel.spans(count, max(_BLOCK_NUMBERS // len(self.mean), _MIN_BLOCK_ROWS))

    def _map_squared_distances(self, x: ArrayLike, function: Callable[[Array], Array]) -> Array:
        given = _checks.unmasked(x, "x")
        if given.ndim > 2:
            flat = given.reshape(math.prod(given.shape[:-1]), given.shape[-1])
            return self._map_squared_distances(flat, function).reshape(given.shape[:-1])
        points, is_single = as_rows(given, "x", len(self.mean))
        require_same_field(points, "x", self.mean)
        covariance = self._covariance
        is_singular = covariance.rank < covariance.size
        if is_singular:  # NaN in a dependent coordinate would not reach the distance
            _checks.finite(points, "x")
        squares = np.empty(len(points))
        for span in self._blocks(len(points)):
            squares[span] = covariance.squared_distances(points[span], self.mean)
            if is_singular:
                squares[span][self._off_support(covariance, points[span], slice(None))] = np.inf
        if not math.isfinite(squares.max(initial=0)):
            _checks.finite(points, "x")
        result = in_precision_of(function(squares), points.dtype)
        return result[0] if is_single else result

    def _off_support(self, covariance: Covariance, points: Array, indices: Array | slice) -> Array:
        """Tell which points cannot occur in the coordinates `indices`, which have `covariance`."""
        centred = (points - self.mean[indices]).T
        # `outside_range` multiplies by sqrt(rank_tolerance), which leaves the points' own rounding.
        rounding = np.abs(points.T) * (machine_epsilon(points) / covariance.rank_tolerance**0.5)
        magnitudes = self._error_scale[indices, None] + np.abs(centred) + rounding
        return covariance.outside_range(centred, magnitudes)

    def sample(self, size: int | None = None, *, rng: Rng = None) -> Array:
        """Draw m + A z, where A A' = K and z is standard normal.

        Parameters
        ----------
        size : int, optional
            The number of independent draws.
        rng : int, Generator or None
            The seed or source. What a seed gives depends on the last bits of `cov`.

        Returns
        -------
        ndarray, shape (size, n), or (n,) without `size`
        """
        width = len(self.mean)
        count = 1
        if size is not None:
            count = _checks.integer(size, "size", 0, MAX_SAMPLED_NUMBERS // width)
        generator = _checks.generator(rng)
        real_parts = 2 if self.mean.dtype.kind == "c" else 1
        mixing = self._covariance.root.T / math.sqrt(real_parts)
        draws = np.empty((count, width), self.mean.dtype)
        for span in self._blocks(count):
            white = generator.standard_normal((span.stop - span.start, self.rank * real_parts))
            draws[span] = affine(white.view(self.mean.dtype), "", NO_OFFSET, mixing, self.mean)
        return draws[0] if size is None else draws

    def transform(self, H: ArrayLike, b: ArrayLike | None = None) -> "Gaussian":
        """Return the distribution of H x + b.

        Parameters
        ----------
        H : array_like, shape (k, n)
            A vector is one row, and a number scales every coordinate.
        b : array_like, shape (k,), optional
            Zero by default.

        Returns
        -------
        Gaussian
            With mean H m + b and covariance H K H'.
        """
        given = _checks.array(H, "H", ndim=(0, 1, 2), allow_complex=True, dtype=np.float64)
        H = np.atleast_2d(given) if given.ndim else given * np.eye(len(self.mean))
        if H.shape[1] != len(self.mean) or not 0 < len(H) <= MAX_DIMENSION:
            raise ValueError(
                f"H must have {len(self.mean)} columns and 1 to {MAX_DIMENSION} rows, "
                f"not shape {given.shape}"
            )
        shift = as_vector(b, "b", len(H))
        require_same_field(H, "H", self.mean)
        require_same_field(shift, "b", self.mean)
        with np.errstate(over="ignore", invalid="ignore"):
            root = product(H, self._covariance.root)
            # An entry below the rounding error of its sum is a cancellation, so make it exact.
            rounding = 8 * EPS * product(np.abs(H), np.abs(self._covariance.root))
            root[np.abs(root) < rounding] = 0
            parent_scale = np.abs(H) @ self._error_scale
            return self._derived(H @ self.mean + shift, gram(root), EPS, parent_scale)

    def marginal(self, indices: ArrayLike) -> "Gaussian":
        """Return the distribution of some coordinates.

        Parameters
        ----------
        indices : array_like of int or bool
            The coordinates to keep, in the order wanted, or a mask of them.

        Returns
        -------
        Gaussian
        """
        kept = as_indices(indices, len(self.mean))
        if not len(kept):
            raise ValueError("indices must name at least one coordinate")
        cov = self.cov[np.ix_(kept, kept)]
        return self._derived(self.mean[kept], cov, self._eps, self._error_scale[kept])

    def condition(self, indices: ArrayLike, values: ArrayLike) -> "Gaussian":
        """Return the distribution of the other coordinates y, given that some, x, are known.

        Parameters
        ----------
        indices : array_like of int or bool
            The coordinates of x, or a mask of them.
        values : array_like
            Their values, which must lie on the support of x.

        Returns
        -------
        Gaussian
            With mean m_y + K_yx K_x^-1 (x - m_x) and covariance K_y - K_yx K_x^-1 K_xy.
        """
        known = as_indices(indices, len(self.mean))
        rest = np.delete(np.arange(len(self.mean)), known)
        if not len(rest):
            raise ValueError("indices must leave at least one coordinate")
        observed = as_vector(_checks.unmasked(values, "values"), "values", len(known))
        require_same_field(observed, "values", self.mean)
        if not len(known):
            return self
        cov_x = Covariance(self.cov[np.ix_(known, known)], "cov", self._eps)
        as_given = in_precision_of(observed, np.asarray(values).dtype)
        if len(cov_x.dependent) and self._off_support(cov_x, as_given[None], known)[0]:
            raise ValueError(
                f"values {observed} cannot occur: those coordinates are constant or "
                "linearly dependent, and these values lie off their support"
            )
        cov_yx, cov_y = self.cov[np.ix_(rest, known)], self.cov[np.ix_(rest, rest)]
        gain, error_cov = gain_and_error(cov_x, cov_yx, cov_y, self._eps)
        mean = self.mean[rest] + gain @ (observed - self.mean[known])
        return self._derived(mean, error_cov, EPS, self._error_scale[rest])
