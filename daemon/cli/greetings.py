"""`tidewheel greeting`."""

import sys
from typing import Any

import click

from tidewheel import wire
from tidewheel.actors.greetings import results
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.jobs import named, show_run
from tidewheel.daemon.cli.options import tell
from tidewheel.daemon.cli.text import plain
from tidewheel.wording import counted

_COUNTS = ("waiting", "sent", "retrying", "failed", "unknown", "missed")


@click.group(epilog="Example: tidewheel greeting rehearse equinox")
def greeting() -> None:
    """Plan, try out and follow greetings."""


@greeting.command(epilog="Example: tidewheel greeting plan equinox --year 2030")
@named
@click.option("--year", type=int, help="Default: each person's next greeting.")
def plan(**params: Any) -> None:
    """Show when each zone is greeted, how many people it has, and who lacks a field."""
    tell("greeting.plan", results.Plan, _show_plan, **params)


@greeting.command(epilog="Example: tidewheel greeting preview equinox --to me@example.com")
@named
@click.option("--email", help="Whose mail. Default: the first on the list.")
@click.option("--to", metavar="ADDRESS", help="Also send it to this test address.")
def preview(**params: Any) -> None:
    """Show one person's mail."""
    tell("greeting.preview", results.Preview, _show_preview, **params)


@greeting.command(epilog="Example: tidewheel greeting rehearse equinox")
@named
@click.option("--occasion", help="Default: the next.")
def rehearse(**params: Any) -> None:
    """Write everyone's mail into a Maildir now. It reaches nobody, and records nothing."""
    if tell("greeting.rehearse", results.Rehearsal, _show_rehearsal, **params).failed:
        sys.exit(1)


@greeting.command(epilog="Example: tidewheel greeting status equinox")
@named
@click.option("--year", type=int, help="Default: the latest occurrence, and those planned.")
def status(**params: Any) -> None:
    """Show progress by zone, and whose mail did not go."""
    tell("greeting.status", results.Status, _show_status, **params)


@greeting.command(epilog="Example: tidewheel greeting resend equinox")
@named
@click.option("--failed", is_flag=True, help="Those that failed, in place of the unknown.")
def resend(**params: Any) -> None:
    """Send again the mail whose fate is unknown, where the day lasts. It may arrive twice."""
    tell("greeting.resend", wire.RunInfo, show_run, **params)


def _show_plan(found: results.Plan) -> None:
    layout.table(
        ("send at", "zone", "local date", "recipients", "occasion"),
        [(z.send_at, z.zone, z.local_date, z.recipients, z.occasion) for z in found.zones],
        empty="Nobody is to be greeted. Check the job's list and occasions.",
    )
    for field, count in found.lacking.items():
        click.echo(f"Without the field {plain(field)}: {count:,}")
    _show_problems(found.problems)


def _show_preview(mail: results.Preview) -> None:
    layout.fields({"To": mail.to, "Subject": mail.subject, "Test copy sent to": mail.sent_to})
    for body in filter(None, (mail.text, mail.html)):
        click.echo()
        layout.block(body, 0)


def _show_rehearsal(done: results.Rehearsal) -> None:
    failed = f"; {done.failed:,} would fail" if done.failed else ""
    mails = counted(done.written, "mail")
    click.echo(plain(f"Wrote {mails} for {done.occasion} to {done.maildir}{failed}"))
    _show_problems(done.problems)


def _show_status(found: results.Status) -> None:
    layout.table(
        ("send at", "zone", "state", "message", *_COUNTS, "occasion"),
        [
            (z.send_at, z.zone, z.state, z.message, *(getattr(z, n) for n in _COUNTS), z.occasion)
            for z in found.zones
        ],
        empty="Nothing is planned: the job is disabled, or nobody on its list is due.",
    )
    for error in sorted({zone.error for zone in found.zones if zone.error}):
        click.echo(f"Waiting to try again: {plain(error)}")
    if any(zone.state == "held" for zone in found.zones):
        click.echo(
            "Held: the job was not enabled at that time. `job run` sends while the day lasts."
        )
    _show_problems(found.problems)


def _show_problems(problems: list[results.Trouble]) -> None:
    for problem in problems:
        layout.block(f"{problem.email} {problem.status}: {problem.detail or 'the day ended'}")
