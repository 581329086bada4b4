"""Takes data from an API and puts it in a database: the second call of the job in config.toml."""

import sqlite3
from contextlib import closing

from tidewheel import Message


def store(message: Message) -> dict[str, int]:
    rates = message.previous["rates"]
    with closing(sqlite3.connect("state/rates.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS rates (currency TEXT PRIMARY KEY, rate REAL)")
        db.executemany("INSERT OR REPLACE INTO rates VALUES (?, ?)", rates.items())
    return {"processed": len(rates)}
