"""Monte Carlo.

Every contender counts symbol and bit errors, at an SER below 0.05 unless it is varied. komm runs
at its best block size. For the curve, which reaches 1e-45, komm simulates five million symbols:
that resolves no rate below 0.01 as well. The command is a whole process on all cores.
"""

import functools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import komm
import numpy as np

from bench import floors
from bench.registry import Match, Rival, case
from fastinfer.constellations import Constellation, orthogonal, psk, qam
from fastinfer.montecarlo import Rayleigh, Rician, Simulation, load, simulate
from fastinfer.reference import montecarlo as reference
from fastinfer.theory import error_bounds, error_rates

RIVAL_SYMBOLS = 1 << 18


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


def same_symbol_rate(ours, theirs):
    if isinstance(theirs, Simulation):
        theirs = theirs.symbol_errors[0], None, theirs.symbols[0]
    errors, _, symbols = theirs
    assert abs(errors / symbols / ours.ser[0] - 1) < 5 / np.sqrt(errors)


def numpy_twin(c, n0, symbols, **fading):
    count = min(symbols, RIVAL_SYMBOLS)

    def run():
        rng = np.random.default_rng(0)
        return *reference.direct(c.coordinates, c.priors, n0, count, rng, **fading), count

    return Rival(run, items=count)


