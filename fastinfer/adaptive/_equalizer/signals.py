"""A constellation as the equaliser's kernel takes it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.equalizer import decisions as kernel
from fastinfer._kernels.equalizer.layout import BLOCK
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation
from fastinfer.constellations.geometry import geometry, plane_table

_FAINTEST_MOMENT = 0.1
_CHANCE = 1e-6  # a run of symbols that is less likely than this is a fault
_NODES_PER_SPACING, _MAX_NODES = 8, 128  # along an axis of the grid that guesses the decisions
_CLEARANCE = 0.49  # of the distance to the next signal: a half, less room for rounding


class Signals(NamedTuple):
    facts: dict[str, float]  # the constellation's part of `layout.SETTINGS`
    constants: Array  # this and the rest are as in `kernel.Tables`
    plane: Array
    clearances: Array
    labels: Array

    def tables(self, dtype: np.dtype[Any]) -> kernel.Tables:
        constants = self.constants if dtype.kind == "c" else self.constants.real
        real = np.finfo(dtype).dtype
        plane, clearances = self.plane.astype(real), self.clearances.astype(real)
        return kernel.Tables(constants.astype(dtype), plane, clearances, self.labels)


class _Grid(NamedTuple):
    labels: Array
    corner: complex  # the first node
    diagonal: complex  # from there to the last
    spacings: Array  # from each signal to the nearest other place that has one


@cached_per_constellation
def describe(c: Constellation) -> Signals:
    """Find what makes decisions on `c` quick, and what CMA and the recovery need of it."""
    size, dimensions = c.coordinates.shape
    if dimensions > 2:
        raise ValueError(f"c must have one or two real dimensions, not {dimensions}")
    points = c.coordinates @ np.array([1, 1j])[:dimensions]
    constants = np.concatenate([np.zeros(kernel.POINTS), points])
    constants[kernel.CENTRE] = centre = points.mean()
    table = plane_table((points - centre).view(np.float64).reshape(size, 2), np.zeros(size))
    grid = _own_grid(c, points)
    labels, corner, diagonal, spacings = grid or _covering_grid(points)
    last = np.array(labels.shape[::-1]) - 1
    spacing = np.array([diagonal.real, diagonal.imag]) / np.maximum(last, 1)
    scale = np.divide(1, spacing, out=np.zeros(2), where=last > 0)
    constants[kernel.CORNER], constants[kernel.LAST] = corner, complex(*last)
    constants[kernel.SPACING], constants[kernel.SCALE] = complex(*spacing), complex(*scale)
    constants[kernel.STRIDES] = complex(1, labels.shape[1])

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
    sizes, axes = abs(points), 1 if order == kernel.ON_A_LINE else 2
    background = points[c.priors.argmax()] if c.priors.max() > 0.5 else mean
    constants[kernel.BACKGROUND] = background
    outermost, silent = np.argmax(sizes), float(c.priors @ (points == background))
    crest = sizes[outermost] ** 2 / c.energy
    facts = {
        "is_grid": grid is not None,
        "nearest_to_zero": np.argmin(sizes),
        "order": order,
        "energy": c.energy,
        "crest": crest,
        "worst_crest": max(crest, abs(unit).max() ** 2),
        "modulus": variance * (c.priors @ abs(unit) ** 4),
        "pitch": 2 * math.asin(min(spacings[outermost] / sizes[outermost] / 2, 1)),
        "has_rings": axes == 2 and sizes.min() < 0.99 * sizes[outermost],
        # Outputs that have nothing to do with the signals miss by spacing^2 / 12 along each axis.
        "chance_error": axes * (c.priors @ spacings**2) / 12,
        "idle_changes": int(BLOCK // 2 * (1 - c.priors @ c.priors) / 8),
        "max_silence": int(math.log(_CHANCE, silent)) if 0 < silent < 1 else 0,
    }
    clearances = (_CLEARANCE * spacings) ** 2
    return Signals(facts, constants, table, clearances, labels.astype(np.int64).ravel())


def _own_grid(c: Constellation, points: Array) -> _Grid | None:
    """Return the grid along the axes that the signals make, if they do."""
    if grid := geometry(c).grid:
        for labels in grid.labels, grid.labels.T:
            corner = points[labels[0, 0]]
            across, up = points[labels[0, -1]] - corner, points[labels[-1, 0]] - corner
            if max(abs(across.imag), abs(up.real)) <= 1e-5 * c.min_distance:
                spacings = np.full(len(points), c.min_distance)
                return _Grid(labels, corner, complex(across.real, up.imag), spacings)
    return None


def _covering_grid(points: Array) -> _Grid:
    """Return a fine grid over the signals, with the label of the nearest at each node."""
    from scipy.spatial import KDTree

    def pairs(z: Array) -> Array:
        return np.stack([z.real, z.imag], axis=-1)

    places, first_labels = np.unique(points, return_index=True)
    tree = KDTree(pairs(places))
    spacings = tree.query(pairs(points), k=[2])[0][:, 0]
    extents = tree.maxes - tree.mins
    nodes = np.minimum(np.ceil(_NODES_PER_SPACING * extents / spacings.min()) + 1, _MAX_NODES)
    across, up = map(np.linspace, tree.mins, tree.maxes, nodes.astype(int))
    labels = first_labels[tree.query(pairs(across + 1j * up[:, None]))[1]]
    return _Grid(labels, complex(*tree.mins), complex(*extents), spacings)
