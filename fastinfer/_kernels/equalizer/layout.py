"""The equaliser's state, shared by Python and the kernels.

A filter is a row in each array of `Memory`. It works on gain z, so that a change of level or phase
needs no change of its weights. An energy is |v|^2, of the forward window v before that gain.
"""

from typing import Any, NamedTuple

import numpy as np

ALGORITHMS = "lms", "nlms", "rls", "cma"
LMS, NLMS, RLS, CMA = range(4)
UNKNOWN, UNSENT = -1, -2  # in place of a training symbol
BLOCK = 64  # decisions that are judged together
ROLES = 6
FRONT, TWIN, FRESH, PROBE, TRUSTED, BLANK = range(ROLES)  # see `recovery`; the last never runs

SETTINGS = [
    ("algorithm", int),
    ("taps", int),
    ("feedback", int),
    ("feedback_at", int),  # the index of the first feedback weight
    ("hop", int),  # samples a symbol
    ("span", int),  # symbols for which a sample stays in the window
    ("spike", int),  # where in the window a blind start puts its one weight
    ("step", float),  # 0 for the default; for RLS, the forgetting factor
    ("balance", float),  # with a constant step, the feedback taps' step over the others'
    ("recent_decay", float),  # see `levels`
    ("max_inflation", float),  # see `rls_matrix`
    ("bandwidth", float),  # the carrier loop's natural frequency, in radians a symbol
    # The rest describe the constellation.
    ("is_grid", int),  # whether the nodes of the grid in `Tables` are the signals themselves
    ("nearest_to_zero", int),
    ("order", int),  # the power whose mean shows the phase, or 0 to use the decisions
    ("energy", float),  # Es
    ("crest", float),  # the greatest |s|^2 over Es
    ("worst_crest", float),  # or that about the mean, which a channel may remove, if it is greater
    ("modulus", float),  # E|s|^4 / E|s|^2, about the mean
    ("pitch", float),  # the angle that takes the outermost signal to its neighbour
    ("has_rings", int),  # whether signals in a plane differ in size, so that phase can lock falsely
    ("chance_error", float),  # the mean |e|^2 of outputs that have nothing to do with them
    ("idle_changes", int),  # in half a block, the most breaks of a pattern that noise explains
    ("max_silence", int),  # more background signals in a row than this are not chance
]
MONITOR = [
    ("recovers", int),  # whether `recovery` acts
    ("training", int),  # whether the last symbol was known
    ("count", int),  # symbols in this block
    ("progress", int),  # toward its end, at `BLOCK`
    ("symbols", np.int16, BLOCK),  # the last ones, as the low bits of their indices
    ("usual_error", float),  # the front's mean |e|^2 while all is well
    ("failures", int),  # blocks in a row in which it did much worse
    ("drift", float),  # the turn of the carrier since it was last trusted
    ("mean_frequency", float),  # of its carrier loop, over sound blocks
    ("frequency_count", int),  # the symbols in that mean
]
STATUS = np.dtype([*SETTINGS, *MONITOR], align=True)

FILTER = np.dtype(
    [
        ("active", int),  # whether this role is filled
        ("gain", complex),
        ("frequency", float),  # the carrier loop's integrator, in radians a symbol
        ("advance", float),  # the turn of the gain after the next symbol
        ("warm", int),  # symbols of the warm-up so far; training skips it
        ("spike_power", float),  # the mean input power in the warm-up
        ("level", float),  # the mean energy that it knows
        ("last_energy", float),  # the mean of the last block, which is yet to join that
        ("age", int),  # the symbols in that mean
        ("variant", int),  # whether it is not the plain filter: it has the small step, or a new P
        ("peaks", float, 3),  # the `levels.Peaks` of NLMS
        ("misfit", float),  # its error in the last block, over `chance_error`
        ("fits", int),  # blocks in a row that it has fitted
        ("sound", int),  # whether it fitted the last, or learned from its training
        ("idle", int),  # whether that was sound, and repeated a short pattern
        ("stranded", int),  # symbols for which it has been far from its level
        ("faint", int),  # whether it was under it, and unsound
        ("doubt", float),  # the share of the last training symbols that it missed
        ("lead", float),  # as a rival on training, the error that it would have saved
        ("trial", int),  # and the symbols since it began
        # Sums over this block. d is the desired value, and f the output without the feedback.
        ("error", float),  # of |e|^2
        ("phase_error", float),  # of Im(e conj(f))^2
        ("power", float),  # of |d|^2; on training, about `decisions.BACKGROUND`
        ("forward_power", float),  # of |f|^2
        ("energy", float),  # without the next, until `assess` has decided about that
        ("loud_energy", float),  # of the windows that are too loud to learn from
        ("loud_windows", int),
        ("turned", float),  # of the advance
    ]
)


class Memory(NamedTuple):
    filters: Any  # of `FILTER`
    records: Any  # the slots, the weights and, for RLS, u and Q, as in `adaptive.memory_layout`
    lines: Any  # the past symbols that are fed back, oldest first
    scratch: Any  # for RLS