def komm_loop(c, n0, theirs, symbols=RIVAL_SYMBOLS):
    """The loop that a komm user writes, at the block size that suits it best."""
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
    return Rival(lambda: run(block, symbols), items=symbols // block * block)


def signals(family, M):
    """Return our constellation, and the same points in komm's fastest class for them."""
    if family == "qam":
        return qam(M), komm.QAMConstellation(M, deltas=qam(M).min_distance)
    if family == "psk":
        return psk(M), komm.PSKConstellation(M)
    return orthogonal(M), komm.OrthogonalConstellation(M)


def fixed_count(c, symbols, **options):
    return functools.partial(simulate, c, symbols=symbols, rng=1, workers=1, **options)


def direct_match(symbols, c, theirs, komm_symbols=RIVAL_SYMBOLS, ser=0.05, **options):
    esn0_db, n0 = noise_level(c, ser)
    return Match(
        fixed_count(c, symbols, esn0_db=esn0_db, **options),
        rivals={
            "NumPy": numpy_twin(c, n0, symbols),
            "komm": komm_loop(c, n0, theirs, min(symbols, komm_symbols)),
        },
        agree=same_rates if len(c).bit_count() == 1 else same_symbol_rate,
        limit=("64 random bits", Rival(lambda: floors.random_bits(10**6), items=2 * 10**6)),
        threaded=symbols >= 8 * 10**6,
    )


@case(
    "Square QAM",
    "symbol",
    sizes=[(10**7, 16), (10**5, 16), (10**8, 16), (10**8, 1024)],
    survey=(1001, 500_009),
    headline=(10**8, 16),
    family="qam",
)
@case("PSK", "symbol", sizes=[(10**7, 8), (10**8, 2), (10**8, 256)], family="psk")
def direct(symbols, M=16, *, family):
    return direct_match(symbols, *signals(family, M))


@case("16-QAM by error rate", "symbol", sizes=[(10**7, ser) for ser in (0.9, 1e-2, 1e-4)])
def by_error_rate(symbols, ser):
    """Only the symbols whose noise could reach a boundary are decided, so time falls with the SER.
    The SER given is the union bound."""
    return direct_match(symbols, *signals("qam", 16), ser=ser)


@case(
    "Random points",
    "symbol",
    sizes=[(2 * 10**7, M, D) for M, D in [(16, 2), (23, 2), (64, 2), (16, 4)]],
)
def any_points(symbols, M, D):
    """Gaussian random points, which have no structure to find."""
    points = np.random.default_rng(M).standard_normal((M, D))
    c = Constellation(points @ [1, 1j] if D == 2 else points)
    return direct_match(symbols, c, komm.Constellation(c.points.reshape(M, -1)), 1 << 16)


@case("Orthogonal signals", "symbol", sizes=[(10**7 // M, M) for M in (8, 64)])
def orthogonal_signals(symbols, M):
    return direct_match(symbols, *signals("orthogonal", M), 1 << 15)


@case("A user's channel", "symbol", sizes=[(1 << 23, "qam", 16), (1 << 23, "psk", 8)])
def user_channel(symbols, family, M):
    """The function returns its input, so this is the cost on top of the user's own."""
    return direct_match(symbols, *signals(family, M), channel=lambda x, rng: x)


@case("Rayleigh fading", "symbol", sizes=[(2 * 10**7, 1), (2 * 10**7, 10)])
def rayleigh(symbols, block):
    ours = fixed_count(qam(16), symbols, esn0_db=20, channel=Rayleigh(block=block))
    twin = numpy_twin(qam(16), 0.01, symbols, k=0, block=block)
    return Match(ours, rivals={"NumPy": twin}, agree=same_rates, threaded=True)


@case("Rician fading", "symbol", survey=(1001, 500_009))
def rician(symbols):
    ours = fixed_count(qam(16), symbols, esn0_db=10, channel=Rician(k=3))
    return Match(ours, rivals={"NumPy": numpy_twin(qam(16), 0.1, symbols, k=3)}, agree=same_rates)


@case("QAM curve to 1%", "point", sizes=[(25, 16), (25, 256)], survey=(1, 37))
def curve(points, M=16):
    """Time to a precision of 1% from 0 to 24 dB by the default method."""
    (c, theirs), levels = signals("qam", M), np.linspace(0, 24, points)
    exact = error_rates(c, ebn0_db=levels).ser

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.ser, exact, rtol=0.025)
        assert abs(theirs[0] / theirs[2] / ours.ser[0] - 1) < 0.025

    rivals = {}
    if points == 25:
        rivals["komm"] = Rival(komm_loop(c, 1 / c.entropy, theirs, 5_000_000).call)
    return Match(lambda x: simulate(c, ebn0_db=x, rng=1, workers=1), [levels], rivals, agree)


@case("Importance sampling to 0.1%", "point", sizes=[(16, 16), (32, 18), (16, 30)])
def importance(M, esn0_db):
    """Time to a precision of 0.1% at one SNR. NumPy is told how many draws that takes, and gives
    normal intervals."""
    c = qam(M)

    def ours():
        return simulate(c, esn0_db=esn0_db, precision=1e-3, method="importance", rng=1, workers=1)

    draws, n0 = int(ours().symbols[0]), 10 ** (-esn0_db / 10)

    def twin():
        rng = np.random.default_rng(0)
        estimates = reference.importance(c.coordinates, c.priors, n0, draws, rng)
        return [x.mean() + np.array([0, -1.96, 1.96]) * x.std() / draws**0.5 for x in estimates]

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.ser[0], theirs[0][0], rtol=0.005)

    return Match(ours, rivals={"NumPy": twin}, agree=agree, items=1)


@case("With a checkpoint", "symbol", sizes=[10**8, 4 * 10**9])
def checkpointed(symbols):
    """The file is written at the start, every second and at the end."""
    run = fixed_count(qam(16), symbols, esn0_db=14)

    def saving():
        with tempfile.TemporaryDirectory() as folder:
            return run(checkpoint=Path(folder) / "run.json")

    return Match(saving, limit=("no checkpoint", Rival(run)))


@case("Simulation.save, then load", "point", survey=(3, 301))
def save_and_load(points):
    result = simulate(qam(16), ebn0_db=np.linspace(0, 9, points), symbols=99)

    def round_trip():
        with tempfile.TemporaryDirectory() as folder:
            result.save(Path(folder) / "run.json")
            return load(Path(folder) / "run.json")

    return Match(round_trip)


@case("The command", "run", sizes=["ser 16qam 8psk --ebn0 0:20"])
def command(command):
    """A whole process, on all cores, with its kernels cached."""

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout

    floor = "importing Numba", Rival(lambda: run("-c", "import numba, scipy.special"))
    return Match(lambda: run("-m", "fastinfer", *command.split()), items=1, limit=floor)
