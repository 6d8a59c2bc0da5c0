"""`simulate`: the error rates of one constellation over one link."""

import warnings
from typing import Any

from numpy.typing import ArrayLike

from fastinfer import ConvergenceWarning
from fastinfer._checks import Rng
from fastinfer._files import PathLike
from fastinfer.codes.code import Code
from fastinfer.constellations import Constellation, snr
from fastinfer.montecarlo import curves
from fastinfer.montecarlo._simulation import Simulation


def simulate(
    c: Constellation,
    *,
    ebn0_db: ArrayLike | None = None,
    esn0_db: ArrayLike | None = None,
    precision: float | None = None,
    symbols: int | None = None,
    max_symbols: int = 10**9,
    method: str = "auto",
    rule: str = "map",
    channel: Any = None,
    code: Code | None = None,
    confidence: float = 0.95,
    rng: Rng = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Simulation:
    """Estimate the symbol and bit error rates of a constellation at each SNR.

    Each point runs until ``(high - low) / 2 <= precision * ser``, where `low` and `high` are the
    limits of the SER's confidence interval. The result depends on `rng`, but not on the other
    SNRs, `workers`, `executor` or interruptions.

    Parameters
    ----------
    c : Constellation
        The signals, which are sent by their priors.
    ebn0_db, esn0_db : array_like, optional
        The SNRs in dB, per bit or per symbol. Give one of the two.
    precision : float, optional
        The half-width of the SER's interval at which a point stops, as a share of the SER; 0.01 by
        default. With a `code` it watches the FER, and is 0.1 by default.
    symbols : int, optional
        Run exactly this many symbols at each point instead.
    max_symbols : int, default 1e9
        Give up on a point after this many symbols.
    method : {"auto", "direct", "importance"}, default "auto"
        "direct" draws every symbol. "importance" makes errors likely and weights them; it is for
        AWGN and flat fading on a CPU. "auto" takes the one with less work at each point, or
        "direct" with `symbols`.
    rule : {"map", "ml", "zf", "mmse", "dfe"}, default "map"
        The receiver. "map" and "ml" are the exact joint decision, and "ml" takes the priors as
        equal. The others are zero forcing, the unbiased linear MMSE estimate, and MMSE with
        decision feedback; on a flat channel they equal "ml".
    channel : Rayleigh, Rician, Nakagami, MIMO, Multipath or callable, optional
        What acts on the symbols before the noise; by default, nothing. A function
        ``(symbols, rng) -> symbols`` is called on blocks, and the receiver knows nothing of it.
    code : LDPCCode or ConvolutionalCode, optional
        Send frames of random bits through this code, over AWGN or flat fading. Eb and the BER then
        count information bits, and the limits on symbols are rounded up to whole frames.
    confidence : float, default 0.95
        The confidence level of the intervals.
    rng : int or numpy.random.Generator, optional
        The seed. By default it is the checkpoint's, or a fresh one.
    workers : int, optional
        The number of threads, or the size of `executor`. By default, all cores.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Run the trials there instead of on threads.
    checkpoint : path-like, optional
        A file in which progress is saved, and from which the same call resumes.
    device : {"cpu", "cuda"}, default "cpu"
        "cuda" samples directly on an NVIDIA GPU.
    progress : bool, optional
        Whether to show a progress bar. By default, a long interactive run shows one.

    Returns
    -------
    Simulation
        The rates, their intervals and the counts, with an entry for each SNR.

    Warns
    -----
    ConvergenceWarning
        If a point reaches `max_symbols` before its precision.

    References
    ----------
    A. B. Owen, Y. Maximov and M. Chertkov, "Importance sampling the union of rare events with an
    application to power systems analysis", arXiv:1710.06965.

    C. J. Clopper and E. S. Pearson, "The use of confidence or fiducial limits illustrated in the
    case of the binomial", Biometrika 26, 1934.

    Examples
    --------
    >>> from fastinfer.constellations import qam
    >>> from fastinfer.montecarlo import simulate
    >>> r = simulate(qam(16), ebn0_db=[0, 20], rng=1)
    >>> print(f"{r.ser[0]:.2f} {r.ser[1]:.1e}", *r.method)
    0.48 5.6e-19 direct importance
    """
    settings = curves.check_settings(
        channel=channel,
        rule=rule,
        method=method,
        device=device,
        precision=precision,
        symbols=symbols,
        max_symbols=max_symbols,
        confidence=confidence,
        code=code,
    )
    curve = curves.make_curve(c, snr.resolve(c, ebn0_db, esn0_db, settings.code_rate), settings)
    (result,) = curves.simulate_curves(
        [curve],
        rng=rng,
        workers=workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )
    if message := curves.shortfall(result, settings):
        warnings.warn(
            f"{message}; raise max_symbols or precision", ConvergenceWarning, stacklevel=2
        )
    return result
