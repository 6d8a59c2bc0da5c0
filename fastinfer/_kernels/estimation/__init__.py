"""The kernels of `estimation`, some of which serve `learning` too."""
