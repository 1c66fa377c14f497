"""`python -m cifjax`."""

import sys

from cifjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
