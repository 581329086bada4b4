"""The command line, with a clock that the soak can step, and broken on purpose if it asks."""

import mmap
import os
import sys
from itertools import count

from tidewheel.actors.clock import Clock
from tidewheel.daemon.cli import main


def shift_the_clock(path):
    with open(path, "rb") as file:
        offset = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
    real = Clock.now
    Clock.now = lambda self: real(self) + offset[0]


def wrap(owner, name):
    def install(replacement):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **more: replacement(original, *args, **more))

    return install


def sabotage():
    """One fault for each kind that the ledger looks for."""
    from tidewheel.actors.archival.sqlite.transfer import Transfer
    from tidewheel.actors.calls import Outcome
    from tidewheel.actors.mail.smtp import SmtpConnection
    from tidewheel.actors.store import claims, edits, slots

    turns = count()

    @wrap(claims, "claim_due")
    def lose_messages(original, tx, target, room):
        calls = original(tx, target, room)
        if target != "url" or not calls or next(turns) % 3:
            return calls
        claims.record(tx, [Outcome(calls, "done")])
        return []

    @wrap(edits, "_end_cancelled")
    def ignore_cancels(original, *args):
        pass

    @wrap(Clock, "now")
    def run_fast(original, clock):
        return original(clock) + 300_000

    @wrap(slots, "_admit")
    def admit_twice(original, tx, definition, slot, due, catching_up):
        for twin in slot, slot + 1:
            original(tx, definition, twin, due, catching_up)

    @wrap(SmtpConnection, "send")
    async def send_twice(original, connection, mail):
        await original(connection, mail)
        return await original(connection, mail)

    @wrap(Transfer, "decide")
    def delete_too_much(original, transfer, writer, child):
        original(transfer, writer, child)
        writer.execute("DELETE FROM notes WHERE id = (SELECT max(id) FROM notes)")


if __name__ == "__main__":
    shift_the_clock(os.environ["SOAK_OFFSET"])
    if os.environ.get("SOAK_SABOTAGE"):
        sabotage()
    sys.exit(main())
