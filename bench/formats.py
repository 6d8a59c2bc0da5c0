"""Figures and tables as the report prints them."""


def size(value: object) -> str:
    if isinstance(value, int) and value >= 100_000:
        return f"{value:.3g}".replace("e+0", "e").replace("e+", "e")
    return str(value)


def digits(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"), (1e-12, "ps")
    scale, unit = next(
        (u for u in units if seconds >= u[0] or (u[1] == "ns" and seconds >= 1e-10)), units[-1]
    )
    return f"{digits(seconds / scale)} {unit}"


def ratio(value: float | None, bold: object = False) -> str:
    stars = "**" if bold else ""
    return f"{stars}{digits(value)}x{stars}" if value else ""


def table(columns: dict[str, list[str]]) -> list[str]:
    """Lines of Markdown, without the columns that are empty."""
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    alignment = ["---", *["---:"] * (len(columns) - 1)]
    rows = [list(columns), alignment, *zip(*columns.values(), strict=True)]
    return [f"| {' | '.join(cells)} |" for cells in rows]
