"""The result of a simulation, and its file format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._files import PathLike
from fastinfer._results import Result
from fastinfer.montecarlo._engine import documents
from fastinfer.montecarlo._estimates import Estimates, crossing

_COUNTS = ["symbols", "symbol_errors", "bit_errors"]


class Simulation(Result):
    """The error rates that `simulate` found, with an entry for each of N SNRs in the order given.

    The bit results are None where the number of signals is not a power of two. With a code they
    count information bits, and the frame results take the place of `ser`, `ser_interval` and
    `symbol_errors`. At a point that is importance-sampled, the counts describe the draws, all of
    which are errors, so that their ratio is not the rate.

    Attributes
    ----------
    ebn0_db, esn0_db : ndarray, shape (N,)
        The SNRs in dB, per bit and per symbol.
    ser, ber : ndarray, shape (N,)
        The estimated symbol and bit error rates.
    ser_interval, ber_interval : ndarray, shape (N, 2)
        The lower and upper confidence limits of each rate.
    symbols, symbol_errors, bit_errors : ndarray, shape (N,)
        The symbols drawn, and the wrong symbols and bits among them.
    method : ndarray of str, shape (N,)
        "direct" or "importance".
    converged : ndarray of bool, shape (N,)
        Whether the SER's interval, or with a code the FER's, is as narrow as `precision` asked.
    confidence : float
        The confidence level of the intervals.
    seed : int
        Pass it as `rng` to repeat the run.
    fer, fer_interval : ndarray, shape (N,) and (N, 2), or None without a code
        The share of frames with a wrong information bit, and its confidence limits.
    frames, frame_errors : ndarray, shape (N,), or None without a code
        The frames sent, and the wrong ones among them.

    Examples
    --------
    >>> from fastinfer.constellations import qam
    >>> from fastinfer.montecarlo import simulate
    >>> r = simulate(qam(16), ebn0_db=30, symbols=1_000_000, rng=1)
    >>> print(r.symbol_errors[0], f"{r.ser_interval[0, 1]:.2e}")
    0 3.69e-06
    """

    ebn0_db: Array
    esn0_db: Array
    ser: Array | None
    ser_interval: Array | None
    ber: Array | None
    ber_interval: Array | None
    symbols: Array
    symbol_errors: Array | None
    bit_errors: Array | None
    method: Array
    converged: Array
    confidence: float
    seed: int
    fer: Array | None = None
    fer_interval: Array | None = None
    frames: Array | None = None
    frame_errors: Array | None = None

    def crossing(self, rate: str, level: float) -> Estimates:
        """Find the Eb/N0 in dB at which a rate crosses a level.

        It is interpolated on a logarithmic scale between the points on either side. A rate of zero
        counts as its upper limit, or is left out if that is over the level. Of several crossings
        the least is taken.

        Parameters
        ----------
        rate : {"ser", "ber", "fer"}
            One of the rates that this result has.
        level : float
            The level, such as 1e-3.

        Returns
        -------
        Estimates
            Three scalars, which are NaN if the curve does not cross. The limits are where the
            confidence limits cross, and are infinite if the SNRs end first. They do not include
            the error of interpolating.
        """
        rates = [name for name in ("ser", "ber", "fer") if getattr(self, name) is not None]
        _checks.choice(rate, "rate", rates)
        curve = Estimates(getattr(self, rate), *getattr(self, f"{rate}_interval").T)
        return crossing(self.ebn0_db, curve, level, is_rate=True)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the result as flat columns, ready for `pandas.DataFrame` or `csv`.

        Returns
        -------
        dict of str to list
            A column for each attribute, with a row for each SNR. An interval becomes two columns,
            such as ``ser_low`` and ``ser_high``. The frame results have columns only with a code.
        """
        coded = self.fer is not None
        columns: dict[str, Any] = {"ebn0_db": self.ebn0_db}
        for rate in ["fer", "ser", "ber"] if coded else ["ser", "ber"]:
            interval = getattr(self, f"{rate}_interval")
            low, high = (None, None) if interval is None else interval.T
            columns |= {rate: getattr(self, rate), f"{rate}_low": low, f"{rate}_high": high}
        counts = ["frames", "frame_errors", *_COUNTS] if coded else _COUNTS
        for name in "esn0_db", *counts, "method", "converged", "confidence", "seed":
            columns[name] = getattr(self, name)
        size = len(self.ebn0_db)
        return {
            name: values.tolist() if isinstance(values, np.ndarray) else [values] * size
            for name, values in columns.items()
        }

    def save(self, path: PathLike) -> None:
        """Write the result as versioned JSON, which `load` reads back exactly.

        Parameters
        ----------
        path : path-like
            The file, which is replaced whole or not at all.
        """
        save_curves(path, {"simulation": self})


def save_curves(path: PathLike, curves: Mapping[str, Simulation]) -> None:
    """Write several results to one file, each under its name."""
    columns = {name: result.to_dict() for name, result in curves.items()}
    documents.write(path, "results", {"curves": columns})


def from_columns(columns: Mapping[str, list[Any]]) -> Simulation:
    """Return the result whose `to_dict` gave these columns."""
    if len({len(values) for values in columns.values()}) != 1:
        raise ValueError("its columns differ in length")

    def column(name: str, dtype: type) -> Array:
        return np.array([dtype(value) for value in columns[name]])

    # A rate that the link does not have is None, with its interval and its count.
    fields: dict[str, Any] = {}
    coded = "fer" in columns
    for rate, count in ("fer", "frame_errors"), ("ser", "symbol_errors"), ("ber", "bit_errors"):
        fields |= dict.fromkeys([rate, f"{rate}_interval", count])
        if {"fer": coded, "ser": not coded, "ber": columns["ber"][0] is not None}[rate]:
            limits = column(f"{rate}_low", float), column(f"{rate}_high", float)
            fields[rate], fields[count] = column(rate, float), column(count, int)
            fields[f"{rate}_interval"] = np.column_stack(limits)

    return Simulation(
        **fields,
        ebn0_db=column("ebn0_db", float),
        esn0_db=column("esn0_db", float),
        frames=column("frames", int) if coded else None,
        symbols=column("symbols", int),
        method=column("method", str),
        converged=column("converged", bool),
        confidence=float(columns["confidence"][0]),
        seed=int(columns["seed"][0]),
    )
