"""Products and factorisations that start quickly when small and answer Ctrl-C when large."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._checks import Array
from fastinfer._kernels.numerics import lapack as fortran
from fastinfer._parallel import interruptibly

_BRIEF = 1 << 28  # multiply-adds for which a SciPy wrapper may hold the GIL
_WORK = 80  # numbers for each row: more than LAPACK's blocks need


@functools.cache
def lapack(name: str, dtype: np.dtype[Any]) -> Any:
    """Return a LAPACK routine. SciPy's functions take longer than a small problem does."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def _released(name: str, matrix: Array, operations: float, *arguments: Any) -> int:
    """Run the routine for the dtype of `matrix` without the GIL, and return its `info`."""
    name = ("z" if matrix.dtype.kind == "c" else "d") + name
    return interruptibly(lambda: fortran.call(name, *arguments), operations)


def _by_columns(matrix: Array, dtype: DTypeLike | None = None) -> Array:
    """Return a copy in Fortran order."""
    return interruptibly(lambda: np.array(matrix, dtype, order="F"), 100 * matrix.size)


def adjoint(matrix: Array) -> Array:
    return matrix.T.conj() if matrix.dtype.kind == "c" else matrix.T


def product(a: Array, b: Array) -> Array:
    """Return ``a @ b`` for two matrices."""
    return np.asarray(interruptibly(lambda: a @ b, a.size * b.shape[1]))


def gram(root: Array) -> Array:
    """Return ``root root'``, exactly Hermitian."""
    result = product(root, adjoint(root))
    return result if root.dtype.kind == "f" else (result + adjoint(result)) / 2


def eigenvalues(matrix: Array) -> Array:
    """Return the rising eigenvalues of a Hermitian matrix, from its lower triangle."""
    return interruptibly(lambda: np.linalg.eigvalsh(matrix), 4 * len(matrix) ** 3)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Like `eigenvalues`, with the eigenvectors as columns."""
    return interruptibly(lambda: np.linalg.eigh(matrix), 10 * len(matrix) ** 3)


def last_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the last `count` pairs of `eigh`, for a real matrix."""
    n, copy, found = len(matrix), _by_columns(matrix.T, float), np.zeros(1, np.intc)
    values, vectors, whole = np.empty(n), np.empty((count, n)).T, np.empty((12, n), np.intc)
    wanted = 0.0, 0.0, n - count + 1, n, 0.0, found
    spaces = whole[:2], np.empty(_WORK * n), _WORK * n, whole[2:], 10 * n
    arguments = "V", "I", "L", n, copy, n, *wanted, values, vectors, n, *spaces
    # Where the cut falls among equal eigenvalues, LAPACK may fail, or find too few and not say so.
    if _released("syevr", copy, 4 * n**3, *arguments) or found[0] != count:
        values, vectors = eigh(matrix)
        return values[-count:], vectors[:, -count:]
    return values[:count], vectors


def svd(matrix: Array, *, full: bool = False) -> tuple[Array, Array, Array]:
    operations = 20 * matrix.size * (max if full else min)(matrix.shape)
    return interruptibly(lambda: np.linalg.svd(matrix, full), operations)


def svd_by_qr_iteration(matrix: Array) -> tuple[Array, Array]:
    """Return all the left singular vectors of a tall matrix, and the singular values."""
    (m, n), copy = matrix.shape, _by_columns(matrix)
    left, values = np.empty((m, m), copy.dtype).T, np.empty(n)
    work = np.empty(_WORK * m, copy.dtype)
    spaces = work, len(work), *[np.empty(5 * n)] * (copy.dtype.kind == "c")
    arguments = "A", "N", m, n, copy, m, values, left, m, work, 1, *spaces
    if _released("gesvd", copy, 100 * m**3, *arguments):
        raise np.linalg.LinAlgError("SVD did not converge")
    return left, values


def qr(matrix: Array, mode: Any = "reduced") -> Any:
    return interruptibly(lambda: np.linalg.qr(matrix, mode), 4 * matrix.size * min(matrix.shape))


