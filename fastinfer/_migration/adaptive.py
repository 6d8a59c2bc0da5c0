"""The filters, the equaliser and the echo canceller."""

from fastinfer._migration import echo

INTERNALS = {**echo.INTERNALS}
UPGRADES = {**echo.UPGRADES}
