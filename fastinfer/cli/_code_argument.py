"""The ``--code`` option of ``fastinfer ser``."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from fastinfer import codes
from fastinfer.codes.code import Code

_CONVOLUTIONAL_BITS = 1024  # in a frame, unless the option says


def parse_code(text: str) -> Callable[[int], Code]:
    """Return a function from the bits in a symbol to the code that `text` names."""
    spelled = text.lower().replace(" ", "")
    if sizes := re.fullmatch(r"nr:(\d+),(\d+)", spelled):
        k, n = map(int, sizes.groups())
        # The standard's interleaver needs whole symbols.
        return functools.cache(lambda b: codes.nr_ldpc(k, n, bits_per_symbol=1 if n % b else b))
    code: Code
    if parts := re.fullmatch(r"conv:([0-7]+(?:,[0-7]+)*)(?::(\d+))?", spelled):
        generators = [int(digits, 8) for digits in parts[1].split(",")]
        code = codes.ConvolutionalCode(generators, int(parts[2] or _CONVOLUTIONAL_BITS))
    elif spelled.endswith(".alist") or Path(text).is_file():
        code = codes.LDPCCode.from_alist(text)
    else:
        raise ValueError(
            "--code must be nr:K,N, conv:171,133[:BITS] with octal generators, "
            f"or an alist file, not {text!r}"
        )
    return lambda _: code
