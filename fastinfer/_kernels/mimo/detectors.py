"""The detector of each rule."""

from collections.abc import Callable
from typing import NamedTuple

from fastinfer._kernels.mimo import feedback, linear, sphere


class Detector(NamedTuple):
    """The two functions that the package describes."""

    prepare: Callable[..., None]
    decide: Callable[..., None]


LINEAR = Detector(linear.prepare, linear.decide)
FEEDBACK = Detector(feedback.prepare, feedback.decide)
SPHERE = Detector(sphere.prepare, sphere.decide)
DETECTORS = {"map": SPHERE, "ml": SPHERE, "zf": LINEAR, "mmse": LINEAR, "dfe": FEEDBACK}
