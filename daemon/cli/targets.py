"""`tidewheel target`."""

import click

from tidewheel import wire
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.options import remember, tell
from tidewheel.daemon.cli.text import plain


@click.group(epilog="Example: tidewheel target list")
def target() -> None:
    """List, pause and resume targets."""


@target.command("list", epilog="Example: tidewheel target list")
@remember
def listing() -> None:
    """List targets, with their backlogs and the jobs that call them."""
    tell("target.list", wire.Targets, _show_targets)


@target.command(epilog="Example: tidewheel target pause transfers")
@click.argument("name")
@remember
def pause(name: str) -> None:
    """Start none of a target's messages until it is resumed. This lasts across restarts."""
    tell("target.pause", wire.TargetInfo, _show_state, name=name)


@target.command(epilog="Example: tidewheel target resume transfers")
@click.argument("name")
@remember
def resume(name: str) -> None:
    """Let a paused target's messages start again."""
    tell("target.resume", wire.TargetInfo, _show_state, name=name)


def state_of(info: wire.TargetInfo) -> str:
    if not info.configured:
        return "unconfigured"
    return "paused" if info.paused else "broken" if info.problem else "active"


def _show_state(info: wire.TargetInfo) -> None:
    click.echo(f"Target {plain(info.name)} is {state_of(info)}")


def _show_targets(found: wire.Targets) -> None:
    states = ("scheduled", "running", "done", "failed")
    layout.table(
        ("name", "kind", "state", *states, "next due", "jobs"),
        [
            (
                t.name,
                t.kind,
                state_of(t),
                *map(t.messages.get, states),
                t.next_due,
                ", ".join(t.jobs) or None,
            )
            for t in found.targets
        ],
        empty="The config has no targets.",
    )
