"""The long soak: python -m tests.soak --kills 500"""

import argparse
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.rig import Rig
from tests.soak.run import soak


async def main(options):
    with tempfile.TemporaryDirectory(prefix="tidewheel-") as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        rig = Rig(folder)
        await rig.open()
        try:
            complaints, figures = await soak(rig, options.kills, options.seed, options.sabotage)
        finally:
            await rig.close()
    for name, figure in figures.items():
        print(f"{name}: {figure:,}")
    for kind, cases in complaints.items():
        print(f"FAILED, {kind}: {len(cases):,} times, such as {cases[:3]}")
    return bool(complaints)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="a new one to work in, which is then kept")
    parser.add_argument("--sabotage", action="store_true", help="break the daemon on purpose")
    sys.exit(uvloop.run(main(parser.parse_args())))
