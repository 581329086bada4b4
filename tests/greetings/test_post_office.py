import asyncio
import mailbox
import shutil
import time
from contextlib import closing

import anyio
import pytest

from tests.greetings.examples import mail
from tests.smtp import SmtpServer
from tidewheel.actors.mail.connection import MailFault
from tidewheel.actors.mail.post_office import PostOffice
from tidewheel.actors.mail.settings import MailSettings
from tidewheel.actors.settings import Rate
from tidewheel.times import MILLISECOND


async def test_a_small_zone_gets_its_turn_beside_a_huge_one(tmp_path):
    async with SmtpServer(tmp_path) as server:
        office = PostOffice(server.settings(connections=3))
        huge = [mail(f"huge{n}@example.com") for n in range(40)]

        async def work():
            while huge:
                async with office.lend() as connection:
                    while huge:
                        await connection.send(huge.pop())
                        if not office.renew(connection):
                            break

        server.script("BODY", gate := asyncio.Event(), times=3)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(3):
                tasks.create_task(work())
            await server.until(lambda: server.reached["BODY"] == 3)
            tasks.create_task(office.send(mail("small@example.com")))
            gate.set()
    order = [got.recipient for got in server.received]
    assert len(set(order)) == len(order) == 41
    assert order.index("small@example.com") < 9
    assert server.opened == server.most_open == 3


async def test_turns_come_in_order_and_a_cancelled_wait_loses_none(tmp_path):
    async with SmtpServer(tmp_path) as server:
        office = PostOffice(server.settings(connections=1))
        async with office.lend() as connection:
            assert office.renew(connection)
            sends = [asyncio.create_task(office.send(mail(f"{n}@example.com"))) for n in range(4)]
            await anyio.wait_all_tasks_blocked()
            assert not office.renew(connection)
            sends[1].cancel()
        await asyncio.wait(sends)
    assert [got.recipient[0] for got in server.received] == ["0", "2", "3"]


async def test_the_rate_holds_across_connections(tmp_path):
    async with SmtpServer(tmp_path) as server:
        office = PostOffice(server.settings(rate=Rate.parse("50/s")))
        start = time.monotonic()
        await asyncio.gather(*(office.send(mail()) for _ in range(6)))
        assert time.monotonic() - start >= 0.089
    assert len(server.received) == 6


async def test_a_renewal_does_not_break_the_rate(tmp_path):
    with closing(PostOffice(MailSettings(maildir=tmp_path, rate=Rate.parse("1/h")))) as office:
        async with office.lend() as connection:
            assert not office.renew(connection)


async def test_an_idle_connection_is_closed_and_later_replaced(tmp_path):
    async with SmtpServer(tmp_path) as server:
        office = PostOffice(server.settings(), idle_timeout=10 * MILLISECOND)
        for count in (1, 2):
            assert (await office.send(mail())).outcome == "sent"
            await server.until(lambda: not server.open)
            assert server.opened == count


async def test_closing_lets_a_loan_finish(tmp_path):
    async with SmtpServer(tmp_path) as server:
        office = PostOffice(server.settings())
        async with office.lend() as connection:
            await office.send(mail())
            office.close()
            await server.until(lambda: len(server.open) == 1)
            assert (await connection.send(mail())).outcome == "sent"
        assert not connection.is_open


async def test_a_maildir_holds_each_mail_whole(tmp_path):
    folder = tmp_path / "state/outbox"
    with closing(PostOffice(MailSettings(maildir=folder))) as office:
        mails = [mail(f"{n}@example.com") for n in range(10)]
        verdicts = await asyncio.gather(*map(office.send, mails))
    assert {verdict.outcome for verdict in verdicts} == {"sent"}
    box = mailbox.Maildir(folder, create=False)
    stored = sorted(map(box.get_bytes, box.keys()))
    assert stored == sorted(one.data.replace(b"\r\n", b"\n") for one in mails)
    assert not list((folder / "tmp").iterdir())


async def test_a_maildir_that_was_cleared_away_comes_back(tmp_path):
    with closing(PostOffice(MailSettings(maildir=tmp_path / "outbox"))) as office:
        await office.send(mail())
        shutil.rmtree(tmp_path / "outbox")
        assert (await office.send(mail())).server_fault
        assert (await office.send(mail())).outcome == "sent"


async def test_a_connection_that_cannot_open_gives_its_turn_back(tmp_path):
    (tmp_path / "outbox").touch()
    office = PostOffice(MailSettings(maildir=tmp_path / "outbox", connections=1))
    with pytest.raises(MailFault, match="cannot write to the maildir"):
        async with office.lend():
            pass
    verdict = await office.send(mail())
    assert (verdict.outcome, verdict.server_fault) == ("retry", True)
