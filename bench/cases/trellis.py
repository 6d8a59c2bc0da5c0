"""The Viterbi algorithm: convolutional codes and multipath links.

The code is (171, 133) with 1,024 bits a frame. libfec only decodes, from bytes prepared for it. The
channel is (0.407, 0.815, 0.407), and "Numba loop" is the textbook algorithm, compiled.
"""

import ctypes
import ctypes.util
from functools import partial

import numpy as np
from scipy.signal import lfilter

from bench import textbook
from bench.registry import Match, Missing, Rival, case, if_installed
from fastinfer import constellations
from fastinfer.codes import ConvolutionalCode
from fastinfer.detection import detect_sequence
from fastinfer.montecarlo import Multipath, simulate
from fastinfer.reference import trellis as reference

CODE = ConvolutionalCode((0o171, 0o133), 1024)
EBN0_DB = 2.5
TAPS = np.array([0.407, 0.815, 0.407])
ESN0_DB = 8.0
RIVAL_FRAMES, RIVAL_SYMBOLS = 512, 200_000


def received_frames(frames):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(frames, CODE.k))
    sigma = (2 * CODE.rate * 10 ** (EBN0_DB / 10)) ** -0.5
    return bits, 2.0 * CODE.encode(bits) - 1 + sigma * rng.standard_normal((frames, CODE.n))


def numpy_decode(llr):
    return reference.convolutional_decode(CODE.generators, CODE.k, llr.astype(np.float32))


