"""Prints where a part of Quench lies, for scripts and makefiles."""

import argparse

from . import paths

parts = {"provider": paths.provider, "backends": paths.backends, "farm": paths.farm}
parser = argparse.ArgumentParser(prog="python -m quench", description=__doc__)
parser.add_argument("part", choices=parts)
print(parts[parser.parse_args().part]())
