"""One function per picture. Each takes ``ax=None``, returns the axes and never calls `show`."""
