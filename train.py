"""Train a model: `python train.py +experiment=gg_near` is `photoz train +experiment=gg_near`."""

import sys

from photoz_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
