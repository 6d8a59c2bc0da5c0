"""The report's charts: a dot for each size of each case, at its speed-up."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter


def speedups(groups: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 0.95 + 0.28 * len(groups)), layout="constrained")
    ax = figure.subplots()
    for position, values in enumerate(groups.values()):
        colors = ["C0" if value >= 1 else "C3" for value in values]
        ax.hlines(position, min(values), max(values), color="0.75", linewidth=1)
        ax.scatter(
            values, [position] * len(values), c=colors, s=22, alpha=0.75, linewidths=0, zorder=3
        )
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(2, color="0.4", linewidth=0.8, linestyle=":")
    ax.set(xscale="log", ylim=(len(groups) - 0.4, -0.6))
    ax.set_xlabel("Speed over the best alternative (dotted: 2x)")
    ax.set_yticks(range(len(groups)), list(groups))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.grid(axis="x", color="0.9")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
