"""`tidewheel job`."""

import sys
from collections.abc import Callable
from typing import Any

import click
import msgspec

from tidewheel import wire
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.messages import conditions
from tidewheel.daemon.cli.options import (
    Decorator,
    ask,
    emit,
    json_argument,
    remember,
    tell,
    together,
)
from tidewheel.daemon.cli.text import shown
from tidewheel.daemon.cli.waiting import await_run

named: Decorator = together(click.argument("name"), remember)
_settings: Decorator = together(
    named,
    click.option("--type", help="call (the default), or a type of housekeeping."),
    click.option("--every", metavar="DURATION"),
    click.option("--cron", metavar="LINE"),
    click.option("--timezone", metavar="ZONE"),
    click.option("--target", "targets", multiple=True, help="Repeat it for each, in order."),
    click.option("--payload", metavar="JSON"),
    click.option("--mode", help="sequence, parallel or enqueue."),
    click.option("--stop-on-error/--no-stop-on-error", default=None),
    click.option("--pipe/--no-pipe", default=None, help="Pass each result on as the next payload."),
    click.option("--overlap", help="skip, queue, replace or allow."),
    click.option("--missed", help="once, skip or all."),
    click.option("--start", metavar="INSTANT"),
    click.option("--end", metavar="INSTANT"),
    click.option("--jitter", metavar="DURATION"),
    click.option("--max-lateness", metavar="DURATION"),
    click.option("--on-failure", metavar="TARGET"),
    click.option("--enabled/--disabled", default=None),
    click.option("--max-restarts", type=int, help="For restart-messages."),
    click.option(
        "--rule",
        "rules",
        multiple=True,
        metavar="CONDITIONS",
        help="FIELD=TEXT or FIELD~TEXT, joined by ' && '. Repeat it for each rule.",
    ),
)


@click.group(epilog="Example: tidewheel job list")
def job() -> None:
    """Look at jobs, run them and manage them."""


@job.command("list", epilog="Example: tidewheel job list")
@remember
def listing() -> None:
    """The board: every job, with the light of its last run."""
    tell("job.list", wire.Jobs, _show_board)


@job.command(epilog="Example: tidewheel job show monday")
@named
def show(name: str) -> None:
    """Show a job, who last changed it, and its totals."""
    tell("job.show", wire.JobInfo, _show_job, name=name)


@job.command(epilog="Example: tidewheel job log monday --limit 5")
@named
@click.option("--limit", type=int, help="How many runs. Default: 20.")
@click.option("--after", type=int, metavar="RUN", help="Go on from the page that ended here.")
def log(**params: Any) -> None:
    """List a job's runs, the latest first, with their errors and output."""
    tell("job.log", wire.RunPage, _show_runs, **params)


@job.command(epilog="Example: tidewheel job run monday --wait")
@named
@click.option("--wait", is_flag=True, help="Wait for its end; exit 1 unless it is green.")
@click.option("--dry-run", is_flag=True, help="Only count what a housekeeping job would touch.")
def run(name: str, wait: bool, dry_run: bool) -> None:
    """Start a job now, even a disabled one. Its schedule does not move."""
    info = ask("job.run", wire.RunInfo, name=name, dry_run=dry_run)
    if wait := wait or dry_run:
        info = await_run(info)
    emit(info, lambda: show_run(info))
    sys.exit(wait and info.status != "green")


@job.command(epilog="Example: tidewheel job cancel monday")
@named
@click.option("--run", type=int, help="Only this run.")
def cancel(**params: Any) -> None:
    """Cancel a job's runs that have not ended, and interrupt their calls."""
    tell("job.cancel", wire.RunPage, _show_runs, **params)


@job.command(epilog="Example: tidewheel job enable monday")
@named
def enable(name: str) -> None:
    """Let a job follow its schedule, whatever the config file says."""
    tell("job.enable", wire.JobInfo, _said("Enabled"), name=name)


@job.command(epilog="Example: tidewheel job disable monday")
@named
def disable(name: str) -> None:
    """Stop a job's schedule, whatever the config file says."""
    tell("job.disable", wire.JobInfo, _said("Disabled"), name=name)


