"""``python -m fastinfer``: the same command as ``fastinfer``."""

import sys

from fastinfer.cli import main

if __name__ == "__main__":
    sys.exit(main())
