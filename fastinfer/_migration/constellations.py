"""`Constellation`."""

from typing import Any


def _constellation(c: Any, priors: Any) -> dict[str, Any]:
    """An old pickle has already called the class with the points; its state is the priors."""
    return {"points": c.points, "priors": priors}


UPGRADES = {"Constellation": _constellation}
