"""Matrix products and factorisations that answer Ctrl-C.

Every long call of BLAS or LAPACK in the package goes through a wrapper here. Each passes a rough
count of operations to `interruptibly`, which runs a long call on a thread of its own. That needs
the GIL released: NumPy's routines release it, and the others are called through `_call_lapack`.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._checks import Array
from fastinfer._kernels.numerics import lapack as fortran
from fastinfer._parallel import interruptibly

_WORKSPACE_PER_ROW = 80  # more than LAPACK's blocked algorithms need, which saves a size query
_QR_BLOCK_SIZE = 16  # reflectors applied together: more use BLAS better, but add arithmetic


def _call_lapack(name: str, matrix: Array, operations: float, *arguments: Any) -> int:
    """Run the routine for the dtype of `matrix` without the GIL, and return its `info`."""
    name = ("z" if matrix.dtype.kind == "c" else "d") + name
    return interruptibly(lambda: fortran.call(name, *arguments), operations)


def _fortran_copy(matrix: Array, dtype: DTypeLike | None = None) -> Array:
    """Return a copy in column-major order, for LAPACK to overwrite."""
    return interruptibly(lambda: np.array(matrix, dtype, order="F"), 100 * matrix.size)


def adjoint(matrix: Array) -> Array:
    """Return the conjugate transpose, which formulas here write with a prime."""
    return matrix.T.conj() if matrix.dtype.kind == "c" else matrix.T


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """Return ``a @ b`` for two matrices."""
    return np.asarray(interruptibly(lambda: np.matmul(a, b, out=out), a.size * b.shape[1]))


def gram(root: Array) -> Array:
    """Return ``root root'``, exactly Hermitian."""
    result = product(root, adjoint(root))
    return result if root.dtype.kind == "f" else (result + adjoint(result)) / 2


def eigenvalues(matrix: Array) -> Array:
    """Return the ascending eigenvalues of a Hermitian matrix, from its lower triangle."""
    return interruptibly(lambda: np.linalg.eigvalsh(matrix), 4 * len(matrix) ** 3)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Like `eigenvalues`, with the eigenvectors as columns."""
    return interruptibly(lambda: np.linalg.eigh(matrix), 10 * len(matrix) ** 3)


def last_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the last `count` pairs of `eigh` for a real matrix, by LAPACK's syevr."""
    n = len(matrix)
    copy = _fortran_copy(matrix.T, float)
    values, vectors = np.empty(n), np.empty((n, count), order="F")
    found, support = np.zeros(1, np.intc), np.empty(2 * n, np.intc)
    work, integer_work = np.empty(_WORKSPACE_PER_ROW * n), np.empty(10 * n, np.intc)
    problem = "V", "I", "L", n, copy, n  # with vectors, chosen by index, from the lower triangle
    selection = 0.0, 0.0, n - count + 1, n, 0.0  # VL, VU, IL, IU, ABSTOL
    outputs = found, values, vectors, n, support
    workspace = work, len(work), integer_work, len(integer_work)
    info = _call_lapack("syevr", copy, 4 * n**3, *problem, *selection, *outputs, *workspace)
    # Where the cut falls among equal eigenvalues, LAPACK may fail, or find too few and not say so.
    if info or found[0] != count:
        values, vectors = eigh(matrix)
        return values[-count:], vectors[:, -count:]
    return values[:count], vectors


def svd(matrix: Array, *, full: bool = False) -> tuple[Array, Array, Array]:
    """Return U, the singular values and V' by divide and conquer; `full` makes U and V square."""
    side = max(matrix.shape) if full else min(matrix.shape)
    return interruptibly(lambda: np.linalg.svd(matrix, full), 20 * matrix.size * side)