def libfec(z, finish=lambda bits: bits):
    name = ctypes.util.find_library("fec")
    if name is None:
        raise Missing("libfec is not installed")
    fec = ctypes.CDLL(name)
    fec.create_viterbi27.restype = ctypes.c_void_p
    # Its polynomials have the newest bit lowest, and are in the other order.
    pairs = z.reshape(len(z), -1, 2)[:, :, ::-1]
    soft = np.clip(128 + 32 * pairs, 0, 255).astype(np.uint8, order="C")
    decoder = ctypes.c_void_p(fec.create_viterbi27(CODE.k))
    packed = np.zeros((len(z), CODE.k // 8), np.uint8)

    def run():
        for frame, out in zip(soft, packed, strict=True):
            fec.init_viterbi27(decoder, 0)
            fec.update_viterbi27_blk(decoder, frame.ctypes, len(frame))
            fec.chainback_viterbi27(decoder, out.ctypes, CODE.k, 0)
        return finish(np.unpackbits(packed, axis=1))

    return Rival(run, items=len(z) * CODE.k)


def nearly_same(ours, theirs):
    assert np.mean(ours[: len(theirs)] != theirs) < 1e-3


def similar_rates(ours, theirs, tolerance=0.15):
    assert abs(theirs / ours - 1) < tolerance


@case("Viterbi decoder", "bit", sizes=[(1024,), (1 << 20,)], headline=(1 << 20,), dtype="float32")
@case("Viterbi decoder, float64", "bit", survey=[1024, 1 << 20], dtype="float64")
def decode(bits, dtype):
    """K = 7. The smallest size is one frame a call."""
    llr = received_frames(bits // CODE.k)[1].astype(dtype)
    few = llr[:RIVAL_FRAMES]
    twin = partial(numpy_decode, few)
    rivals = {"NumPy": Rival(twin, items=len(few) * CODE.k), "libfec": if_installed(libfec, few)}
    return Match(partial(CODE.decode, workers=1), [llr], rivals, nearly_same)


@case("Convolutional link", "bit", sizes=[1 << 24])
def coded_link(bits):
    """BPSK, from the random bits to the counts, against decoders alone."""
    sent, z = received_frames(RIVAL_FRAMES)

    def ber(decoded):
        return np.mean(decoded != sent)

    def ours():
        options = {"ebn0_db": EBN0_DB, "symbols": bits // CODE.k * CODE.n, "rng": 0, "workers": 1}
        return simulate(constellations.psk(2), code=CODE, **options).ber[0]

    def twin():
        return ber(numpy_decode(z))

    rivals = {"NumPy": Rival(twin, items=sent.size), "libfec": if_installed(libfec, z, ber)}
    return Match(ours, rivals=rivals, agree=partial(similar_rates, tolerance=0.7))


@textbook.compiled
def viterbi_loop(z, sources, arriving):
    """Each state's row lists its predecessors, and their outputs. Every state may begin."""
    states, size = sources.shape
    old, new = np.zeros(states), np.empty(states)
    came_from = np.empty((len(z), states), np.uint8)
    newest = np.arange(states) % size
    for n in range(len(z)):
        for state in range(states):
            least, best = np.inf, np.uint8(0)
            for k in range(size):
                error, before = z[n] - arriving[state, k], sources[state, k]
                metric = old[before] + error.real**2 + error.imag**2
                best, least = before if metric < least else best, min(metric, least)
            new[state], came_from[n, state] = least, best
        old, new = new, old
    decided, state = np.empty(len(z), np.int64), old.argmin()
    for n in range(len(z) - 1, -1, -1):
        decided[n], state = newest[state], came_from[n, state]
    return decided


def multipath_parts(M):
    """Return the constellation, its N0, a transmitter and the loop's tables."""
    c = constellations.qam(M) if M > 2 else constellations.pam(M)
    points, n0 = c.points if M > 2 else c.points.real, 10 ** (-ESN0_DB / 10)

    def transmit(symbols):
        rng = np.random.default_rng(0)
        sent = rng.integers(M, size=symbols)
        noise = rng.standard_normal(symbols * points.itemsize // 8).view(points.dtype)
        return sent, np.convolve(points[sent], TAPS)[:symbols] + np.sqrt(n0 / 2) * noise

    digits = np.arange(M**3)[:, None] // M ** np.arange(3) % M
    branches = np.arange(M**3).reshape(M, -1).T.copy()
    tables = (branches // M).astype(np.uint8), (points[digits] @ TAPS)[branches]
    return c, n0, transmit, tables


@case("Multipath link, ML", "symbol", sizes=[(1 << 22, 2), (1 << 22, 4)])
def multipath_link(symbols, M):
    """BPSK and QPSK over three taps. NumPy decides 500 frames side by side, in single precision."""
    c, _, transmit, tables = multipath_parts(M)

    def ours():
        options = {"esn0_db": ESN0_DB, "symbols": symbols, "rule": "ml", "rng": 0, "workers": 1}
        return simulate(c, channel=Multipath(TAPS), **options).ser[0]

    def twin():
        sent, z = transmit(RIVAL_SYMBOLS)
        frames = z.reshape(500, -1).astype(np.complex64)
        wrong = reference.detect_sequence(c.points, frames, TAPS) != sent.reshape(frames.shape)
        return wrong[:, 20:-20].mean()

    def loop():
        sent, z = transmit(RIVAL_SYMBOLS)
        return np.mean(viterbi_loop(z, *tables) != sent)

    rivals = {"NumPy": twin, "Numba loop": loop}
    rivals = {name: Rival(call, items=RIVAL_SYMBOLS) for name, call in rivals.items()}
    return Match(ours, rivals=rivals, agree=similar_rates)


@case("detect_sequence", "symbol", survey=[(1000, 2), (1_000_000, 4)])
def sequence(symbols, M):
    c, n0, transmit, tables = multipath_parts(M)

    def agree(ours, theirs):
        np.testing.assert_array_equal(ours[50:], theirs[50:])  # the loop does not know the start

    rivals = {"Numba loop": lambda z: viterbi_loop(np.asarray(z), *tables)}
    return Match(lambda z: detect_sequence(c, z, TAPS, n0), [transmit(symbols)[1]], rivals, agree)


@case("Multipath link, MMSE", "symbol", survey=[1 << 16, 1 << 22])
def equalized_link(symbols):
    """QPSK. NumPy filters by the 41 taps that come within 0.05 dB of the infinite equaliser."""
    c, n0, transmit, _ = multipath_parts(4)
    response = np.fft.rfft(TAPS, 256)
    weights = np.roll(np.fft.irfft(response.conj() / (abs(response) ** 2 + n0)), 20)[:41]

    def ours():
        options = {"esn0_db": ESN0_DB, "symbols": symbols, "rule": "mmse", "rng": 0, "workers": 1}
        return simulate(c, channel=Multipath(TAPS), **options).ser[0]

    def twin():
        sent, z = transmit(RIVAL_SYMBOLS)
        y, s = lfilter(weights, 1, z)[20:], c.points[sent[:-20]]
        return np.mean((y.real * s.real < 0) | (y.imag * s.imag < 0))

    return Match(ours, rivals={"NumPy": Rival(twin, items=RIVAL_SYMBOLS)}, agree=similar_rates)
