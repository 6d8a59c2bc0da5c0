"""Error-rate simulation on the CPU. Every contender counts both symbol and bit errors."""

import functools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numba
import numpy as np

from bench.registry import Match, Rival, case
from fastinfer._kernels.core import random, simd
from fastinfer._kernels.montecarlo.direct import LANES
from fastinfer.constellations import Constellation, orthogonal, psk, qam
from fastinfer.montecarlo import Rayleigh, Simulation, simulate
from fastinfer.reference import montecarlo as reference
from fastinfer.theory import error_bounds, error_rates

RIVAL_SYMBOLS = 1 << 18
REFERENCE_METRICS = 1 << 16  # symbols x points in one block, which then stays in cache


def noise_level(c, ser=0.05):
    """Return an Es/N0 in dB at which the union bound is about `ser`, and its n0."""
    levels = np.arange(0.0, 80, 0.5)
    esn0_db = levels[np.argmax(error_bounds(c, esn0_db=levels).upper < ser)]
    return esn0_db, c.energy / 10 ** (esn0_db / 10)


def counts(result):
    if isinstance(result, Simulation):
        return np.array([result.symbol_errors[0], result.bit_errors[0], result.symbols[0]])
    return np.array(result)


def same_rates(ours, theirs):
    """Require both rates to agree within five standard errors."""
    ours, theirs = counts(ours), counts(theirs)
    per_error = ours[1] / ours[0]
    spread = np.sqrt(1 / ours[0] + 1 / theirs[0]) * np.array([1, per_error])
    assert (np.abs(np.log(ours[:2] / ours[2] * theirs[2] / theirs[:2])) < 5 * spread).all()


