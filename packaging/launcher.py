"""The wheel's commands. Each becomes the tool of its name, which lies inside the package.

It is installed beside the package and not in it, as importing that would slow every start.
"""

import os
import signal
import sys
from importlib.util import find_spec


def main() -> None:
    name = os.path.basename(os.path.realpath(sys.argv[0]))
    spec = find_spec("quench")
    package = os.path.dirname(spec.origin) if spec and spec.origin else sys.exit(f"{name}: quench is not installed")
    is_editable = not os.path.isdir(f"{package}/bin")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(f"{package}/../../bin/{name}" if is_editable else f"{package}/bin/{name}", [name, *sys.argv[1:]])
