"""A transfer is confirmed 15 minutes after it is made, unless it is cancelled first.

python bank.py make 7      python bank.py cancel 7      python bank.py list
"""

import os
import sqlite3
import sys
from contextlib import closing

from tidewheel import Client, Message, TidewheelError, TooLate


def make(transfer: int) -> None:
    # With a key, making the same transfer again cannot confirm it twice.
    with Client() as tidewheel:
        sent = tidewheel.send(
            "transfers", {"id": transfer}, delay="15m", key=f"transfer-{transfer}"
        )
    print(f"Transfer {transfer} will be confirmed at {sent.due:%H:%M:%S} UTC")


def cancel(transfer: int) -> None:
    with Client() as tidewheel:
        try:
            tidewheel.cancel(target="transfers", key=f"transfer-{transfer}")
        except TooLate:
            sys.exit(f"Transfer {transfer} can no longer be cancelled")
    print(f"Transfer {transfer} is cancelled")


def confirm(message: Message) -> str:
    """The handler. After a crash it may be called again, so a repeat must change nothing."""
    transfer = message.payload["id"]
    with closing(_books()) as books, books:
        books.execute("INSERT OR IGNORE INTO confirmed (transfer) VALUES (?)", (transfer,))
    return f"confirmed transfer {transfer}"


def show_confirmed() -> None:
    with closing(_books()) as books:
        for transfer, at in books.execute("SELECT transfer, at FROM confirmed"):
            print(f"Transfer {transfer} was confirmed at {at} UTC")


def _books() -> sqlite3.Connection:
    beside = os.path.join(os.path.dirname(__file__), "state", "bank.db")
    books = sqlite3.connect(os.environ.get("BANK_DATABASE", beside))
    books.execute(
        "CREATE TABLE IF NOT EXISTS confirmed"
        " (transfer INTEGER PRIMARY KEY, at TEXT DEFAULT CURRENT_TIMESTAMP)"
    )
    return books


def main() -> None:
    match sys.argv[1:]:
        case ["make", number]:
            make(int(number))
        case ["cancel", number]:
            cancel(int(number))
        case ["list"]:
            show_confirmed()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main()
    except TidewheelError as error:
        sys.exit(str(error))
