"""The daemon, set to `kill -9` itself when the nth call of a function returns.

Usage: dying.py MODULE:FUNCTION N python -m tidewheel ARGUMENTS
"""

import itertools
import os
import signal
import sys
from importlib import import_module

from tidewheel.daemon.cli import main


def arm(name, nth):
    path, _, function = name.partition(":")
    module, calls = import_module(path), itertools.count(1)
    original = getattr(module, function)

    def fatal(*arguments):
        result = original(*arguments)
        if next(calls) == nth:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(module, function, fatal)


if __name__ == "__main__":
    arm(sys.argv[1], int(sys.argv[2]))
    del sys.argv[1:6]
    main()
