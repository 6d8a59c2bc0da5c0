"""Detectors for z = H s + w, with one problem in each lane. The simulator runs them too.

A detector is two functions on a `workspace.Workspace`:

- ``prepare(w, regulariser)`` factors the channel. The regulariser is N0 over the points' variance,
  or 0 for zero forcing.
- ``decide(w, alphabet, n0, stop)`` then turns any number of vectors, one at a time, from `received`
  into `DECIDED`. A long search gives up once another thread sets ``stop[0]``.

`linear` has zero forcing and MMSE, `feedback` has V-BLAST, and `sphere` has the exact search.
"""
