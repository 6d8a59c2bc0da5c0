"""Output files: checked before the work starts, and written whole."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fastinfer import _extras, _files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_SUFFIXES = ".png", ".pdf", ".svg", ".eps", ".jpg"


def check_output(
    path: Path, option: str, suffixes: Collection[str], others: Iterable[Path | None]
) -> None:
    """Refuse a path that cannot be written, or is among `others`, the command's other files."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} must end in {', '.join(suffixes)}, not {path.name!r}")
    if path.is_dir():
        raise ValueError(f"{option}: {path} is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"{option}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{option}: the folder {path.parent} is read-only")
    if any(other is not None and _is_same_file(other, path) for other in others):
        raise ValueError(f"{option} would overwrite {path}, which this command also uses")


def _is_same_file(a: Path, b: Path) -> bool:
    # Where the file system ignores case, two spellings resolve apart and yet are one file.
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def check_plot(path: Path, others: Iterable[Path | None]) -> None:
    """Refuse a ``--plot`` that could not be saved."""
    check_output(path, "--plot", _PLOT_SUFFIXES, others)
    _extras.require("matplotlib", "plot").use("agg")


def save_plot(figure: "Figure", path: Path) -> None:
    with _files.replacing(path) as scratch:
        figure.savefig(scratch, dpi=200)
