"""LDPC codes.

Times are for an information bit. The decoders stop early, after at most 20 iterations; Sionna's
does not, and runs all 20. NumPy works on all frames and a whole layer of checks at once.
"""

import numpy as np

from bench.registry import Match, Rival, case, if_installed
from fastinfer.codes import LDPCCode, nr_ldpc
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate
from fastinfer.reference import ldpc as reference

K, N = 1024, 2048
FOR_THE_RIVALS = 128  # frames
LINK_EBN0_DB = 4.0


def received(code, frames, ebn0_db):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(frames, code.k), dtype=np.uint8)
    mean = 4 * code.rate * 10 ** (ebn0_db / 10)
    noise = rng.standard_normal((frames, code.n), np.float32) * (2 * mean) ** 0.5
    return (code.encode(bits) - np.float32(0.5)) * (2 * mean) + noise


def numpy_decoder(code):
    layers, columns, sent = reference.layers(code.H), code.H.shape[1], code.transmitted
    rule = reference.min_sum if code.method == "min-sum" else reference.sum_product

    def decode(llr):
        with_punctured = np.zeros((len(llr), columns), np.float32)
        with_punctured[:, sent] = llr
        return reference.decode(layers, with_punctured, rule)[:, : code.k]

    return decode


def sionna_code(method, order=None):
    import torch
    from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

    torch.set_num_threads(1)
    encoder = LDPC5GEncoder(K, N, num_bits_per_symbol=order)
    rule = "minsum" if method == "min-sum" else "boxplus-phi"
    return torch, encoder, LDPC5GDecoder(encoder, cn_update=rule, num_iter=20)


def sionna_decoder(method, llr):
    torch, _, decoder = sionna_code(method)

    def run(llr):
        with torch.inference_mode():
            return decoder(torch.from_numpy(llr)).numpy()

    return Rival(run, [llr[:32]], 32 * K)


def sionna_link(n0):
    from sionna.phy import channel, mapping

    torch, encoder, decoder = sionna_code("min-sum", 4)
    source, awgn = mapping.BinarySource(), channel.AWGN()
    mapper, demapper = mapping.Mapper("qam", 4), mapping.Demapper("app", "qam", 4)

    def run():
        with torch.inference_mode():
            bits = source([32, K])
            llr = demapper(awgn(mapper(encoder(bits)), n0), n0)
            return float((decoder(llr) != bits).float().mean())

    return Rival(run, items=32 * K)


@case("5G min-sum", "bit", sizes=[256 * K, 4096 * K], headline=4096 * K, method="min-sum")
@case("5G sum-product", "bit", sizes=[256 * K], method="sum-product")
def decode(bits, method):
    """The (1024, 2048) code of 5G, with BPSK at an Eb/N0 of 2.5 dB."""
    code = nr_ldpc(K, N, method=method)
    llr = received(code, bits // K, 2.5)

    def ours(llr, workers=1):
        return code.decode(llr, workers=workers)

    def agree(ours, theirs):
        assert (ours[: len(theirs)] != theirs).any(axis=1).mean() < 0.1

    rivals = {
        "NumPy": Rival(numpy_decoder(code), [llr[:FOR_THE_RIVALS]], FOR_THE_RIVALS * K),
        "Sionna": if_installed(sionna_decoder, method, llr),
    }
    return Match(ours, [llr], rivals, agree, threaded=True)


@case("5G min-sum, one frame", "bit", sizes=[K], grows=False)
def one_frame(bits):
    code = nr_ldpc(bits, 2 * bits)
    return Match(code.decode, [received(code, 1, 2.5)], {"NumPy": numpy_decoder(code)})


@case("5G link, 16-QAM", "bit", sizes=[1024 * K])
def link(bits):
    """Random bits, the encoder, noise, exact LLRs, min-sum and the count, at an Eb/N0 of 4 dB."""
    c, code = qam(16), nr_ldpc(K, N, bits_per_symbol=4)
    n0 = 10 ** (-LINK_EBN0_DB / 10) / (4 * code.rate)
    G, decoder = code.encode(np.eye(K)).astype(np.float32), numpy_decoder(code)
    rng = np.random.default_rng(0)

    def ours(workers=1):
        options = {"symbols": bits // 2, "rng": 1, "workers": workers}
        return simulate(c, code=code, ebn0_db=LINK_EBN0_DB, **options).ber[0]

    def twin():
        sent = rng.integers(2, size=(FOR_THE_RIVALS, K), dtype=np.uint8)
        llr = reference.received_llrs(c.coordinates, reference.encode(G, sent), n0, rng)
        return np.mean(decoder(llr) != sent)

    def agree(ours, theirs):
        assert max(ours, theirs) < 0.02  # against 0.14 before decoding

    rivals = {
        "NumPy": Rival(twin, items=FOR_THE_RIVALS * K),
        "Sionna": if_installed(sionna_link, n0),
    }
    return Match(ours, [], rivals, agree, threaded=True)


@case("LDPC encoder", "bit", survey=(K, 1024 * K))
def encode(bits):
    """NumPy multiplies by the generator matrix, in BLAS."""
    code = nr_ldpc(K, N)
    G = code.encode(np.eye(K)).astype(np.float32)
    messages = np.random.default_rng(0).integers(2, size=(bits // K, K), dtype=np.uint8)
    return Match(code.encode, [messages], {"NumPy": lambda bits: reference.encode(G, bits)})


@case("A new LDPCCode", "column", survey=(300, 2000), grows=False)
def construct(columns):
    """A random matrix of rate 1/2, with three ones in a column."""
    H = np.zeros((columns // 2, columns), np.uint8)
    H[np.random.default_rng(0).integers(len(H), size=(3, columns)), np.arange(columns)] = 1
    rivals = {"NumPy": lambda H: len(reference.generator(H)[1])}
    return Match(lambda H: LDPCCode(H).k, [H], rivals)
