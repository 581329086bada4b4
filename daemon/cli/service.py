"""Commands about the daemon itself."""

import os
import sys
from typing import TYPE_CHECKING

import click

from tidewheel import wire
from tidewheel.daemon.cli.options import config_option, emit, given, json_option, remember, tell
from tidewheel.daemon.cli.text import plain, shown

if TYPE_CHECKING:
    from tidewheel.daemon.config import Config


def load_config() -> "Config":
    from tidewheel.daemon.config import load

    path = given("config") or os.environ.get("TIDEWHEEL_CONFIG")
    if not path:
        raise click.UsageError("name the config file with --config or TIDEWHEEL_CONFIG")
    return load(path)


@click.command(epilog="Example: tidewheel serve --config config.toml")
@config_option
def serve() -> None:
    """Run the daemon until SIGTERM or SIGINT. SIGHUP reloads the config."""
    from tidewheel.daemon.serve import serve

    serve(load_config())


@click.command(epilog="Example: tidewheel check --config config.toml")
@config_option
@json_option
def check() -> None:
    """Check a config file, and that its handlers import. It needs no daemon."""
    import anyio

    from tidewheel.daemon.proving import prove_alone

    config = load_config()
    anyio.run(prove_alone, config)
    jobs = [name for name, job in config.jobs.items() if job.source == "file"]
    emit(
        {"ok": True, "targets": list(config.targets), "jobs": jobs},
        lambda: click.echo(
            f"{config.path}: OK (targets: {len(config.targets)}, jobs: {len(jobs)})"
        ),
    )


@click.command(epilog="Example: tidewheel reload")
@remember
def reload() -> None:
    """Apply the config file and new handler code. If either is broken, the old stays."""
    tell("reload", wire.Status, lambda _: click.echo("Reloaded."))


@click.command(epilog="Example: tidewheel status --json")
@remember
def status() -> None:
    """Say whether work is moving. Exits 1, with the cause, if it is not."""
    if not tell("status", wire.Status, _show_status).healthy:
        sys.exit(1)


def _show_status(status: wire.Status) -> None:
    word, colour = ("healthy", "green") if status.healthy else ("unhealthy", "red")
    click.secho(word + ", stopping" * status.stopping, fg=colour, bold=True)
    for label, lines in (("problem", status.problems), ("warning", status.warnings)):
        for line in lines:
            click.echo(f"{label}   {plain(line)}")
    click.echo("messages  " + ", ".join(f"{n:,} {state}" for state, n in status.messages.items()))
    click.echo(f"database  {status.database_bytes / 1e6:,.1f} MB")
    click.echo(f"daemon    {status.version}, pid {status.pid}, since {shown(status.started)}")
