"""The same as `proxygp train`."""

import sys

from proxygp.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
