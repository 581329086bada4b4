"""Where handlers' own output goes: to standard error, but never to a terminal as escape codes."""

import os
import threading
from functools import cache

from tidewheel.daemon.cli.text import plain


@cache
def destination() -> int:
    """A descriptor for the standard output and error of workers."""
    if not os.isatty(2):
        return 2
    ours, theirs = os.pipe()
    threading.Thread(target=_relay, args=[ours], name="prints", daemon=True).start()
    return theirs


def _relay(pipe: int) -> None:
    with open(pipe, errors="backslashreplace") as printed:
        while text := printed.readline(1 << 16):
            os.write(2, plain(text, lines=True).encode())
