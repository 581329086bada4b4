"""Trying a greeting out: its plan, one person's mail, and a rehearsal. Nothing is recorded."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from email import message_from_bytes, policy
from pathlib import Path

import anyio

from tidewheel.actors.greetings import rounds
from tidewheel.actors.greetings.pool import Supplies
from tidewheel.actors.greetings.results import Plan, PlannedZone, Preview, Rehearsal, Trouble
from tidewheel.actors.greetings.rounds import Round
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.mail import maildir
from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.store import recipients
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.greeting_views import MOST_NAMED
from tidewheel.calendar.occasions import Anniversary, Occasion, Once, parse_occasion
from tidewheel.errors import Conflict, Invalid, NotFound, unknown
from tidewheel.recipients.recipient import Recipient
from tidewheel.recipients.zones import zone_of
from tidewheel.times import to_datetime

_PAGE = 200


def plan(db: sqlite3.Connection, supplies: Supplies, year: int | None, now: int) -> Plan:
    """A whole year, or else each person's next greeting for each occasion."""
    job = supplies.job
    heads: Counter[Round] = Counter()
    lacking: Counter[str] = Counter()
    problems: list[Trouble] = []
    turns = [_Turns(job, occasion, year, now) for occasion in job.parsed_occasions()]
    for _, person in recipients.subscribers(db, job.list):
        lacks: set[str] = set()
        for upcoming in turns:
            try:
                turn = upcoming.of(person)
            except Invalid:
                lacks.add(upcoming.field)
                continue
            if turn:
                heads[turn] += 1
                lacks.update(supplies.letter.lacks(person, occasion=turn.occasion, day=turn.day))
        lacking.update(lacks)
        if lacks and len(problems) < MOST_NAMED:
            problems.append(Trouble(person.email, "lacks", ", ".join(sorted(lacks))))
    zones = [
        PlannedZone(turn.occasion, turn.zone, turn.day, to_datetime(turn.send_at), heads[turn])
        for turn in sorted(heads, key=lambda turn: (turn.send_at, turn.zone))
    ]
    return Plan(zones, dict(lacking), problems)


async def preview(store: Store, supplies: Supplies, email: str | None, to: str | None) -> Preview:
    job, now = supplies.job, store.clock.now()
    if email:
        info = await store.read(recipients.find, job.list, email)
        person = Recipient(
            email=info.email, name=info.name, timezone=info.timezone, fields=info.fields
        )
    else:
        person = (await _page(store, job, "", 1) or _nobody(job))[0][1]
    mail = _write(supplies, _Turns(job, _soonest(job, None, now), None, now), person, now, to)
    if to and (verdict := await supplies.post_office.send(mail)).outcome != "sent":
        raise Conflict(f"the mail server did not take it: {verdict.detail}")
    message = message_from_bytes(mail.data, policy=policy.SMTP)
    text, html = (message.get_body((kind,)) for kind in ("plain", "html"))
    return Preview(
        person.email,
        str(message["subject"]),
        text.get_content().replace("\r\n", "\n") if text else "",
        html.get_content().replace("\r\n", "\n") if html else None,
        to,
    )


async def rehearse(store: Store, supplies: Supplies, named: str | None, folder: Path) -> Rehearsal:
    job, now = supplies.job, store.clock.now()
    occasion = _soonest(job, named, now)
    turns = _Turns(job, occasion, None, now)

    def write_all(people: list[Recipient]) -> list[Trouble]:
        troubles = []
        for person in people:
            try:
                maildir.put(folder, _write(supplies, turns, person, now), synced=False)
            except Invalid as error:
                troubles.append(Trouble(person.email, "failed", str(error)))
        return troubles

    page = await _page(store, job, "", _PAGE) or _nobody(job)
    written = failed = 0
    problems: list[Trouble] = []
    try:
        await anyio.to_thread.run_sync(shutil.rmtree, folder, True)
        await anyio.to_thread.run_sync(maildir.create, folder)
        while page:
            # Whoever lacks the occasion's date is never greeted, so nothing would fail.
            people = [p for _, p in page if not turns.field or turns.field in p.fields]
            troubles = await anyio.to_thread.run_sync(write_all, people)
            written, failed = written + len(people) - len(troubles), failed + len(troubles)
            problems = (problems + troubles)[:MOST_NAMED]
            page = await _page(store, job, page[-1][0], _PAGE)
    except OSError as error:
        raise Conflict(f"the rehearsal stopped: {maildir.complaint(folder, error)}") from None
    return Rehearsal(str(folder), occasion.name, written, failed, problems)


class _Turns:
    """Finds a person's round of one occasion: in `year`, or else the next that has not ended."""

    def __init__(self, job: Greeting, occasion: Occasion, year: int | None, now: int) -> None:
        self.occasion = occasion
        self.field = occasion.field if isinstance(occasion, Anniversary) else ""
        self._job = job
        first = (to_datetime(now) - timedelta(2)).year
        self._years = [year] if year else list(range(first, first + 3))
        if isinstance(occasion, Once) and not year:
            self._years = [occasion.day.year]
        self._since = 0 if year else now
        self._found: dict[tuple[str, Occasion], Round | None] = {}

    def of(self, person: Recipient) -> Round | None:
        """Raises `Invalid` if the occasion is in a field that holds no date."""
        own = self.occasion
        if isinstance(own, Anniversary):
            if self.field not in person.fields:
                raise Invalid(f"the field {self.field!r} is missing or blank")
            own = own.of(person.fields[self.field])
        key = person.timezone, own
        if key not in self._found:
            self._found[key] = next(
                (r for r in self._rounds(*key) if r.ends_at > self._since), None
            )
        return self._found[key]

    def _rounds(self, zone: str, own: Occasion) -> Iterator[Round]:
        assert not isinstance(own, Anniversary)
        for year in self._years:
            when: int | date | None = own.local_date(year, zone_of(zone)) if self.field else year
            yield from rounds.occurrence(self._job, self.occasion, when or year, [zone])


def _soonest(job: Greeting, named: str | None, now: int) -> Occasion:
    occasions = job.parsed_occasions()
    if named:
        if parse_occasion(named) not in occasions:
            raise NotFound(unknown("occasion", named, job.occasions))
        return parse_occasion(named)
    ahead = [found[0] for found in rounds.around(job, ["UTC"], now) if found[0].ends_at > now]
    return parse_occasion(min(ahead, key=lambda r: r.send_at).occasion) if ahead else occasions[0]


def _write(
    supplies: Supplies, turns: _Turns, person: Recipient, now: int, to: str | None = None
) -> Mail:
    turn = turns.of(person)
    return supplies.letter.write(
        person,
        occasion=turns.occasion.name,
        day=turn.day if turn else to_datetime(now).date(),
        token="example-token",  # A copy must not be able to unsubscribe the person.
        key=f"trial {now} {person.email}",
        now=now,
        to=to,
    )


async def _page(store: Store, job: Greeting, after: str, limit: int) -> list[tuple[str, Recipient]]:
    return await store.read(lambda db: list(recipients.subscribers(db, job.list, after, limit)))


def _nobody(job: Greeting) -> list[tuple[str, Recipient]]:
    raise NotFound(
        f"the list {job.list!r} has no subscribers; "
        f"add some with `tidewheel recipients import FILE --list {job.list}`"
    )