def pivoted_cholesky(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Return L and the order in which L L' = `matrix`, which must be zero above its diagonal.

    L has a column for each pivot above `tolerance`.
    """
    n = len(matrix)
    if n**3 < _BRIEF:
        factor, pivots, rank, _ = lapack("pstrf", matrix.dtype)(matrix, tolerance, True)
    else:
        factor, pivots, found = _by_columns(matrix), np.empty(n, np.intc), np.empty(1, np.intc)
        arguments = "L", n, factor, n, pivots, found, tolerance, np.empty(2 * n)
        _released("pstrf", factor, n**3, *arguments)
        rank = found[0]
    if rank == 1 and matrix.diagonal().real.max() <= tolerance:  # LAPACK takes the first regardless
        rank = 0
    return factor[:, :rank], pivots - np.intp(1)


def substitute(triangle: Array, columns: Array, *, lower: bool, transposed: bool = False) -> Array:
    """Solve T x = b, or T' x = b if `transposed`, for each column b. T must not be singular."""
    if not columns.size:
        return columns
    n, dtype = len(triangle), np.promote_types(triangle.dtype, columns.dtype)
    if n * columns.size < _BRIEF:
        return np.asarray(lapack("trtrs", dtype)(triangle, columns, lower, 2 * transposed)[0])
    if not (triangle.flags.f_contiguous and triangle.dtype == dtype):
        triangle = _by_columns(triangle, dtype)
    solution = _by_columns(columns, dtype)
    form = "UL"[lower], "NC"[transposed], "N"
    arguments = *form, n, columns.shape[1], triangle, n, solution, n
    _released("trtrs", solution, n * columns.size, *arguments)
    return solution


def cholesky(matrix: Array) -> Array | None:
    """Return the upper triangle R with R'R = `matrix`, or None if it is not positive definite."""
    try:  # not SciPy's, whose BLAS threads would compete with those that NumPy has just used
        return interruptibly(lambda: np.linalg.cholesky(matrix.T).T, len(matrix) ** 3 / 3)
    except np.linalg.LinAlgError:
        return None


def singular_values(matrix: Array) -> Array:
    """Return the falling singular values."""
    operations = 8 * matrix.size * min(matrix.shape)
    return interruptibly(lambda: np.linalg.svd(matrix, compute_uv=False), operations)


def _scipy_qr(matrix: Array, **options: Any) -> Any:
    from scipy import linalg

    operations = 8 * matrix.size * min(matrix.shape)
    return interruptibly(lambda: linalg.qr(matrix, check_finite=False, **options), operations)


def pivoted_qr(matrix: Array, mode: str = "economic") -> Any:
    """Return Q (unless `mode` is "r"), R and the order in which ``matrix[:, order] = Q R``."""
    return _scipy_qr(matrix, mode=mode, pivoting=True)


def householder_qr(matrix: Array) -> Any:
    """Return Q as LAPACK's pair of reflectors and their factors, and R."""
    return _scipy_qr(matrix, mode="raw")


def updated_qr(top: Array, rows: Array, height: int | None = None) -> Array:
    """Return the first `height` rows of R in the QR of real `rows` stacked under an earlier R."""
    stack = np.empty((len(top) + len(rows), top.shape[1]), order="F")
    stack[: len(top)], stack[len(top) :] = top, rows
    if stack.size * min(stack.shape) < 1 << 33:  # geqrt is quicker, but holds the GIL
        stack = lapack("geqrt", stack.dtype)(min(32, *stack.shape), stack, overwrite_a=True)[0]
    else:
        stack = householder_qr(stack)[1]
    return np.asarray(np.triu(stack[: height or len(top)]))


def nonnegative_least_squares(matrix: Array, target: Array) -> Array:
    """Return the x >= 0 that minimises ``|matrix @ x - target|`` (Lawson and Hanson, 1974)."""
    from scipy.optimize import nnls

    n = matrix.shape[1]
    solution, _ = interruptibly(lambda: nnls(matrix, target, maxiter=100 * n), 8 * matrix.size * n)
    return np.asarray(solution)


def pairwise_distances(points: Array) -> Array:
    """Return the Euclidean distance between each pair of rows."""
    from scipy.spatial.distance import pdist

    return np.asarray(interruptibly(lambda: pdist(points), 10 * points.size * len(points)))
