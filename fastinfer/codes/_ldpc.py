"""`LDPCCode`: the code that any sparse parity-check matrix defines."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._files import PathLike
from fastinfer._stored import State
from fastinfer.codes._alist import read_alist
from fastinfer.codes._ldpc_decoder import Decoder
from fastinfer.codes._ldpc_encoder import Encoder, Factors, factorise
from fastinfer.codes.code import Code

MAX_SIZE = 1 << 18  # rows, columns, or bits sent
MAX_ONES = 1 << 23
MAX_ITERATIONS = 1000


class LDPCCode(Code):
    """A low-density parity-check code: the words c with ``H c = 0`` over GF(2).

    Encoding is systematic. Decoding passes messages one check at a time, in the order of the rows,
    and stops as soon as a frame's decisions satisfy them all. With x the LLRs ln P(0) / P(1) that
    its other bits bring, a check sends a bit::

        min-sum:      scale * prod(sign(x)) * min(|x|)
        sum-product:  2 artanh(prod(tanh(x / 2)))

    Parameters
    ----------
    H : array_like or scipy.sparse matrix, shape (checks, columns)
        Zeros and ones. Rows may depend on each other: k is the number of columns less the rank.
    iterations : int, default 20
        The most passes over the checks, up to 1,000. Min-sum may start a failed frame afresh.
    method : {"min-sum", "sum-product"}, default "min-sum"
        Min-sum takes LLRs on any scale. Sum-product makes fewer errors, given true LLRs in nats,
        and takes several times as long.
    transmitted : array_like of int, shape (n,), optional
        The columns whose bits are sent, in order; by default, all. Leave one out to puncture it,
        or name it again to repeat it.

    Attributes
    ----------
    k, n : int
        The information bits in a frame, and the code bits that are sent.
    rate : float
        k / n.

    See Also
    --------
    nr_ldpc : The codes of 5G.

    References
    ----------
    .. [1] T. J. Richardson and R. L. Urbanke, "Efficient encoding of low-density parity-check
       codes", IEEE Transactions on Information Theory, 2001.
    .. [2] D. E. Hocevar, "A reduced complexity decoder architecture via layered decoding of LDPC
       codes", IEEE Workshop on Signal Processing Systems, 2004.
    .. [3] J. Chen, A. Dholakia, E. Eleftheriou, M. P. C. Fossorier and X.-Y. Hu,
       "Reduced-complexity decoding of LDPC codes", IEEE Transactions on Communications, 2005.

    Examples
    --------
    >>> from fastinfer.codes import LDPCCode
    >>> code = LDPCCode([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
    >>> code.encode([1, 0, 1, 1])
    array([1, 0, 1, 1, 0, 1, 0], dtype=uint8)
    >>> code.decode([-1, -4, 4, 4, -4, 4, -4])  # the first LLR has the wrong sign
    array([1, 0, 1, 1], dtype=uint8)
    """

    def __init__(
        self,
        H: Any,
        *,
        iterations: int = 20,
        method: str = "min-sum",
        transmitted: ArrayLike | None = None,
    ) -> None:
        self._iterations = _checks.integer(iterations, "iterations", 1, MAX_ITERATIONS)
        self._method = _checks.choice(method, "method", ("min-sum", "sum-product"))
        self._H = _checked_matrix(H)
        self._transmitted = _checked_columns(transmitted, self._H.shape[1])
        self._prepare(factorise(self._H))
        if not self.k:
            raise ValueError(
                f"H of shape {self._H.shape} leaves no information bits, since its rank equals its "
                "number of columns; it must have a row for each check"
            )

    @classmethod
    def from_alist(cls, path: PathLike, **options: Any) -> Self:
        """Read the parity-check matrix from a file in MacKay's alist format.

        Parameters
        ----------
        path : path-like
            The file. Its lists may be padded with zeros or not, and ``#`` starts a comment.
        **options
            The other arguments of `LDPCCode`.

        Returns
        -------
        LDPCCode
            The code. A damaged file raises a `ValueError` that names the fault.
        """
        return cls(read_alist(path), **options)

    @property
    def k(self) -> int:
        """The number of information bits in a frame."""
        return len(self._encoder.information)

    @property
    def n(self) -> int:
        """The number of code bits that are sent for a frame."""
        return len(self._transmitted)

    @property
    def H(self) -> Any:
        """A copy of the parity-check matrix, as a `scipy.sparse.csr_array`."""
        return self._H.copy()

    @property
    def information_columns(self) -> Array:
        """The columns of H that hold the message: the first k, if the others are independent."""
        return self._encoder.information.copy()

    @property
    def transmitted(self) -> Array:
        """The column of H that each of the n code bits comes from."""
        return self._transmitted.copy()

    @property
    def iterations(self) -> int:
        """The most passes over the checks."""
        return self._iterations

    @property
    def method(self) -> str:
        """The rule at the checks: "min-sum" or "sum-product"."""
        return self._method

    def __repr__(self) -> str:
        decoder = f"iterations={self.iterations}, method={self.method!r}"
        return f"LDPCCode(k={self.k}, n={self.n}, {decoder})"

    def _prepare(self, factors: Factors) -> None:
        self._encoder = Encoder(self._H, factors, self._transmitted)
        information = self._encoder.information
        self._decoder = Decoder(
            self._H, self._transmitted, information, self._iterations, self._method
        )

    def _encode(self, messages: Array) -> Array:
        return self._encoder(messages)

    def _decode(self, llr: Array, bits: Array, workers: int) -> bool:
        return self._decoder(llr, bits, workers)

    def _definition(self) -> dict[str, Any]:
        return {
            "columns": self._H.shape[1],
            "row_starts": self._H.indptr,
            "ones": self._H.indices,
            "transmitted": self._transmitted,
            "iterations": self._iterations,
            "method": self._method,
        }

    def _to_state(self) -> State:
        state = super()._to_state()
        for name in "_H", "_transmitted", "_iterations", "_method", "_encoder", "_decoder":
            del state[name]
        # With the factors, each task on a cluster is spared the elimination.
        return state | self._definition() | self._encoder.factors._asdict()

    def _from_state(self, state: State) -> None:
        starts, ones = state.pop("row_starts"), state.pop("ones")
        shape = len(starts) - 1, state.pop("columns")
        self._H = sparse.csr_array((np.ones(len(ones), np.uint8), ones, starts), shape)
        self._transmitted = state.pop("transmitted")
        self._iterations, self._method = state.pop("iterations"), state.pop("method")
        self._prepare(Factors(*map(state.pop, Factors._fields)))
        super()._from_state(state)


def _checked_matrix(H: Any) -> Any:
    """Return a new CSR array of uint8 ones, with sorted indices."""
    if not sparse.issparse(H):
        H = _checks.unmasked(H, "H")
        if H.dtype.kind not in "biu" or not H.dtype.isnative:
            H = _checks.array(H, "H")
    if H.ndim != 2 or not H.shape[1] or max(H.shape) > MAX_SIZE:
        raise ValueError(
            f"H must be 2-D, with 1 to {MAX_SIZE} columns and at most as many rows, "
            f"not of shape {H.shape}"
        )
    matrix = sparse.csr_array(H, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (wrong := matrix.data != 1).any():
        at = tuple(int(axis[wrong][0]) for axis in matrix.tocoo().coords)
        raise ValueError(f"H must hold 0 and 1: it has {matrix.data[wrong][0]} at index {at}")
    if matrix.nnz > MAX_ONES:
        raise ValueError(f"H may have at most {MAX_ONES} ones, not {matrix.nnz}")
    ones = np.ones(matrix.nnz, np.uint8)
    return sparse.csr_array((ones, matrix.indices, matrix.indptr), matrix.shape)


def _checked_columns(transmitted: ArrayLike | None, columns: int) -> Array:
    if transmitted is None:
        return np.arange(columns)
    if _checks.unmasked(transmitted, "transmitted").dtype == bool:
        raise TypeError("transmitted must list columns; np.flatnonzero finds them from a mask")
    values = _checks.array(transmitted, "transmitted", ndim=1, dtype=np.float64)
    if not 1 <= len(values) <= MAX_SIZE:
        raise ValueError(f"transmitted must list 1 to {MAX_SIZE} columns, not {len(values)}")
    if (wrong := (values < 0) | (values >= columns) | (values % 1 != 0)).any():
        raise ValueError(
            f"transmitted must list columns from 0 to {columns - 1}: "
            f"index {wrong.argmax()} is {values[wrong][0]:g}"
        )
    return values.astype(np.int64)
