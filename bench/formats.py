"""Figures and tables as the report prints them."""


def size(arguments: dict) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in arguments.items())


def _value(value: object) -> str:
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


def ratio(value: float | None) -> str:
    return f"{digits(value)}x" if value else ""


def speedup(value: float | None) -> str:
    """A loss is in bold."""
    return f"**{ratio(value)}**" if value and value < 1 else ratio(value)


def table(rows: list[dict[str, str]]) -> str:
    """Markdown, with a column for each key that some row fills."""
    names = [*dict.fromkeys(name for row in rows for name in row)]
    names = [name for name in names if any(row.get(name) for row in rows)]
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(names) + "|", *body])
