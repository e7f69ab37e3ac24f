"""`python -m photoz_torch` is `photoz`."""

import sys

from photoz_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
