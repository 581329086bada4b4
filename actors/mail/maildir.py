"""Delivers into a Maildir, where a mail is whole and on disk before it counts as sent."""

import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from anyio import to_thread

from tidewheel.actors.disk import sync
from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.mail.connection import MailFault, Verdict


class MaildirConnection:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_open = False

    async def open(self) -> None:
        try:
            await to_thread.run_sync(create, self._folder)
        except OSError as error:
            raise MailFault(complaint(self._folder, error)) from None
        self.is_open = True

    async def send(self, mail: Mail) -> Verdict:
        verdict = await to_thread.run_sync(self._store, mail)
        # Opening again brings back folders that someone has cleared away.
        self.is_open = verdict.outcome == "sent"
        return verdict

    def close(self) -> None:
        self.is_open = False

    def _store(self, mail: Mail) -> Verdict:
        try:
            file = put(self._folder, mail, synced=True)
        except OSError as error:
            return Verdict.of_fault(complaint(self._folder, error))
        try:
            sync(file.parent)
        except OSError as error:
            return Verdict("unknown", complaint(self._folder, error))
        return Verdict("sent", str(file))


def create(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in ("tmp", "new", "cur"):
        (folder / name).mkdir(0o700, exist_ok=True)
    sync(folder)
    sync(folder.parent)


def put(folder: Path, mail: Mail, *, synced: bool) -> Path:
    # mailbox.Maildir always syncs, and threads can race for one of its names.
    name = f"{time.time():.6f}.{uuid4().hex}"
    draft = folder / "tmp" / name
    try:
        draft.write_bytes(mail.data.replace(b"\r\n", b"\n"))
        if synced:
            sync(draft)
        return draft.rename(folder / "new" / name)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def complaint(folder: Path, error: OSError) -> str:
    return f"cannot write to the maildir {folder}: {error}"
