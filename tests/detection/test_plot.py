import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer import plot
from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam


def test_labels_sit_on_their_points():
    ax = plot.constellation(psk(8), psk(8).points * 1.1)
    assert [text.get_text() for text in ax.texts] == [f"{i:03b}" for i in range(8)]
    assert_allclose([text.xy for text in ax.texts], psk(8).coordinates)
    assert_allclose(ax.lines[0].get_xydata(), psk(8).coordinates * 1.1)
    assert [text.get_text() for text in plot.constellation(pam(3)).texts] == ["0", "1", "2"]
    assert not plot.constellation(qam(256)).texts


@pytest.mark.parametrize(("rule", "threshold"), [("map", -1.098612), ("ml", 0)])
def test_the_border_is_at_the_threshold(rule, threshold):
    ax = plot.decision_regions(Constellation([-1, 1], priors=[0.1, 0.9]), 2.0, rule=rule)
    (image,) = ax.images
    row = image.get_array()[0, :, 0]
    xs = np.linspace(*image.get_extent()[:2], len(row))
    assert xs[row < 0.5].mean() == pytest.approx(threshold, abs=0.01)


def test_signals_in_a_plane_of_a_larger_space():
    ax = plot.decision_regions(orthogonal(3), z=np.eye(3))
    first, second, _ = ax.collections[0].get_offsets()
    assert np.linalg.norm(first - second) == pytest.approx(2**0.5)
    with pytest.raises(ValueError, match="plane"):
        plot.constellation(orthogonal(4))


def test_unequal_priors_need_the_noise_level():
    with pytest.raises(ValueError, match="n0"):
        plot.decision_regions(Constellation([-1, 1], priors=[0.1, 0.9]))
