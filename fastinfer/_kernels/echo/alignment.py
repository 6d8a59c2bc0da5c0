"""Where the echo lies among a path's partitions, and sliding them to keep it near the front.

A slide keeps what has been learned. It follows a delay that creeps as the clocks drift, and mends
one that the search put at a strong reflection.
"""

import math

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.outline import outlined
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
def partition_energy(path: Path, partition: int) -> float:
    """Return that of the slow filter's weights, for all loudspeakers."""
    inputs, energy = path.scalars.inputs, 0.0
    for entry in range(partition * inputs, (partition + 1) * inputs):
        energy += vectors.energy(path.filters[entry, WEIGHTS + SLOW])
    return energy


@outlined
def first_strong(path: Path, start: int) -> int:
    """Return the first partition from `start` on that holds a main part of the echo, or else P."""
    partitions, strongest = partition_count(path), 0.0
    for partition in range(partitions):
        strongest = max(strongest, partition_energy(path, partition))
    for partition in range(start, partitions):
        if partition_energy(path, partition) >= tuning.ONSET_ENERGY * strongest:
            return partition
    return partitions


@borrowing
def follow_onset(path: Path, max_delay: int) -> bool:
    """Find the onset, and slide the partitions if it is out of place. Tell whether they moved."""
    scalars = path.scalars
    scalars.onset = first_strong(path, 0)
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
