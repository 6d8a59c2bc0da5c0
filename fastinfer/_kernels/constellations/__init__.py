"""Kernels of `fastinfer.constellations`."""
