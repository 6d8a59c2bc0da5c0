"""Kernels of `fastinfer.adaptive.Equalizer`."""
