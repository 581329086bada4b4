"""One attempt at one zone's mail: over every connection, with each person on record."""

import asyncio
import base64
import hmac
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import msgspec

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.greetings.letter import Letter
from tidewheel.actors.greetings.rounds import SERVER_FAILED
from tidewheel.actors.jobs.definition import Report
from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.mail.connection import Connection, MailFault
from tidewheel.actors.mail.post_office import PostOffice
from tidewheel.actors.store import greeting_records as records
from tidewheel.actors.store import greeting_rounds
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.greeting_records import Sheet, Status, Step
from tidewheel.actors.store.matching import any_of
from tidewheel.errors import Invalid, StorageError
from tidewheel.recipients.recipient import Recipient
from tidewheel.times import MINUTE, SECOND

_PAGE = 500
# So many bad signs in a row mean the server is at fault, and the rest of the list should wait.
_MOST_FAULTS = 5
_LAST_WORDS = 20.0


@dataclass(frozen=True)
class _Addressed:
    person: str
    recipient: Recipient
    token: str | None
    mail: Mail


class Mailing:
    def __init__(
        self,
        store: Store,
        office: Callable[[], PostOffice],
        letter: Letter,
        sheet: Sheet,
        advance: Callable[[int, int], None],
    ) -> None:
        """`advance` hears of people dealt with, and of people found."""
        self._store = store
        self._clock = store.clock
        self._office = office
        self._letter = letter
        self._sheet = sheet
        self._advance = advance
        # Those who were tried before go last, so that they can never hold up the rest.
        self._groups = deque([records.fresh(True), records.retrying(store.clock.now())])
        self._after = ""
        self._people: deque[tuple[str, Recipient]] = deque()
        self._reading = asyncio.Lock()
        self._token_key = b""
        self._faults = 0
        self._fault: str | None = None
        self._stopped = False
        self._between_mails: set[anyio.CancelScope] = set()
        self._scope = anyio.CancelScope()

    def stop(self) -> None:
        """Start no more mail. What is going out gets a while to finish, or it would be unknown."""
        self._halt()
        self._scope.deadline = anyio.current_time() + _LAST_WORDS

    async def run(self, call: Call) -> Outcome:
        turn, store = self._sheet.round, self._store
        if (early := turn.send_at - self._clock.now()) > 0:
            return Outcome([call], "retry", error="its zone's time has not come", retry_after=early)
        if self._clock.now() < turn.ends_at:
            self._token_key = await store.read(records.token_key)
            with self._scope:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._count)
                    for _ in range(self._office().settings.connections):
                        group.start_soon(self._send_all)
        if self._stopped and not self._fault:
            return Outcome([call], "retry", error="stopped")
        owed = any_of([records.fresh(False), records.retrying()])
        left = turn.ends_at - self._clock.now()
        after = ""
        while people := await store.read(records.awaiting, self._sheet, owed, after, _PAGE):
            if left > 0:
                if await self._only_newcomers_are_left():
                    return await self._done(call)
                return self._come_back(call, left)
            after = people[-1][0]
            missed = dict.fromkeys(person for person, _ in people)
            await store.write(records.record_unsent, self._sheet, "missed", missed)
        await store.write(records.give_up_retrying, self._sheet.id)
        return await self._done(call)

    async def _only_newcomers_are_left(self) -> bool:
        read, sheet = self._store.read, self._sheet
        deferred = await read(records.awaiting, sheet, records.retrying(), "", 1)
        return not (deferred or self._fault) and await read(greeting_rounds.has_newcomers, sheet)

    async def _done(self, call: Call) -> Outcome:
        return Outcome([call], "done", msgspec.json.encode(await self._report()))

    def _come_back(self, call: Call, left: int) -> Outcome:
        first, longest = (10 * SECOND, 10 * MINUTE) if self._fault else (MINUTE, 30 * MINUTE)
        delay = min(first << min(call.attempt - 1, 10), longest, max(left // 2, min(left, first)))
        error = f"{SERVER_FAILED}: {self._fault}" if self._fault else "some mail was deferred"
        return Outcome([call], "retry", error=error, retry_after=delay)

    async def _report(self) -> Report:
        counts = await self._store.read(records.tally, self._sheet.id)
        sent, zone = counts.get("sent", 0), self._sheet.round.zone
        processed = sent - self._sheet.sent_before
        if counts.keys() <= {"sent"}:
            return Report(processed=processed)
        return Report(
            status="yellow" if sent else "red",
            processed=processed,
            summary=f"not everyone was greeted: in {zone}, "
            + ", ".join(f"{n:,} {status}" for status, n in counts.items()),
            steps=[{"zone": zone, **counts}],
        )

    async def _count(self) -> None:
        owed = any_of(self._groups)
        self._advance(0, await self._store.read(records.count_awaiting, self._sheet, owed))

    async def _send_all(self) -> None:
        """One connection's worth of work. A loan ends whenever another zone is waiting for one."""
        while addressed := await self._next():
            office = self._office()
            with anyio.CancelScope() as waiting:
                self._between_mails.add(waiting)
                try:
                    async with office.lend() as connection:
                        self._between_mails.discard(waiting)
                        await self._send_some(office, connection, addressed)
                except MailFault as fault:
                    # The others carry on: the server may only be limiting connections.
                    self._between_mails.discard(waiting)
                    self._people.appendleft((addressed.person, addressed.recipient))
                    self._fault = str(fault)
                    return

    async def _send_some(
        self, office: PostOffice, connection: Connection, addressed: _Addressed | None
    ) -> None:
        finished: tuple[str, Status, str | None] | None = None
        while addressed:
            step = Step(self._sheet, finished, addressed.person, addressed.token)
            finished = None
            if await self._record(step):
                verdict = await connection.send(addressed.mail)
                status: Status = "retrying" if verdict.outcome == "retry" else verdict.outcome
                finished = addressed.person, status, None if status == "sent" else verdict.detail
                self._faults = (
                    self._faults + 1 if verdict.server_fault or status == "unknown" else 0
                )
                if self._faults >= _MOST_FAULTS:
                    self._fault = verdict.detail
                    self._halt()
            self._advance(1, 0)
            addressed = await self._next() if self._people and office.renew(connection) else None
        if finished:
            await self._record(Step(self._sheet, finished))

    async def _record(self, step: Step) -> bool:
        """Holds on through a storage failure, so that what is known is not lost."""
        while True:
            try:
                return await self._store.write_pooled(records.take_steps, step)
            except StorageError:
                await anyio.sleep(0.5)

    async def _next(self) -> _Addressed | None:
        while not self._stopped and self._clock.now() < self._sheet.round.ends_at:
            if self._people:
                person, recipient = self._people.popleft()
                try:
                    return self._address(person, recipient)
                except Invalid as error:
                    self._advance(1, 0)
                    reason: dict[str, str | None] = {person: str(error)}
                    await self._store.write(records.record_unsent, self._sheet, "failed", reason)
            elif self._groups:
                await self._read_page()
            else:
                break
        return None

    async def _read_page(self) -> None:
        async with self._reading:
            if self._groups and not self._people:
                page = await self._store.read(
                    records.awaiting, self._sheet, self._groups[0], self._after, _PAGE
                )
                self._people.extend(page)
                self._after = page[-1][0] if len(page) == _PAGE else ""
                if not self._after:
                    self._groups.popleft()

    def _address(self, person: str, recipient: Recipient) -> _Addressed:
        sheet, turn = self._sheet, self._sheet.round
        token = None
        if self._letter.has_token:
            digest = hmac.digest(self._token_key, person.encode(), "sha256")
            token = base64.b32encode(digest[:20]).decode().lower()
        mail = self._letter.write(
            recipient,
            occasion=turn.occasion,
            day=turn.day,
            token=token or "",
            key=f"{self._store.identity} {sheet.job} {turn.occasion} {turn.year} {person}",
            now=self._clock.now(),
        )
        return _Addressed(person, recipient, token, mail)

    def _halt(self) -> None:
        self._stopped = True
        for waiting in self._between_mails:
            waiting.cancel()
