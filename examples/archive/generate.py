"""Make a case database that has never been purged: python generate.py [FILE] [--cases N]"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

FIRST_DAY = 1577836800  # 2020-01-01
FOUR_YEARS = 1461 * 86400
HISTORY_A_CASE = 11

TABLES = """
CREATE TABLE work (id {integer} PRIMARY KEY, status text NOT NULL, resolved_at {date}, body text);
CREATE TABLE history (id {integer} PRIMARY KEY, work_id {integer} NOT NULL, note text);
"""


def inserts(cases: int, scatter_days: int, to_date: str) -> str:
    """SQL for SQLite or PostgreSQL: cases of 200 bytes over four years, and their history.

    Dates follow the keys, give or take `scatter_days`. A case's history rows, of 100 bytes, lie
    among those of the thousand cases after it. `to_date` turns seconds into the date column.
    """
    count = (
        "WITH RECURSIVE n (i) AS "
        "(SELECT CAST(0 AS bigint) UNION ALL SELECT i + 1 FROM n WHERE i < {})"
    )
    scatter = f"(i * 2654435761) % {scatter_days * 86400 + 1} - {scatter_days * 43200}"
    seconds = f"{FIRST_DAY} + i * {FOUR_YEARS} / {cases} + {scatter}"
    case = f"(i / {HISTORY_A_CASE} + {cases * 1000} - i % {HISTORY_A_CASE} * 97) % {cases} + 1"
    return f"""
        {count.format(cases - 1)} INSERT INTO work
        SELECT i + 1, 'Resolved', {to_date.format(seconds)},
            substr(i || '{"w" * 170}', 1, 170) FROM n;
        {count.format(cases * HISTORY_A_CASE - 1)} INSERT INTO history
        SELECT i + 1, {case}, substr(i || '{"h" * 90}', 1, 90) FROM n;
        CREATE INDEX history_work_id ON history (work_id);
    """


def generate(path: Path, cases: int, scatter_days: int = 0) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF;"
            + TABLES.format(integer="integer", date="text")
            + inserts(cases, scatter_days, "datetime({}, 'unixepoch')")
            + "PRAGMA journal_mode = WAL;"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("app.db"))
    parser.add_argument("--cases", type=int, default=50_000)
    parser.add_argument("--scatter-days", type=int, default=30)
    options = parser.parse_args()
    if options.file.exists():
        parser.error(f"{options.file} exists; remove it and its archive folder, or name another")
    if options.cases < 1 or options.scatter_days < 0:
        parser.error("--cases must be at least 1, and --scatter-days at least 0")
    generate(options.file, options.cases, options.scatter_days)
    print(
        f"{options.file}: {options.cases:,} cases, {options.cases * HISTORY_A_CASE:,} history rows"
    )


if __name__ == "__main__":
    main()
