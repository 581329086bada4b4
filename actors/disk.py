"""Making files and their names outlast a power cut."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """For a folder, this syncs the names in it."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
