"""Runs Tidewheel beside its peers, and prints a Markdown table of medians."""

import argparse

from bench import archival, greetings, housekeeping, jobs, queueing, targets, wide
from bench.commands import Commands
from tidewheel.errors import unknown

GROUPS = {
    "messages": [*queueing.ROWS, *targets.ROWS],
    "jobs": jobs.ROWS,
    "greetings": greetings.ROWS,
    "tables": archival.ROWS,
    "housekeeping": housekeeping.ROWS,
    "wide": wide.ROWS,
    "commands": [Commands()],
}


def main() -> None:
    choices = {row.name: [row] for rows in GROUPS.values() for row in rows} | GROUPS
    listing = "\n".join(f"{g}: {' '.join(row.name for row in rows)}" for g, rows in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row or a group; default: all")
    parser.add_argument("--repeats", type=int, help="default: 3, but 1 for the long rows")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--alone", action="store_true", help="skip the peers, to profile")
    options = parser.parse_args()
    for name in set(options.rows) - choices.keys():
        parser.error(unknown("row", name, choices))
    for name in options.rows or GROUPS:
        print(f"\n{choices[name][0].header}", flush=True)
        for row in choices[name]:
            for line in row.run(options.scale, options.repeats, options.alone):
                print(line, flush=True)


if __name__ == "__main__":
    main()
