"""Pictures.

Each is drawn and rendered, so Matplotlib's own cost of about 40 ms is in every time.
"""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bench.registry import Match, case
from fastinfer import adaptive, estimation, learning, plot, theory
from fastinfer.constellations import Constellation, qam


def _noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _picture(function, *arguments):
    def draw():
        canvas = FigureCanvasAgg(Figure())
        function(*arguments, ax=canvas.figure.subplots())
        canvas.draw()

    return Match(draw)


@case("plot.constellation", "sample", survey=(101, 100_003), name="constellation")
@case("plot.equalizer_error", "sample", survey=(101, 100_003), name="equalizer_error")
def received(samples, name):
    z = _noise(samples, 2) @ [0.1, 0.1j] + qam(16).points[np.arange(samples) % 16]
    return _picture(getattr(plot, name), qam(16), z)


@case("plot.decision_regions", "point", survey=(4, 1024))
def decision_regions(M):
    return _picture(plot.decision_regions, Constellation(_noise(M, 2)))


@case("plot.learning_curve", "sample", survey=(101, 10_007))
def learning_curve(samples):
    f = adaptive.LMS(2, 0.01)
    curve = adaptive.learning_curve(f, [1], samples=samples, runs=8, snr_db=10, rng=1)
    return _picture(plot.learning_curve, curve)


@case("plot.echo_reduction", "sample", survey=(1601, 160_001))
def echo_reduction(samples):
    return _picture(plot.echo_reduction, *_noise(2, samples), 16_000)


@case("plot.covariance_ellipse", "sample", survey=(101, 100_003))
def covariance_ellipse(samples):
    return _picture(plot.covariance_ellipse, np.eye(2), _noise(samples, 2))


@case("plot.descent_path", "step", survey=(11, 10_007))
def descent_path(steps):
    corr, cross = [[2, 1], [1, 2]], [1, 0]
    path = estimation.steepest_descent(corr, cross, 0.1, iterations=steps)
    return _picture(plot.descent_path, corr, cross, path)


@case("plot.loss_curve", "epoch", survey=(11, 101))
def loss_curve(epochs):
    X = _noise(50, 3)
    model = learning.SGDRegressor(learning_rate="constant", max_iter=epochs, tol=None)
    return _picture(plot.loss_curve, model.fit(X[:, 1:], X[:, 0]))


@case("plot.roc", "score", survey=(101, 100_003), name="roc")
@case("plot.precision_recall", "score", survey=(101, 100_003), name="precision_recall")
@case("plot.det", "score", survey=(101, 100_003), name="det")
def scored(scores, name):
    labels = np.arange(scores) % 2
    return _picture(getattr(plot, name), labels, labels + _noise(scores))


@case("plot.error_rates", "SNR", survey=(11, 1001))
def error_rates(points):
    rates = theory.error_rates(qam(16), ebn0_db=np.linspace(0, 20, points))
    return _picture(plot.error_rates, rates)
