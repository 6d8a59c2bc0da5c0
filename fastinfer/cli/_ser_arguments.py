"""The options of ``fastinfer ser``."""

import argparse
import math
import re
from pathlib import Path

from fastinfer import constellations
from fastinfer.constellations import Constellation
from fastinfer.constellations.snr import MAX_SNR_POINTS

_ACRONYMS = "qam", "psk", "pam", "apsk"
_FAMILIES = *_ACRONYMS, "orthogonal", "biorthogonal", "simplex"
_ALIASES = {"bpsk": "2psk", "qpsk": "4psk"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options. The link checks --rule and --channel, since it knows what it supports."""
    add = parser.add_argument
    add("names", nargs="*", metavar="CONSTELLATION", help="16qam, 8psk, bpsk, 4pam, 32apsk, ...")
    add(
        "--points",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="your own points: .npy or a text table",
    )
    snr = parser.add_mutually_exclusive_group(required=True).add_argument
    snr(
        "--ebn0",
        type=parse_decibels,
        action="extend",
        metavar="DB",
        help="Eb/N0: 6, 0,5,10, 0:20 or 0:20:0.5 (start:end:step)",
    )
    snr("--esn0", type=parse_decibels, action="extend", metavar="DB", help="Es/N0, likewise")
    stop = parser.add_mutually_exclusive_group().add_argument
    stop(
        "--precision",
        type=float,
        metavar="P",
        help="relative half-width of the SER interval (0.01), or with --code the FER's (0.1)",
    )
    stop("--symbols", type=float, metavar="N", help="run exactly N symbols a point instead")
    add("--max-symbols", type=float, default=1e9, metavar="N", help="give up on a point here (1e9)")
    add("--method", type=str.lower, choices=["auto", "direct", "importance"], default="auto")
    add(
        "--rule",
        type=parse_rules,
        default="map",
        help="map, ml, zf, mmse or dfe; or several, as in ml,zf (map)",
    )
    add(
        "--channel",
        type=str.lower,
        default="awgn",
        help="awgn, rayleigh, rician:K (K linear), nakagami:M, mimo:TxR or multipath:TAP,TAP,...",
    )
    add("--code", metavar="CODE", help="nr:K,N, conv:171,133[:BITS] or FILE.alist")
    add("--block", type=float, default=1, metavar="N", help="symbols that share a fading gain (1)")
    add("--confidence", type=float, default=0.95, metavar="C", help="of the intervals (0.95)")
    add("--seed", type=int, metavar="S", help="repeat a run; by default a fresh one")
    add("--workers", type=int, metavar="W", help="threads; by default all cores")
    add("--checkpoint", type=Path, metavar="FILE", help="save progress here, and resume from it")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    add("--device", type=str.lower, choices=["cpu", "cuda"], default="cpu")
    add("--output", type=Path, metavar="FILE", help="write the results as .csv or .json")
    add("--plot", type=Path, metavar="FILE", help="draw the curves as .png, .pdf or .svg")


def parse_constellation(text: str) -> tuple[str, Constellation]:
    """Return the title and the points of a name such as 16qam, QAM-16 or bpsk."""
    plain = re.sub(r"[-_ ]", "", text.lower())
    spelled = _ALIASES.get(plain, plain)
    family = spelled.strip("0123456789")
    order = re.fullmatch(rf"(\d+){family}|{family}(\d+)", spelled) if family in _FAMILIES else None
    if order is None:
        raise ValueError(
            f"unknown constellation {text!r}: give a size and one of {', '.join(_FAMILIES)} "
            "(as in 16qam), or a file with --points"
        )
    size = int(order[1] or order[2])
    if plain in _ALIASES:
        title = plain.upper()
    else:
        title = f"{size}-{family.upper() if family in _ACRONYMS else family}"
    try:
        return title, getattr(constellations, family)(size)
    except ValueError as error:
        raise ValueError(f"{text}: {error}") from None


def parse_rules(text: str) -> list[str]:
    """Read rules parted by commas, each once."""
    return list(dict.fromkeys(rule.strip() for rule in text.lower().split(",")))


def parse_decibels(text: str) -> list[float]:
    """Read values and ranges, parted by commas. A range includes its end."""
    values: list[float] = []
    for part in text.split(","):
        try:
            numbers = [float(number) for number in part.split(":")]
        except ValueError:
            numbers = []
        if not 1 <= len(numbers) <= 3 or not all(map(math.isfinite, numbers)):
            raise argparse.ArgumentTypeError(f"{part!r} is not a number or start:end[:step]")
        values += _range(part, *numbers) if len(numbers) > 1 else numbers
    return values


def _range(text: str, start: float, end: float, step: float = 1.0) -> list[float]:
    steps = (end - start) / step + 1e-9 if step else -1  # 1e-9 keeps an end that rounding missed
    if steps < 0 or (steps < 1 and end != start):
        raise argparse.ArgumentTypeError(
            f"{text!r} cannot go from {start:g} to {end:g} in steps of {step:g} (start:end:step)"
        )
    if steps >= MAX_SNR_POINTS:
        raise argparse.ArgumentTypeError(f"{text!r} has more than {MAX_SNR_POINTS} points")
    return [round(start + k * step, 10) for k in range(int(steps) + 1)]
