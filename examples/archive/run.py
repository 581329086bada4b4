"""Generate a database, start a daemon, and archive the old cases: python run.py [--cases N]"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from generate import generate

HERE = Path(__file__).resolve().parent
TIDEWHEEL = [sys.executable, "-m", "tidewheel", f"--config={HERE / 'config.toml'}"]
COMMANDS = ["tables plan old-cases", "job run old-cases --wait", "tables verify old-cases"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=50_000, help="if app.db does not exist yet")
    cases = parser.parse_args().cases
    if cases < 1:
        parser.error(f"--cases is {cases}; it must be at least 1")
    if not (HERE / "app.db").exists():
        generate(HERE / "app.db", cases, scatter_days=30)
    with subprocess.Popen([*TIDEWHEEL, "serve"], stdout=subprocess.PIPE, text=True) as daemon:
        try:
            if not any("daemon.ready" in line for line in daemon.stdout):
                return 1
            # Named outright, so that TIDEWHEEL_SOCKET cannot lead to another daemon.
            socket = f"--socket={HERE / 'state' / 'control.sock'}"
            for command in COMMANDS:
                print(f"\n$ tidewheel {command}", flush=True)
                if status := subprocess.call([*TIDEWHEEL, socket, *shlex.split(command)]):
                    return status
        finally:
            daemon.terminate()
            daemon.communicate()
    print(f"\nThe old cases are now in {HERE / 'archive'}, one file a month.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
