"""`python -m dotgen`, and the `dotgen` script."""

import sys

from dotgen.cli.main import main

__all__ = ["main"]

if __name__ == "__main__":
    sys.exit(main())
