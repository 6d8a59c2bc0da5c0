"""`LMS`, `NLMS`, `RLS` and their learning curves. The recursions are in `_kernels.adaptive`."""

from fastinfer._migration import old_names

__getattr__ = old_names(__name__)  # for the pickles of 0.2.0
