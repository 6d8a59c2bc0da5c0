"""Monte Carlo on a GPU.

Direct sampling of 16-QAM. `torch.compile` fuses PyTorch's generator, decision and count into one
kernel.
"""

import numpy as np

from bench.cases.montecarlo import same_rates
from bench.registry import Match, Missing, Rival, case, if_installed
from fastinfer.constellations import qam
from fastinfer.montecarlo import Rayleigh, simulate

BLOCK = 1 << 28
BLOCKS = 16
ESN0_DB = 14
SIGMA = float(np.sqrt(10 ** (-ESN0_DB / 10) / 2) / qam(16).min_distance)


def torch_loop(fading):
    import torch

    @torch.compile
    def block():
        sent = torch.randint(16, (BLOCK,), device="cuda", dtype=torch.int32)
        sigma = SIGMA * (-torch.rand(BLOCK, device="cuda").log()).rsqrt() if fading else SIGMA
        bits = 0
        for level in sent & 3, sent >> 2:
            z = level + sigma * torch.randn(BLOCK, device="cuda")
            apart = level ^ z.round().clamp(0, 3).to(torch.int32)
            bits = bits + ((apart ^ (apart >> 1)) & 1) + (apart >> 1)
        return torch.stack([(bits > 0).sum(), bits.sum()])

    return Rival(
        lambda: (*sum(block() for _ in range(BLOCKS)).tolist(), BLOCK * BLOCKS),
        items=BLOCK * BLOCKS,
    )


def cupy_loop(fading):
    import cupy

    @cupy.fuse
    def count(sent, x, y, sigma):
        bits = 0
        for level, noise in (sent & 3, x), (sent >> 2, y):
            apart = level ^ cupy.clip(cupy.rint(level + sigma * noise), 0, 3).astype(cupy.uint8)
            bits = bits + ((apart ^ (apart >> 1)) & 1) + (apart >> 1)
        return bits.astype(cupy.uint8)

    def run():
        rng, totals = cupy.random.RandomState(0), cupy.zeros(2, cupy.int64)
        for _ in range(BLOCKS):
            sent = (16 * (1 - rng.rand(BLOCK, dtype=cupy.float32))).astype(cupy.uint8) & 15
            x, y = rng.standard_normal((2, BLOCK), dtype=cupy.float32)
            sigma = np.float32(SIGMA)
            if fading:
                sigma = sigma / cupy.sqrt(rng.standard_exponential(BLOCK, dtype=cupy.float32))
            bits = count(sent, x, y, sigma)
            totals += cupy.stack([cupy.count_nonzero(bits), bits.sum(dtype=cupy.int64)])
        return *totals.tolist(), BLOCK * BLOCKS

    return Rival(run, items=BLOCK * BLOCKS)


@case("AWGN on a GPU", "symbol", sizes=[10**11], channel="AWGN")
@case("Rayleigh fading on a GPU", "symbol", sizes=[10**11], channel="Rayleigh")
def gpu(symbols, channel):
    fading = channel == "Rayleigh"

    def run(symbols):
        options = {"channel": Rayleigh() if fading else None, "rng": 1, "device": "cuda"}
        return simulate(qam(16), esn0_db=ESN0_DB, symbols=symbols, **options)

    try:
        run(1)
    except (ImportError, RuntimeError) as error:
        raise Missing("needs an NVIDIA GPU and the cuda extra") from error
    rivals = {"PyTorch": if_installed(torch_loop, fading), "CuPy": if_installed(cupy_loop, fading)}
    return Match(lambda: run(symbols), rivals=rivals, agree=same_rates)
