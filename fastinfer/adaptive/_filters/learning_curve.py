"""`learning_curve` and its result."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array, Rng
from fastinfer._results import Result
from fastinfer.adaptive._filters.base import AdaptiveFilter
from fastinfer.adaptive._filters.ensemble import Ensemble
from fastinfer.adaptive._filters.identification import Identification
from fastinfer.adaptive._filters.lms import LMS

MAX_SAMPLES = 1 << 26
MAX_RUNS = 1 << 24
MAX_WORK = 1 << 38  # samples x runs


class LearningCurve(Result):
    """What `learning_curve` found. Means leave out diverged runs, and are NaN if none is left.

    Attributes
    ----------
    mse : ndarray of shape (samples,)
        The mean over runs of |e|^2, at each sample.
    stderr : ndarray of shape (samples,)
        The standard error of `mse`; NaN with a single run.
    weights : ndarray of shape (taps,)
        The mean over runs of the final weights.
    mmse : float or ndarray of shape (samples,)
        The error of the Wiener filter of that length; one per sample if the system changes.
    predicted : ndarray of shape (samples,) or None
        For LMS without a sign, the curve that independence theory gives.
    diverged : int
        How many runs were left out.
    runs : int
        How many runs were made.

    Examples
    --------
    >>> from fastinfer.adaptive import LMS, learning_curve
    >>> curve = learning_curve(LMS(2, 0.02), [0.6, 0.8], samples=900, runs=400, snr_db=20, rng=1)
    >>> misadjustment = curve.predicted[-1] / curve.mmse - 1  # about step x taps / 2
    >>> round(float(misadjustment), 2)
    0.02
    """

    mse: Array
    stderr: Array
    weights: Array
    mmse: float | Array
    predicted: Array | None
    diverged: int
    runs: int


def learning_curve(
    f: AdaptiveFilter,
    system: ArrayLike,
    *,
    samples: int,
    runs: int,
    snr_db: float,
    coloring: tuple[ArrayLike, ArrayLike] | None = None,
    rng: Rng = None,
    workers: int | None = None,
) -> LearningCurve:
    """Have `runs` fresh copies of `f` identify `system`, and average their squared errors.

    The input x is Gaussian, and already flowing at sample 0. The desired response d is x through
    `system`, plus white Gaussian noise. A run has diverged once |e| passes 1e6 times the peak of
    |d|, or of what the start weights can put out.

    Parameters
    ----------
    f : LMS, NLMS or RLS
        A single filter with one input. Each run begins from its start weights, and `f` itself is
        left as it was.
    system : array_like
        The FIR taps to identify. A 2-D array changes: its rows hold for equal shares of the
        samples, so two rows make a jump halfway and one row a sample makes a drift. The signals
        take its precision, and are complex if it is.
    samples : int
        The length of each run.
    runs : int
        The number of independent runs.
    snr_db : float
        The power of the system's output over that of the noise, in dB.
    coloring : (b, a), optional
        A stable filter, as `scipy.signal.lfilter` takes it, that makes x from white noise of unit
        power. By default x is that noise.
    rng : int or numpy.random.Generator, optional
        The source of randomness.
    workers : int, optional
        The number of threads; all cores by default. It changes no result.

    Returns
    -------
    LearningCurve
        The ensemble-average curve, with what theory predicts of it.

    References
    ----------
    .. [1] S. Haykin, *Adaptive Filter Theory*, 5th ed., Pearson, 2014.
    .. [2] A. H. Sayed, *Adaptive Filters*, Wiley, 2008.

    Examples
    --------
    >>> from fastinfer.adaptive import LMS, learning_curve
    >>> curve = learning_curve(LMS(2, 0.02), [0.6, 0.8], samples=900, runs=400, snr_db=20, rng=1)
    >>> round(curve.mmse, 6), curve.weights.round(2).tolist(), curve.diverged
    (0.01, [0.6, 0.8], 0)
    """
    if not isinstance(f, AdaptiveFilter):
        raise TypeError(f"f must be an LMS, NLMS or RLS filter, not {type(f).__name__}")
    if f.inputs * f.bank > 1:
        raise ValueError(f"f must be a single filter with one input, not {f!r}")
    samples = _checks.integer(samples, "samples", 1, MAX_SAMPLES)
    runs = _checks.integer(runs, "runs", 1, MAX_RUNS)
    _checks.integer(samples * runs, "samples x runs", 1, MAX_WORK)
    workers = _parallel.worker_count(workers)
    problem = Identification(system, coloring, snr_db, f.taps, samples)
    ensemble = Ensemble(f, problem, _checks.seed(rng))

    moment_sums = np.zeros((samples, 2))
    weight_sum = np.zeros(f.taps, ensemble.dtype)
    kept = 0
    for batch in _parallel.spans(runs, ensemble.batch_runs):
        batch_sums, final_weights = ensemble.run(batch, workers)
        moment_sums += batch_sums
        weight_sum += final_weights.sum(axis=1)
        kept += final_weights.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, mean_square = moment_sums.T / kept
        variance = np.maximum(mean_square - mean**2, 0)
        stderr = np.sqrt(variance / (kept - 1 if kept > 1 else np.nan))
        weights = weight_sum / kept
    real = np.finfo(ensemble.dtype).dtype
    is_complex = ensemble.dtype.kind == "c"
    return LearningCurve(
        mse=(mean * ensemble.d_power).astype(real),
        stderr=(stderr * ensemble.d_power).astype(real),
        weights=weights,
        mmse=problem.mmse(),
        predicted=problem.predict(f, is_complex) if isinstance(f, LMS) else None,
        diverged=runs - kept,
        runs=runs,
    )
