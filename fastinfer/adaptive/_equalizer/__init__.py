"""`Equalizer`. Its recursion is in `_kernels.equalizer`."""

from fastinfer._migration import old_names

__getattr__ = old_names(__name__)  # for the pickles of 0.2.0
