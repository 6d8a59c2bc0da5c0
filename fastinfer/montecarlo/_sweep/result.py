"""The result of a sweep, and its file format."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._files import PathLike
from fastinfer._results import Result
from fastinfer.montecarlo._engine import documents
from fastinfer.montecarlo._estimates import Estimates, crossing
from fastinfer.montecarlo._sweep.grid import Grid, from_json, nodes, shape_of, to_json

_PARTS = "value", "low", "high"


class Sweep(Result):
    """What `sweep` found. ``r[name]`` gives the `Estimates` of one quantity.

    Every array has an axis for each parameter, in the order of the grid.

    Attributes
    ----------
    grid : dict of str to tuple
        The values of each parameter.
    quantities : dict of str to Estimates
        Each quantity that the trial returned, with its confidence limits.
    rates : tuple of str
        The quantities that are rates. The others are means.
    trials : ndarray of int
        The trials run at each point.
    converged : ndarray of bool
        Whether the interval of `until` is as narrow as `precision` asked, or lies under `floor`.
    confidence : float
        The confidence level of the intervals.
    seed : int
        Pass it as `rng` to repeat the run.

    Examples
    --------
    >>> from fastinfer.montecarlo import sweep
    >>> def dice(rng, n, *, sides):
    ...     return {"one": rng.integers(sides, size=n) == 0}
    >>> r = sweep(dice, {"sides": [2, 10]}, trials=102_400, rng=1)
    >>> print(r["one"].value.round(2), r.trials, list(r.to_dict()))
    [0.5 0.1] [102400 102400] ['sides', 'one', 'one_low', 'one_high', 'trials']
    """

    grid: Grid
    quantities: dict[str, Estimates]
    rates: tuple[str, ...]
    trials: Array
    converged: Array
    confidence: float
    seed: int

    def __getitem__(self, quantity: str) -> Estimates:
        if quantity not in self.quantities:
            raise KeyError(f"{quantity!r} is none of the quantities, {list(self.quantities)}")
        return self.quantities[quantity]

    def __iter__(self) -> Iterator[str]:
        return iter(self.quantities)

    def crossing(self, quantity: str, level: float) -> Estimates:
        """Find the value of the first parameter at which a quantity crosses a level.

        It is interpolated between the points on either side, on a logarithmic scale for a rate. A
        rate of zero counts as its upper limit, or is left out if that is over the level. Of several
        crossings the least is taken.

        Parameters
        ----------
        quantity : str
            The name of the quantity.
        level : float
            The level, such as 1e-3.

        Returns
        -------
        Estimates
            With an axis for each of the other parameters, and NaN where the curve does not cross.
            The limits are where the confidence limits cross, and are infinite if the grid ends
            first. They do not include the error of interpolating.
        """
        _checks.choice(quantity, "quantity", self.quantities)
        if not self.grid:
            raise ValueError("crossing needs a grid with a parameter")
        name, values = next(iter(self.grid.items()))
        if any(isinstance(value, str | complex) for value in values):
            raise TypeError(f"crossing needs real numbers in the grid's first parameter, {name}")
        x = np.array(values, np.float64)
        return crossing(x, self[quantity], level, is_rate=quantity in self.rates)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the result as flat columns, ready for `pandas.DataFrame` or `csv`.

        Returns
        -------
        dict of str to list
            A column for each parameter, three for each quantity (such as ``ber``, ``ber_low`` and
            ``ber_high``), and ``trials``. There is a row for each point.
        """
        points = nodes(self.grid)
        columns = [(name, [point[name] for point in points]) for name in self.grid]
        for name, estimates in self.quantities.items():
            for suffix, part in zip(("", "_low", "_high"), _PARTS, strict=True):
                columns.append((name + suffix, getattr(estimates, part).ravel().tolist()))
        columns.append(("trials", self.trials.ravel().tolist()))
        names = [name for name, _ in columns]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two columns are named {repeated[0]!r}; rename one of them")
        return dict(columns)

    def save(self, path: PathLike) -> None:
        """Write the result as versioned JSON, which `load` reads back exactly.

        Parameters
        ----------
        path : path-like
            The file, which is replaced whole or not at all.
        """

        def flat(array: Array) -> list[Any]:
            return [to_json(value) for value in array.ravel().tolist()]

        content = {
            "grid": {name: [*map(to_json, values)] for name, values in self.grid.items()},
            "quantities": {
                name: {part: flat(getattr(estimates, part)) for part in _PARTS}
                for name, estimates in self.quantities.items()
            },
            "rates": self.rates,
            "trials": flat(self.trials),
            "converged": flat(self.converged),
            "confidence": self.confidence,
            "seed": self.seed,
        }
        documents.write(path, "results", {"sweep": content})


def from_document(content: Mapping[str, Any]) -> Sweep:
    """Return the result that `Sweep.save` wrote."""
    grid = {name: tuple(map(from_json, values)) for name, values in content["grid"].items()}

    def shaped(values: list[Any], dtype: type) -> Array:
        return np.array([dtype(from_json(value)) for value in values]).reshape(shape_of(grid))

    return Sweep(
        grid=grid,
        quantities={
            name: Estimates(*(shaped(parts[part], float) for part in _PARTS))
            for name, parts in content["quantities"].items()
        },
        rates=tuple(content["rates"]),
        trials=shaped(content["trials"], int),
        converged=shaped(content["converged"], bool),
        confidence=float(content["confidence"]),
        seed=int(content["seed"]),
    )
