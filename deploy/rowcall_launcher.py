"""The Linux wheel's commands, each of which becomes the program of its name.

auditwheel would write such launchers itself, but those fail after `pip install --user`. This module
is outside the package, so that a command does not wait for NumPy and gRPC to be imported.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def launch() -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "rowcall/_native/bin" / Path(sys.argv[0]).name, sys.argv)
