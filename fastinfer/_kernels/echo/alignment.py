"""Where the echo lies among a path's partitions, and sliding them to keep it near the front.

A slide keeps what has been learned. It follows a delay that creeps as the clocks drift, and mends
one that the search put at a strong reflection.
"""

import math

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.echo import tuning, vectors
from fastinfer._kernels.echo.state import FAST, SLOW, WEIGHTS, Path, partition_count


@borrowing
def lead(path: Path) -> int:
    """Return the number of partitions to keep before the echo's onset."""
    return min(tuning.LEAD_BLOCKS, partition_count(path) // tuning.LEAD_BLOCKS)


@borrowing
def envelope(path: Path) -> tuple[float, float]:
    """Return the echo's expected share in partition 0, and its decay in a partition.

    A room's response decays exponentially from its onset (Makino, Kaneda and Koizumi, 1993).
    """
    partitions, onset = partition_count(path), path.scalars.onset
    rate = tuning.TAIL_DECAY / partitions if onset >= 0 else 0.0
    return math.exp(-rate * onset) / partitions, math.exp(-rate)


@borrowing
def follow_onset(path: Path, max_delay: int) -> bool:
    """Find the onset, and slide the partitions if it is out of place. Tell whether they moved."""
    scalars, strongest = path.scalars, 0.0
    for partition in range(partition_count(path) - 1, -1, -1):
        energy = 0.0
        for entry in range(partition * scalars.inputs, (partition + 1) * scalars.inputs):
            energy += vectors.energy(path.filters[entry, WEIGHTS + SLOW])
        strongest = max(strongest, energy)
        if energy >= tuning.ONSET_ENERGY * strongest:
            scalars.onset = partition
    excess = scalars.onset - lead(path)
    if excess > 0:
        excess -= 1  # so that an onset between two partitions does not slide to and fro
    step = min(max(excess, -scalars.delay), max_delay - scalars.delay)
    if step == 0:
        return False
    scalars.delay += step
    scalars.onset -= step
    filters, entries = path.filters, len(path.filters)
    for count in range(entries):
        entry = count if step > 0 else entries - 1 - count
        source = entry + step * scalars.inputs
        if 0 <= source < entries:
            vectors.copy(reals(filters[source], 0), reals(filters[entry], 0))
        else:
            vectors.fill(filters[entry, WEIGHTS + SLOW], 0.0)
            vectors.fill(filters[entry, WEIGHTS + FAST], 0.0)
    return True
