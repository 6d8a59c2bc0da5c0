"""A constellation as the equaliser's kernel takes it."""

from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.equalizer import decisions as kernel
from fastinfer._kernels.equalizer.layout import BLOCK
from fastinfer.constellations import Constellation
from fastinfer.constellations.geometry import geometry, plane_table

_FAINTEST_MOMENT = 0.1


class Signals(NamedTuple):
    constants: Array  # see `kernel.POINTS`
    table: Array  # for `nearest_in_plane`, about the centre
    labels: Array  # of an upright grid, row by row
    columns: int  # of that grid, or 0
    order: int  # the power whose mean shows the phase, or 0 to use the decisions
    energy: float  # Es
    crest: float  # the greatest |s|^2 over Es
    modulus: float  # E|s|^4 / E|s|^2, about the mean
    detector_gain: float  # turns Im(e conj(y)) into a phase error
    lock_error: float  # a mean |e|^2 that only right decisions reach
    lock_blocks: int  # so many blocks under it are not chance
    idle_changes: int  # in half a block, the most departures from a pattern that noise explains


def describe(c: Constellation) -> Signals:
    """Find what makes decisions on `c` quick, and what CMA and the recovery need of it."""
    size, dimensions = c.coordinates.shape
    if dimensions > 2:
        raise ValueError(f"c must have one or two real dimensions, not {dimensions}")
    points = c.coordinates @ np.array([1, 1j])[:dimensions]
    constants = np.concatenate([np.zeros(kernel.POINTS), points])
    constants[kernel.CENTRE] = centre = points.mean()
    table = plane_table((points - centre).view(np.float64).reshape(size, 2), np.zeros(size))
    labels = _upright_grid(c, points, constants)

    # About the origin, the roundest cloud that one-sided signals can make is their mean alone.
    mean = c.priors @ points
    off_centre = abs(mean) ** 2 > _FAINTEST_MOMENT**2 * c.energy
    constants[kernel.MEAN] = mean = mean * off_centre
    variance = float(c.priors @ abs(points - mean) ** 2)
    order, unit = 0, (points - mean) / np.sqrt(variance)
    for power in 4, 2:
        moment = (c.priors @ unit**power) / (c.priors @ abs(unit) ** power)
        if abs(moment) > _FAINTEST_MOMENT:
            order = power
            constants[kernel.MOMENT] = np.conj(moment / abs(moment))
    if order == 2 and abs(moment) > 1 - 1e-9:
        order, constants[kernel.MOMENT] = kernel.ON_A_LINE, np.sqrt(moment)
    elif off_centre:
        order = kernel.OFF_CENTRE
    modulus = variance * float(c.priors @ abs(unit) ** 4)
    crest = float(abs(points).max()) ** 2 / c.energy
    # Outputs that have nothing to do with the signals miss by spacing^2 / 12 along each axis.
    axes = 1 if order == kernel.ON_A_LINE else 2
    spacing_squared = c.min_distance**2 if labels.size else _mean_spacing_squared(c, points)
    return Signals(
        constants,
        table,
        labels.astype(np.int64).ravel(),
        labels.shape[1],
        order,
        c.energy,
        crest,
        modulus,
        # A rare, large signal must not kick the loop much harder than the corner of QAM does.
        detector_gain=1 / (c.energy * max(crest / 3, 1)),
        lock_error=0.5 * axes * spacing_squared / 12,
        lock_blocks=3 - axes,
        idle_changes=int(BLOCK // 2 * (1 - c.priors @ c.priors) / 8),
    )


def _mean_spacing_squared(c: Constellation, points: Array) -> float:
    """Return the mean squared distance from a signal to the nearest other place that has one."""
    from scipy.spatial import KDTree

    places = np.unique(points).view(np.float64).reshape(-1, 2)
    distances = KDTree(places).query(points.view(np.float64).reshape(-1, 2), k=[2])[0]
    return float(c.priors @ distances[:, 0] ** 2)


def _upright_grid(c: Constellation, points: Array, constants: Array) -> Array:
    """Return the labels of a grid along the axes and fill in its `constants`, or return none."""
    if grid := geometry(c).grid:
        for labels in grid.labels, grid.labels.T:
            corner = points[labels[0, 0]]
            across, up = points[labels[0, -1]] - corner, points[labels[-1, 0]] - corner
            if max(abs(across.imag), abs(up.real)) <= 1e-5 * c.min_distance:
                last = np.array(labels.shape[::-1]) - 1
                spacing = np.array([across.real, up.imag]) / np.maximum(last, 1)
                scale = np.divide(1, spacing, out=np.zeros(2), where=last > 0)
                constants[kernel.CORNER], constants[kernel.LAST] = corner, complex(*last)
                constants[kernel.SPACING], constants[kernel.SCALE] = (
                    complex(*spacing),
                    complex(*scale),
                )
                return labels
    return np.zeros((0, 0))
