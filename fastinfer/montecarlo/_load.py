"""`load`: read a saved result."""

import contextlib
from collections.abc import Iterator

from fastinfer._files import PathLike
from fastinfer.montecarlo._engine import documents
from fastinfer.montecarlo._simulation import Simulation, from_columns
from fastinfer.montecarlo._sweep.result import Sweep, from_document


def load(path: PathLike, *, name: str | None = None) -> Simulation | Sweep:
    """Read a result that its `save` method or ``fastinfer ser --output`` wrote as JSON.

    Parameters
    ----------
    path : path-like
        The file.
    name : str, optional
        The curve to read, such as "16-QAM", from a file that holds several.

    Returns
    -------
    Simulation or Sweep
        The result, exactly as it was saved.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from fastinfer.constellations import qam
    >>> from fastinfer.montecarlo import load, simulate
    >>> r = simulate(qam(16), ebn0_db=[0, 5], rng=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     r.save(pathlib.Path(folder, "16qam.json"))
    ...     load(pathlib.Path(folder, "16qam.json")) == r
    True
    """
    document = documents.read(path, "results")
    if "sweep" in document:
        if name is not None:
            raise ValueError(f"{path} holds one sweep, and no curve named {name!r}")
        with _naming_damage(path):
            return from_document(document["sweep"])
    curves = document.get("curves")
    if not isinstance(curves, dict) or not curves:
        raise ValueError(f"{path} is damaged: it holds no curves")
    if name is None and len(curves) == 1:
        (name,) = curves
    if name not in curves:
        raise ValueError(f"name must be one of {', '.join(map(repr, curves))}, not {name!r}")
    with _naming_damage(path):
        return from_columns(curves[name])


@contextlib.contextmanager
def _naming_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None
