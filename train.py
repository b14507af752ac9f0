"""python train.py model=cnn data=fashion

The configs are in conf/. src/seedbed/run.py shows the steps of one run.
"""

import sys

from seedbed.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