def numpy_twin(c, n0, **fading):
    block = max(256, REFERENCE_METRICS // len(c))
    blocks = max(1, min(RIVAL_SYMBOLS // block, 64))

    def run():
        rng = np.random.default_rng(0)
        found = [
            reference.direct(c.coordinates, c.priors, n0, block, rng, **fading)
            for _ in range(blocks)
        ]
        return *np.sum(found, axis=0), blocks * block

    return Rival(run, blocks * block)


def komm_loop(c, n0, make, symbols=RIVAL_SYMBOLS):
    """The loop that a komm user writes, at the block size that suits it best."""
    import komm

    theirs = make(komm)
    apart = np.abs(theirs.matrix[:, None] - c.points.reshape(len(c), -1)).sum(axis=2)
    labels = apart.argmin(axis=1)

    def run(block, symbols):
        rng = np.random.default_rng(0)
        power = n0 if np.iscomplexobj(c.points) else n0 / 2
        channel = komm.GaussianChannel(power, rng=rng)
        errors = bits = 0
        for _ in range(symbols // block):
            sent = rng.integers(len(c), size=block)
            decided = theirs.closest_indices(channel.transmit(theirs.indices_to_symbols(sent)))
            wrong = labels[sent] ^ labels[decided]
            errors += np.count_nonzero(wrong)
            bits += int(np.bitwise_count(wrong).sum())
        return errors, bits, symbols // block * block

    def seconds(block):
        return min(timeit.repeat(lambda: run(block, 1 << 15), number=1, repeat=2))

    block = min((1 << 9, 1 << 11, 1 << 13, 1 << 15), key=seconds)
    block = min(block, symbols)
    return Rival(lambda: run(block, symbols), symbols // block * block)


def komm_qam(M):
    return lambda komm: komm.QAMConstellation(M, deltas=qam(M).min_distance)


@functools.cache
def philox_alone():
    @numba.njit
    def draw(count):
        mixed = simd.iota(np.uint32, LANES)
        for start in range(0, count, LANES):
            a, b, c, d = random.draw(np.uint64(count), simd.iota(np.uint64, LANES) + start, 0, 0)
            mixed ^= a ^ b ^ c ^ d
        return simd.total(mixed)

    return "64 random bits", Rival(lambda: draw(10**6), 2 * 10**6)


def direct_match(c, symbols, make=None, rival_symbols=RIVAL_SYMBOLS, ser=0.05):
    esn0_db, n0 = noise_level(c, ser)
    make = make or (lambda komm: komm.Constellation(c.points.reshape(len(c), -1)))

    def run(workers):
        return simulate(c, esn0_db=esn0_db, symbols=symbols, rng=1, workers=workers)

    return Match(
        symbols,
        lambda: run(1),
        numpy_twin(c, n0),
        {"komm": lambda: komm_loop(c, n0, make, min(symbols, rival_symbols))},
        same_rates,
        limit=philox_alone(),
        threaded=run if symbols >= 10**7 else None,
    )


@case(
    "Direct sampling, square QAM",
    unit="symbol",
    sizes=[{"M": 16, "symbols": n} for n in (10**7, 10**5, 10**8)]
    + [{"M": M, "symbols": 10**8} for M in (4, 64, 1024)],
)
def square_qam(M, symbols):
    """`simulate(symbols=...)` at an SER near 0.05; komm runs at its best block size."""
    return direct_match(qam(M), symbols, komm_qam(M))


@case(
    "Direct sampling, 16-QAM by error rate",
    unit="symbol",
    sizes=[{"ser": ser} for ser in (0.9, 0.3, 1e-2, 1e-4)],
)
def by_error_rate(ser):
    """Only the symbols whose noise could reach a boundary are decided, so time falls with the SER.

    The SER given is the union bound.
    """
    return direct_match(qam(16), 10**7, komm_qam(16), ser=ser)


@case(
    "Direct sampling, PSK",
    unit="symbol",
    sizes=[{"M": 8, "symbols": 10**7}] + [{"M": M, "symbols": 10**8} for M in (2, 8, 16, 256)],
)
def phase_shift_keying(M, symbols):
    return direct_match(psk(M), symbols, lambda komm: komm.PSKConstellation(M))


@case(
    "Direct sampling, any points",
    unit="symbol",
    sizes=[{"M": 16, "D": 2}, {"M": 23, "D": 2}, {"M": 64, "D": 2}, {"M": 16, "D": 4}],
)
def any_points(M, D):
    """Gaussian random points, which have no structure to find."""
    points = np.random.default_rng(M).standard_normal((M, D))
    match = direct_match(
        Constellation(points @ [1, 1j] if D == 2 else points), 2 * 10**7, None, 1 << 16
    )
    if M.bit_count() == 1:
        return match

    def same_symbol_rate(ours, theirs):
        theirs = (
            (theirs.symbol_errors[0], 0, theirs.symbols[0])
            if isinstance(theirs, Simulation)
            else theirs
        )
        assert abs(theirs[0] / theirs[2] / ours.ser[0] - 1) < 5 / np.sqrt(theirs[0])

    return Match(**{**vars(match), "agree": same_symbol_rate})


@case("Direct sampling, orthogonal signals", unit="symbol", sizes=[{"M": 8}, {"M": 64}])
def orthogonal_signals(M):
    return direct_match(
        orthogonal(M), 10**7 // M, lambda komm: komm.OrthogonalConstellation(M), 1 << 15
    )


@case(
    "Direct sampling, Rayleigh fading",
    unit="symbol",
    sizes=[{"M": 16, "block": 1}, {"M": 16, "block": 10}],
)
def rayleigh(M, block):
    c, symbols = qam(M), 2 * 10**7

    def run(workers):
        channel = Rayleigh(block=block)
        return simulate(c, esn0_db=20, symbols=symbols, channel=channel, rng=1, workers=workers)

    twin = numpy_twin(c, 0.01, k=0, block=block)
    return Match(symbols, lambda: run(1), twin, agree=same_rates, threaded=run)


@case(
    "A user's channel", unit="symbol", sizes=[{"family": "qam", "M": 16}, {"family": "psk", "M": 8}]
)
def user_channel(family, M):
    """The function returns its input, so this is the cost on top of the user's own."""
    c, symbols = {"qam": qam, "psk": psk}[family](M), 1 << 23
    esn0_db, n0 = noise_level(c)

    def run(workers):
        options = {"symbols": symbols, "rng": 1, "workers": workers}
        return simulate(c, esn0_db=esn0_db, channel=lambda x, rng: x, **options)

    make = komm_qam(M) if family == "qam" else lambda komm: komm.PSKConstellation(M)
    peers = {"komm": lambda: komm_loop(c, n0, make)}
    return Match(symbols, lambda: run(1), numpy_twin(c, n0), peers, same_rates, threaded=run)


@case("A 25-point QAM curve to 1%", unit="curve", sizes=[{"M": 16}, {"M": 256}])
def curve(M):
    """Time to a precision of 1% from 0 to 24 dB by the default method, down to 1e-45 for 16-QAM.

    For scale, komm simulates five million symbols, which resolves no rate below 1e-2 that well.
    """
    c, levels = qam(M), np.arange(25)
    exact = error_rates(c, ebn0_db=levels).ser

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.ser, exact, rtol=0.025)
        assert abs(theirs[0] / theirs[2] / ours.ser[0] - 1) < 0.025

    def peer():
        return Rival(komm_loop(c, 1 / c.entropy, komm_qam(M), 5_000_000).call)

    peers = {"komm, five million symbols": peer}
    return Match(1, lambda: simulate(c, ebn0_db=levels, rng=1, workers=1), None, peers, agree)


@case(
    "Importance sampling to 0.1%",
    unit="point",
    sizes=[{"M": 16, "esn0_db": 16}, {"M": 32, "esn0_db": 18}, {"M": 16, "esn0_db": 30}],
)
def importance(M, esn0_db):
    """Time to a precision of 0.1% at one SNR. The twin makes the same number of draws."""
    c = qam(M)

    def run():
        return simulate(c, esn0_db=esn0_db, precision=1e-3, method="importance", rng=1, workers=1)

    def twin(draws=int(run().symbols[0])):  # noqa: B008
        rng = np.random.default_rng(0)
        return reference.importance(c.coordinates, c.priors, 10 ** (-esn0_db / 10), draws, rng)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.ser[0], theirs[0].mean(), rtol=0.005)

    return Match(1, run, Rival(twin), agree=agree)


@case("A run with a checkpoint", unit="symbol", sizes=[{"symbols": 10**8}, {"symbols": 4 * 10**9}])
def checkpointed(symbols):
    """The file is written at the start, every second and at the end."""

    def run(checkpoint):
        return simulate(
            qam(16), esn0_db=14, symbols=symbols, rng=1, workers=1, checkpoint=checkpoint
        )

    def saving():
        with tempfile.TemporaryDirectory() as folder:
            return run(Path(folder) / "run.json")

    return Match(
        symbols, saving, agree=same_rates, limit=("no checkpoint", Rival(lambda: run(None)))
    )


@case("The command, kernels cached", unit="run", sizes=[{"command": "ser 16qam 8psk --ebn0 0:20"}])
def command(command):
    """A whole process, on all cores."""

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout

    floor = Rival(lambda: run("-c", "import numba, scipy.special"))
    return Match(
        1, lambda: run("-m", "fastinfer", *command.split()), limit=("importing Numba", floor)
    )
