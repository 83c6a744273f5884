"""`python -m chargehand`."""

import sys

from chargehand.cli import main

if __name__ == "__main__":
    sys.exit(main())
