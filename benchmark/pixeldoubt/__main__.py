"""The entry point of `python -m pixeldoubt`, which is how torchrun starts a command."""

import sys

from pixeldoubt.cli import main

if __name__ == "__main__":
    sys.exit(main())
