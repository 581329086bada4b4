"""Recipients, the trial commands and the mail target, as users reach them."""

import json
import mailbox
import re

import pytest

from tests.clock import ManualClock
from tests.greetings.desk import HONOLULU, SYDNEY, add, config, greeted
from tidewheel import Conflict, NotFound

BEFORE = "2017-09-20T00:00:00Z"
LINK = 'unsubscribe_url = "https://example.com/leave/{{ token }}"'


async def imported(rig, text, *options):
    return await rig.cli(
        "recipients", "import", "-", "--list=customers", *options, stdin=text.encode()
    )


async def people(rig):
    page = await rig.client.recipients("customers")
    return {p.email: (p.name, p.timezone, p.fields) for p in page.recipients}


async def test_importing_again_updates_and_sync_drops(rig):
    await rig.serve("")
    await imported(
        rig, "email,name,zone,team,floor\na@example.com,A,UTC,x,1\nb@example.com,B,UTC,y,2\n"
    )
    again = await imported(
        rig, "E-mail;Time Zone;Team\nA@Example.com;asia/tokyo;\nc@example.com;GMT+1;z\n"
    )
    assert again.out == "The list customers has 3 recipients: 1 added, 1 updated\n"
    assert (await people(rig))["A@example.com"] == ("A", "Asia/Tokyo", {"floor": "1"})
    synced = await imported(
        rig, "email,zone\nc@example.com,UTC\nb@example.com,IST\n", "--sync", "--skip-bad"
    )
    assert "1 dropped, 1 skipped" in synced.out
    assert list(await people(rig)) == ["b@example.com", "c@example.com"]


async def test_a_file_with_a_bad_row_imports_nothing_and_names_the_line(rig):
    await rig.serve("")
    done = await imported(rig, "email,zone\na@example.com,UTC\nb@example.com,IST\n")
    assert done.status == 2
    assert re.search(r"line 3: .*IST.*--zone", done.err)
    with pytest.raises(NotFound):
        await people(rig)


async def test_an_import_that_is_cut_off_or_overtaken_leaves_no_trace(rig):
    daemon = await rig.serve("")
    await add(rig, "old", "UTC")
    call = rig.client.call
    cut = {
        "list": "customers",
        "version": (await call("recipients.import_begin", list="customers"))["version"],
    }
    rows = [{"email": f"{local}@example.com", "timezone": SYDNEY} for local in ("old", "ghost")]
    await call("recipients.import_rows", **cut, recipients=rows)
    await daemon.kill()
    await rig.serve()
    assert await people(rig) == {"old@example.com": ("old", "UTC", {})}
    await imported(rig, "email,zone\nnew@example.com,UTC\n")
    with pytest.raises(Conflict):
        await call("recipients.import_finish", **cut)
    assert await people(rig) == {
        "new@example.com": ("", "UTC", {}),
        "old@example.com": ("old", "UTC", {}),
    }


async def test_unsubscribing_by_token_or_address_outlasts_removal_and_import(rig, server):
    async with rig.on_clock(ManualClock(BEFORE), config(server, ["09-22", "09-25"], job=LINK)):
        for local in "abc":
            await add(rig, local, "UTC")
        await rig.advance("3d")
        (mail,) = (m.message for m in server.received if m.recipient == "a@example.com")
        assert mail["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
        await rig.client.remove_recipient("customers", "a@example.com")
        await rig.client.unsubscribe(token=mail["List-Unsubscribe"].strip("<>").rpartition("/")[2])
        await rig.client.unsubscribe("B@EXAMPLE.com")
        with pytest.raises(NotFound):
            await rig.client.unsubscribe(token="guess")
        await imported(rig, "email,name,zone\nA@example.com,A,UTC\nb@example.com,B,UTC\n")
        await rig.advance("5d")
    assert greeted(server)[3:] == ["c"]


async def test_plan_preview_and_rehearse_reach_no_recipient_and_record_nothing(rig, server):
    html = 'html = "<p>{{ name }}</p>"'
    async with rig.on_clock(ManualClock(BEFORE), config(server, job=html)):
        await add(rig, "sydney", SYDNEY, name="<b>{{ 7*7 }}\r\nBcc: x@example.com \x1b[2J")
        await add(rig, "honolulu", HONOLULU, name="ホノルル")
        await add(rig, "nameless", HONOLULU, name="")
        plan = await rig.json("greeting", "plan", "hello")
        assert [
            (z["zone"], z["local_date"], z["send_at"], z["recipients"]) for z in plan["zones"]
        ] == [
            (HONOLULU, "2017-09-22", "2017-09-22T10:00:00Z", 2),
            (SYDNEY, "2017-09-23", "2017-09-22T14:00:00Z", 1),
        ]
        assert (
            "nameless@example.com lacks: name" in (await rig.cli("greeting", "plan", "hello")).out
        )

        options = ("--email=sydney@example.com", "--to=test@example.com")
        preview = (await rig.cli("greeting", "preview", "hello", *options)).out
        assert "&lt;b&gt;{{ 7*7 }}" in preview
        assert "\x1b" not in preview
        assert (greeted(server), server.received[0].message["Bcc"]) == (["test"], None)

        rehearsed = await rig.cli("greeting", "rehearse", "hello", "--json")
        rehearsal = json.loads(rehearsed.out)
        assert rehearsed.status == 1
        assert (rehearsal["written"], rehearsal["failed"]) == (2, 1)
        assert len(mailbox.Maildir(rehearsal["maildir"])) == 2
        await rig.advance("5d")
        assert "failed: the field 'name'" in (await rig.cli("greeting", "status", "hello")).out
    assert greeted(server) == ["test", "honolulu", "sydney"]


async def test_a_mail_target_is_told_of_a_failure(rig, server):
    targets = """
    [targets.ops]
    mail = "ops@example.com"
    [targets.bad]
    command = "echo no space >&2; exit 3"
    attempts = 1
    on_failure = "ops"
    """
    server.script("RCPT", "451 4.3.0 later")
    async with rig.on_clock(ManualClock(BEFORE), config(server) + targets):
        await rig.client.send("bad")
        await rig.advance("1m")
    (mail,) = server.received
    assert (mail.recipient, mail.message["Subject"]) == (
        "ops@example.com",
        "Tidewheel: target bad failed",
    )
    assert "exit status 3: no space" in mail.message.get_content()


async def test_when_occasion_needs_no_daemon(rig):
    found = await rig.json(
        "when", "occasion", "september-equinox", "--year=2017", f"--timezone={SYDNEY}"
    )
    assert (found["local_date"], found["send_at"]) == ("2017-09-23", "2017-09-22T14:00:00Z")
    assert found["instant"].startswith("2017-09-22T20:0")