@job.command(epilog="Example: tidewheel job add sync --every 5m --target fetch --target store")
@_settings
def add(**options: Any) -> None:
    """Add a job that calls configured targets, or does housekeeping."""
    tell("job.add", wire.JobInfo, _said("Defined"), **_as_settings(**options))


@job.command(
    epilog="Example: tidewheel job edit sync --cron '0 8 * * mon' --timezone Europe/Berlin"
)
@_settings
@click.option("--unset", multiple=True, metavar="KEY", help="Put a setting back to its default.")
def edit(unset: tuple[str, ...], **options: Any) -> None:
    """Change a job that was made by `job add`."""
    cleared = {key.replace("-", "_"): msgspec.Raw(b"null") for key in unset}
    tell("job.edit", wire.JobInfo, _said("Changed"), **_as_settings(**options) | cleared)


@job.command(epilog="Example: tidewheel job remove sync")
@named
def remove(name: str) -> None:
    """Remove a job that was made by `job add`."""
    tell("job.remove", wire.JobInfo, lambda info: click.echo(f"Removed {info.name}"), name=name)


def _as_settings(
    targets: tuple[str, ...], payload: str | None, rules: tuple[str, ...], **rest: Any
) -> dict[str, Any]:
    return rest | {
        "targets": targets or None,
        "payload": json_argument(payload),
        "rules": [conditions(rule.split(" && ")) for rule in rules] or None,
    }


def _said(verb: str) -> Callable[[wire.JobInfo], None]:
    def say(info: wire.JobInfo) -> None:
        upcoming = f"; next run {shown(info.next_run)}" if info.next_run else ""
        click.echo(f"{verb} {info.name}{upcoming}")

    return say


def _show_board(board: wire.Jobs) -> None:
    layout.table(
        ("light", "name", "type", "schedule", "next run", "last run"),
        [
            (
                f"● {info.status}",
                info.name,
                info.type,
                info.schedule,
                info.next_run if info.enabled else "disabled",
                "running" if info.running else info.last_run,
            )
            for info in board.jobs
        ],
        colours=[layout.COLOURS.get(info.status) for info in board.jobs],
    )


def _show_job(info: wire.JobInfo) -> None:
    layout.fields(
        {
            "name": info.name,
            "type": info.type,
            "light": info.status,
            "enabled": info.enabled,
            "schedule": info.schedule,
            "targets": ", ".join(info.targets) or None,
            "next run": shown(info.next_run),
            "last run": shown(info.last_run),
            "running": ", ".join(f"run {run}" for run in info.running) or None,
            "runs": f"{info.runs:,}",
            "processed": f"{info.processed:,} in the last run, {info.processed_total:,} in all",
            "changed": f"{shown(info.changed_at)} by {info.changed_by}",
            "source": info.source,
            "settings": info.definition,
        }
    )


def _show_runs(page: wire.RunPage) -> None:
    for info in page.runs:
        show_run(info)
    if not page.runs:
        click.echo("No runs.")
    if page.next:
        click.echo(f"There are more: add --after {page.next}", err=True)


def show_run(info: wire.RunInfo) -> None:
    words = [f"slot {shown(info.slot)}"] if info.slot else []
    if info.by:
        words.append(f"by {shown(info.by)}")
    if info.dry_run:
        words.append("dry run")
    if info.started:
        words.append(f"started {shown(info.started)}")
    if info.started and info.ended:
        words.append(f"took {(info.ended - info.started).total_seconds():,.2f} s")
        words.append(f"processed {info.processed:,}")
    status = click.style(info.status, layout.COLOURS.get(info.status))
    click.echo(f"Run {info.id}  {status}  {', '.join(words)}")
    for text in dict.fromkeys(filter(None, (info.summary, info.error))):
        layout.block(text)
    for call in info.calls:
        if not call.target.startswith(wire.BUILT_IN) or call.state == "scheduled":
            error = f": {call.error}" if call.error else ""
            layout.block(f"{call.target}, message {call.id}, {call.state}{error}")
        if call.output:
            layout.block(call.output, 4)
    for step in info.steps:
        layout.block(" ".join(f"{key}={shown(value)}" for key, value in step.items()))
