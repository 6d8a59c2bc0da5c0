"""Each picture, drawn and rendered. Matplotlib's own cost of about 40 ms is in every time."""

import functools

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bench.survey import Call, surveyed
from fastinfer import adaptive, estimation, learning, plot, theory
from fastinfer.constellations import Constellation, qam

QAM = qam(16)


def _noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _picture(name, tiny, large, unit, arguments):
    def build(size):
        given = functools.cache(lambda: arguments(size))

        def draw():
            canvas = FigureCanvasAgg(Figure())
            getattr(plot, name)(*given(), ax=canvas.figure.subplots())
            canvas.draw()

        return Call(draw)

    build.__name__ = name
    surveyed(f"plot.{name}", tiny=tiny, large=large, unit=unit)(build)


def _samples(size):
    return QAM, _noise(size, 2) @ [0.1, 0.1j] + QAM.points[np.arange(size) % 16]


def _learning_curve(size):
    f = adaptive.LMS(2, 0.01)
    return [adaptive.learning_curve(f, [1], samples=size, runs=8, snr_db=10, rng=1)]


def _descent(size):
    corr, cross = [[2, 1], [1, 2]], [1, 0]
    return corr, cross, estimation.steepest_descent(corr, cross, 0.1, iterations=size)


def _fitted(size):
    X = _noise(50, 3)
    model = learning.SGDRegressor(learning_rate="constant", max_iter=size, tol=None)
    return [model.fit(X[:, 1:], X[:, 0])]


def _scores(size):
    labels = np.arange(size) % 2
    return labels, labels + _noise(size)


def _rates(size):
    return [theory.error_rates(QAM, ebn0_db=np.linspace(0, 20, size))]


_picture("constellation", 101, 100_003, "sample", _samples)
_picture("decision_regions", 4, 1024, "point", lambda size: [Constellation(_noise(size, 2))])
_picture("equalizer_error", 101, 100_003, "symbol", _samples)
_picture("learning_curve", 101, 10_007, "sample", _learning_curve)
_picture("echo_reduction", 1601, 160_001, "sample", lambda size: [*_noise(2, size), 16_000])
_picture("covariance_ellipse", 101, 100_003, "sample", lambda size: [np.eye(2), _noise(size, 2)])
_picture("descent_path", 11, 10_007, "step", _descent)
_picture("loss_curve", 11, 101, "epoch", _fitted)
_picture("roc", 101, 100_003, "score", _scores)
_picture("error_rates", 11, 1001, "SNR", _rates)