def svd_by_qr_iteration(matrix: Array) -> tuple[Array, Array]:
    """Return all the left singular vectors of a tall matrix, and the singular values (gesvd)."""
    m, n = matrix.shape
    copy = _fortran_copy(matrix)
    left, values = np.empty((m, m), copy.dtype, order="F"), np.empty(n)
    work = np.empty(_WORKSPACE_PER_ROW * m, copy.dtype)
    problem = "A", "N", m, n, copy, m  # all of U and none of V
    outputs = values, left, m, work, 1  # `work` stands in for V, which is not touched
    workspace = [work, len(work)]
    if copy.dtype.kind == "c":
        workspace.append(np.empty(5 * n))
    if _call_lapack("gesvd", copy, 100 * m**3, *problem, *outputs, *workspace):
        raise np.linalg.LinAlgError("SVD did not converge")
    return left, values


def qr(matrix: Array, mode: Any = "reduced") -> Any:
    """Return `numpy.linalg.qr` of the matrix."""
    return interruptibly(lambda: np.linalg.qr(matrix, mode), 4 * matrix.size * min(matrix.shape))


def qr_append_rows(upper: Array, rows: Array) -> Array:
    """Return the R of the QR factorisation of the triangle `upper` with `rows` below it (tpqrt)."""
    m, n = rows.shape
    upper, rows = _fortran_copy(upper), _fortran_copy(rows, upper.dtype)
    block = min(n, _QR_BLOCK_SIZE)
    reflectors, work = np.empty((2, block * n), upper.dtype)
    arguments = m, n, 0, block, upper, n, rows, m, reflectors, block, work
    _call_lapack("tpqrt", upper, 2 * m * n**2, *arguments)
    return upper


def pivoted_cholesky(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Return L and the order of variables in which L L' = `matrix` (pstrf).

    `matrix` must be zero above its diagonal. L has a column for each pivot above `tolerance`.
    """
    n = len(matrix)
    factor = _fortran_copy(matrix)
    pivots, rank = np.empty(n, np.intc), np.zeros(1, np.intc)
    _call_lapack("pstrf", factor, n**3, "L", n, factor, n, pivots, rank, tolerance, np.empty(2 * n))
    if rank[0] == 1 and matrix.diagonal().real.max() <= tolerance:
        rank[0] = 0  # LAPACK takes the first pivot whatever its size
    return factor[:, : rank[0]], pivots - np.intp(1)


def solve_triangular(
    triangle: Array, columns: Array, *, lower: bool, transposed: bool = False
) -> Array:
    """Solve T x = b, or T' x = b if `transposed`, for each column b. T must not be singular."""
    if not columns.size:
        return columns
    n, count = columns.shape
    dtype = np.result_type(triangle, columns, np.float64)
    if not (triangle.flags.f_contiguous and triangle.dtype == dtype):
        triangle = _fortran_copy(triangle, dtype)
    solution = _fortran_copy(columns, dtype)
    form = "L" if lower else "U", "C" if transposed else "N", "N"
    _call_lapack("trtrs", solution, n * n * count, *form, n, count, triangle, n, solution, n)
    return solution


def cholesky(matrix: Array) -> Array | None:
    """Return the upper triangle R with R'R = `matrix`, or None if it is not positive definite."""
    try:  # not SciPy's, whose BLAS threads would compete with those that NumPy has just used
        return interruptibly(lambda: np.linalg.cholesky(matrix.T).T, len(matrix) ** 3 / 3)
    except np.linalg.LinAlgError:
        return None


def singular_values(matrix: Array) -> Array:
    """Return the descending singular values."""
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
    m, n = stack.shape
    block = min(32, m, n)
    reflectors, work = np.empty((2, block * n))
    arguments = m, n, block, stack, m, reflectors, block, work
    _call_lapack("geqrt", stack, 2 * m * n * min(m, n), *arguments)
    return np.asarray(np.triu(stack[: height or len(top)]))


def pairwise_distances(points: Array) -> Array:
    """Return the Euclidean distance between each pair of rows."""
    from scipy.spatial.distance import pdist

    return np.asarray(interruptibly(lambda: pdist(points), 10 * points.size * len(points)))
