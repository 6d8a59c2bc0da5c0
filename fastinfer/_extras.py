"""Import an optional dependency, or say how to get it."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import and return `module`, which the extra named `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        hint = f'install the "{extra}" extra: pip install ".[{extra}]" in the fastinfer folder'
        raise ImportError(f"cannot import {module} ({error}); {hint}") from error
