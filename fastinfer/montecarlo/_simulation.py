"""The result of a simulation, and its file format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._files import PathLike
from fastinfer._results import Result
from fastinfer.montecarlo import _documents


class Simulation(Result):
    """Simulated error rates: one entry per SNR, in the order given.

    The bit results are None where M is not a power of two. Where a point is importance-sampled,
    the counts describe the draws made, all of which are errors. `converged` tells whether the SER
    interval is as narrow as `precision` asks. ``rng=seed`` repeats the run.
    """

    ebn0_db: Array
    esn0_db: Array
    ser: Array
    ser_interval: Array
    ber: Array | None
    ber_interval: Array | None
    symbols: Array
    symbol_errors: Array
    bit_errors: Array | None
    method: Array
    converged: Array
    confidence: float
    seed: int

    def to_dict(self) -> dict[str, list[Any]]:
        """Return flat columns of equal length, ready for `pandas.DataFrame` or `csv`."""
        ber_low, ber_high = (None, None) if self.ber_interval is None else self.ber_interval.T
        columns = {
            "ebn0_db": self.ebn0_db,
            "ser": self.ser,
            "ser_low": self.ser_interval[:, 0],
            "ser_high": self.ser_interval[:, 1],
            "ber": self.ber,
            "ber_low": ber_low,
            "ber_high": ber_high,
            "esn0_db": self.esn0_db,
            "symbols": self.symbols,
            "symbol_errors": self.symbol_errors,
            "bit_errors": self.bit_errors,
            "method": self.method,
            "converged": self.converged,
            "confidence": self.confidence,
            "seed": self.seed,
        }
        return {
            name: values.tolist() if isinstance(values, np.ndarray) else [values] * len(self.ser)
            for name, values in columns.items()
        }

    def save(self, path: PathLike) -> None:
        """Write versioned JSON that `load` reads back exactly."""
        save_all(path, {"simulation": self})


def save_all(path: PathLike, curves: Mapping[str, Simulation]) -> None:
    _documents.write(path, "results", {"curves": {name: r.to_dict() for name, r in curves.items()}})


def load(path: PathLike, *, name: str | None = None) -> Simulation:
    """Read a saved result. `name` picks a curve from a file that holds several."""
    curves = _documents.read(path, "results").get("curves")
    if not isinstance(curves, dict) or not curves:
        raise ValueError(f"{path} is damaged: it holds no curves")
    if name not in curves and (name is not None or len(curves) > 1):
        raise ValueError(f"name must be one of {', '.join(map(repr, curves))}, not {name!r}")
    try:
        return _from_columns(curves[next(iter(curves)) if name is None else name])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None


def _from_columns(columns: Mapping[str, list[Any]]) -> Simulation:
    if len({len(values) for values in columns.values()}) != 1:
        raise ValueError("its columns differ in length")
    has_bits = columns["ber"][0] is not None

    def column(name: str, dtype: type) -> Array:
        return np.array([dtype(value) for value in columns[name]])

    def interval(rate: str) -> Array:
        return np.column_stack([column(f"{rate}_low", float), column(f"{rate}_high", float)])

    return Simulation(
        ebn0_db=column("ebn0_db", float),
        esn0_db=column("esn0_db", float),
        ser=column("ser", float),
        ser_interval=interval("ser"),
        ber=column("ber", float) if has_bits else None,
        ber_interval=interval("ber") if has_bits else None,
        symbols=column("symbols", int),
        symbol_errors=column("symbol_errors", int),
        bit_errors=column("bit_errors", int) if has_bits else None,
        method=column("method", str),
        converged=column("converged", bool),
        confidence=float(columns["confidence"][0]),
        seed=int(columns["seed"][0]),
    )
