"""The LDPC codes of 5G New Radio. Sections and tables are those of 3GPP TS 38.212."""

from importlib import resources
from typing import Any

import numpy as np
from scipy import sparse

from fastinfer import _checks
from fastinfer.codes._ldpc import MAX_SIZE, LDPCCode

_MAX_K = {1: 8448, 2: 3840}  # by base graph
_INFORMATION_BLOCKS = {1: 22, 2: 10}
_PUNCTURED_BLOCKS = 2  # the first, which are never sent
_CORE_BLOCKS = 4  # the parity blocks that are solved together; each later one has its own row
# Table 5.3.2-1: each lifting size, with the set of shifts that it uses.
_SET_OF_SIZE = {
    base << doublings: index
    for index, base in enumerate((2, 3, 5, 7, 9, 11, 13, 15))
    for doublings in range(8)
    if base << doublings <= 384
}


def nr_ldpc(k: int, n: int, *, bits_per_symbol: int = 1, **options: Any) -> LDPCCode:
    """Return the 5G LDPC code that sends k bits in n, as one code block of redundancy version 0.

    The base graph and the lifting size follow from k and n. Filler bits are dropped, the first two
    blocks are punctured, and n bits are read from the circular buffer, going round it again if need
    be. No CRC is added. `LDPCCode.H` is the lifted graph without the filler bits and the checks
    whose parity bit is not sent, and `LDPCCode.transmitted` lists its columns as they are sent.

    Parameters
    ----------
    k : int
        The number of information bits, up to 8,448; or up to 3,840 at a rate of 1/4 or less.
    n : int
        The number of bits to send, which is more than k.
    bits_per_symbol : int, default 1
        The modulation order for the bit interleaver, such as 4 for 16-QAM. It must divide n, and 1
        leaves the order alone.
    **options
        `iterations` and `method`, as for `LDPCCode`.

    Returns
    -------
    LDPCCode
        The code, with rate matching and interleaving as part of `encode` and `decode`.

    References
    ----------
    .. [1] 3GPP TS 38.212, "NR; Multiplexing and channel coding", sections 5.2.2, 5.3.2, 5.4.2 and
       7.2.2.

    Examples
    --------
    >>> from fastinfer.codes import nr_ldpc
    >>> from fastinfer.constellations import qam
    >>> from fastinfer.montecarlo import simulate
    >>> code = nr_ldpc(1024, 2048, bits_per_symbol=4)
    >>> r = simulate(qam(16), code=code, ebn0_db=[2, 5], symbols=100_000, rng=1)
    >>> r.fer.round(1)
    array([1., 0.])
    """
    k = _checks.integer(k, "k", 1, _MAX_K[1])
    n = _checks.integer(n, "n", k + 1, MAX_SIZE)
    order = _checks.integer(bits_per_symbol, "bits_per_symbol", 1)
    if n % order:
        raise ValueError(f"n must be a multiple of bits_per_symbol={order}, not {n}")
    graph = 2 if k <= 292 or (k <= 3824 and 100 * k <= 67 * n) or 4 * k <= n else 1
    if k > _MAX_K[graph]:
        raise ValueError(f"k must be at most {_MAX_K[graph]} at a rate of 1/4 or less, not {k}")
    size = _lifting_size(graph, k)
    H = _lifted(graph, size)
    first_parity = _INFORMATION_BLOCKS[graph] * size
    H = H[:, np.r_[:k, first_parity : H.shape[1]]]  # filler bits are zeros that both ends know

    # Of the shortest messages, the punctured blocks hold fillers too.
    sent = np.resize(np.arange(min(_PUNCTURED_BLOCKS * size, k), H.shape[1]), n)
    checks = max(sent.max() + 1 - k, _CORE_BLOCKS * size)
    interleaved = sent.reshape(order, -1).T.ravel()
    return LDPCCode(H[:checks, : k + checks], transmitted=interleaved, **options)


def _lifting_size(graph: int, k: int) -> int:
    """Return the least size at which so many blocks hold k bits (section 5.2.2)."""
    blocks = 22 if graph == 1 else 10 if k > 640 else 9 if k > 560 else 8 if k > 192 else 6
    return min(size for size in _SET_OF_SIZE if blocks * size >= k)


def _lifted(graph: int, size: int) -> Any:
    """Replace each entry of a base graph by an identity matrix, rotated right by its shift."""
    with resources.files(__package__).joinpath("nr_base_graphs.csv").open(encoding="ascii") as file:
        table = np.loadtxt(file, np.int64, delimiter=",")
    entries = table[table[:, 0] == graph]
    block_rows, block_columns, shifts = entries[:, [1, 2, 3 + _SET_OF_SIZE[size]]].T[:, :, None]
    steps = np.arange(size)
    rows, columns = block_rows * size + steps, block_columns * size + (steps + shifts) % size
    return sparse.csr_array((np.ones(rows.size, np.uint8), (rows.ravel(), columns.ravel())))
