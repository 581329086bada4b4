"""Delivers into a Maildir, where a mail is whole and on disk before it counts as sent."""

import os
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from anyio import to_thread

from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.mail.connection import MailFault, Verdict


class MaildirConnection:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_open = False

    async def open(self) -> None:
        try:
            await to_thread.run_sync(self._create)
        except OSError as error:
            raise MailFault(self._complaint(error)) from None
        self.is_open = True

    async def send(self, mail: Mail) -> Verdict:
        verdict = await to_thread.run_sync(self._store, mail.data)
        # Opening again brings back folders that someone has cleared away.
        self.is_open = verdict.outcome == "sent"
        return verdict

    def close(self) -> None:
        self.is_open = False

    def _create(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("tmp", "new", "cur"):
            (self._folder / name).mkdir(0o700, exist_ok=True)
        _sync(self._folder)
        _sync(self._folder.parent)

    def _store(self, data: bytes) -> Verdict:
        # mailbox.Maildir does not sync the folder, and threads can race for one of its names.
        name = f"{time.time():.6f}.{uuid4().hex}"
        draft, final = self._folder / "tmp" / name, self._folder / "new" / name
        try:
            with draft.open("xb") as file:
                file.write(data.replace(b"\r\n", b"\n"))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(final)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            return Verdict.of_fault(self._complaint(error))
        try:
            _sync(final.parent)
        except OSError as error:
            return Verdict("unknown", self._complaint(error))
        return Verdict("sent", str(final))

    def _complaint(self, error: OSError) -> str:
        return f"cannot write to the maildir {self._folder}: {error}"


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
