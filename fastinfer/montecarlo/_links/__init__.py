"""The built-in links, one to a file. `link.Link` tells how to add another."""

from typing import Any

from fastinfer.montecarlo._links.awgn import AwgnLink
from fastinfer.montecarlo._links.coded import CodedLink
from fastinfer.montecarlo._links.fading import FadingLink
from fastinfer.montecarlo._links.function import FunctionLink
from fastinfer.montecarlo._links.link import OWN_LINK_HINT, Link, Settings
from fastinfer.montecarlo._links.mimo import MimoLink
from fastinfer.montecarlo._links.multipath import MultipathLink

# The first that serves a call runs it.
LINKS: list[type[Link]] = [
    CodedLink,
    AwgnLink,
    FadingLink,
    MimoLink,
    MultipathLink,
    FunctionLink,
]


def link_type(settings: Settings) -> type[Link]:
    """Return the link that serves a call."""
    for link in LINKS:
        if link.serves(settings):
            return link
    forms = [form for link in LINKS for form in link.python_forms]
    raise TypeError(f"channel must be {_either(forms)}, not {settings.channel!r}; {OWN_LINK_HINT}")


def parse_channel(text: str, block: int) -> Any:
    """Return the channel that the command line spells as ``name`` or ``name:argument``."""
    name, colon, argument = text.partition(":")
    for link in LINKS:
        for form in link.command_forms:
            if form.partition(":")[:2] == (name, colon):
                try:
                    return link.parse(name, argument, block)
                except ValueError as error:
                    raise ValueError(f"--channel {form}: {error}") from None
    forms = [form for link in LINKS for form in link.command_forms]
    raise ValueError(f"--channel must be {_either(forms)}, not {text!r}")


def _either(forms: list[str]) -> str:
    return f"{', '.join(forms[:-1])} or {forms[-1]}"
