"""Tells an `on_failure` target what failed."""

import msgspec

from tidewheel.actors.store.intake import Draft, insert
from tidewheel.actors.store.transaction import Transaction

DAEMON = "tidewheel"


def notify(
    tx: Transaction,
    whom: str,
    message: int | None,
    target: str | None,
    job: str | None,
    error: str | None,
) -> None:
    payload = msgspec.json.encode({"id": message, "target": target, "job": job, "error": error})
    insert(tx, [Draft(whom, tx.now, DAEMON, payload)], notice=1)
