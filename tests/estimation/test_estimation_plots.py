import numpy as np
import pytest

from fastinfer import plot
from fastinfer.estimation import Gaussian, steepest_descent

G = Gaussian([1, 2], [[5, -3], [-3, 5]])


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_ellipses_lie_at_their_radii_and_axes_along_the_eigenvectors():
    drawn = lines(plot.covariance_ellipse(G, G.sample(50, rng=0), probability=0.75, bound="both"))
    np.testing.assert_allclose(G.mahalanobis(drawn["Gaussian 75%"]) ** 2, np.log(16))
    np.testing.assert_allclose(G.mahalanobis(drawn["Chebyshev 75%"]) ** 2, 8)
    np.testing.assert_allclose(drawn["Principal axes"], [[1, 2], [5, -2]])


def test_samples_alone_are_fitted_even_on_a_line():
    ax = plot.covariance_ellipse([[0, 0], [1, 1], [2, 2]], probability=[0.5, 0.9])
    outline = lines(ax)["Gaussian 50%, 90%"]
    np.testing.assert_allclose(outline[:, 0], outline[:, 1])


def test_paths_share_one_surface():
    path = steepest_descent(G.cov, [2, 2], 0.1, iterations=20)
    ax = plot.descent_path(G.cov, [2, 2], path, label="$slow")
    assert plot.descent_path(G.cov, [2, 2], path[::2], ax=ax) is ax
    assert len(ax.lines) == 3
    np.testing.assert_allclose(lines(ax)["Wiener"], [[1, 1]])
    np.testing.assert_array_equal(lines(ax)[r"\$slow"], path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.covariance_ellipse(Gaussian(0, np.eye(3))), "2 real coordinates"),
        (lambda: plot.covariance_ellipse(G, probability=1), "probability"),
        (lambda: plot.covariance_ellipse(G, bound="markov"), "bound"),
        (lambda: plot.descent_path(np.eye(3), [1, 1, 1], np.zeros((4, 3))), "2 weights"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
