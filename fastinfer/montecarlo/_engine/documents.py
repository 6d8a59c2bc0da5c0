"""The envelope of our JSON files: a kind and a version around the content."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from fastinfer import _files
from fastinfer._checks import Array
from fastinfer._files import PathLike

VERSION = 1


def write(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    """Write `content` as a file of this `kind`, whole or not at all."""
    document = {"format": f"fastinfer-{kind}", "version": VERSION, **content}
    with _files.replacing(path) as scratch:
        scratch.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read(path: PathLike, kind: str) -> dict[str, Any]:
    """Return what `write` wrote, or refuse a file of another kind or version."""
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or is not a {kind} file: {error}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"fastinfer-{kind}":
        raise ValueError(f"{path} is not a fastinfer {kind} file: its format is {found!r}")
    if document.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"version {VERSION}; upgrade fastinfer"
        )
    return dict(document)


def digest(content: Any) -> str:
    """Hash a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def array_digest(values: Array) -> str:
    """Hash numbers of about unit size, forgiving the last digits, which vary between machines."""
    with np.errstate(all="ignore"):
        rounded = (np.round(values, 12) + 0.0).astype("<c8")  # adding 0 turns -0 into 0
    return hashlib.sha256(rounded.tobytes()).hexdigest()
