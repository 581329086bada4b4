"""Commands about the daemon itself."""

import sys
from typing import TYPE_CHECKING

import click

from tidewheel import wire
from tidewheel.daemon.cli.options import config_option, emit, json_option, remember, tell
from tidewheel.daemon.cli.reaching import config_path, patience
from tidewheel.daemon.cli.text import plain, shown
from tidewheel.daemon.reports import Health, Metrics
from tidewheel.times import SECOND, parse_duration
from tidewheel.wording import counted

if TYPE_CHECKING:
    from tidewheel.daemon.config import Config

_timeout = click.option(
    "--timeout", default="10s", metavar="DURATION", help="Exit 3 after this long. Default: 10s."
)


def load_config() -> "Config":
    from tidewheel.daemon.config import load

    path = config_path()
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
@_timeout
@remember
def status(timeout: str) -> None:
    """Say whether work is moving. Exits 1, with the cause, if it is not."""
    with patience(parse_duration(timeout) / SECOND):
        found = tell("status", Health, _show_status)
    if not found.healthy:
        sys.exit(1)


@click.command(epilog="Example: tidewheel metrics | grep tidewheel_messages")
@_timeout
@remember
def metrics(timeout: str) -> None:
    """Print the metrics, in Prometheus's text format."""
    with patience(parse_duration(timeout) / SECOND):
        tell("metrics", Metrics, lambda found: click.echo(found.text, nl=False))


def _show_status(status: Health) -> None:
    word, colour = ("healthy", "green") if status.healthy else ("unhealthy", "red")
    click.secho(word + ", stopping" * status.stopping, fg=colour, bold=True)
    for label, lines in (("problem", status.problems), ("warning", status.warnings)):
        for line in lines:
            click.echo(f"{label}   {plain(line)}")
    if status.held:
        for name, count in status.held.messages.items():
            click.echo(f"overdue   {counted(count, 'message')} for {plain(name)}")
        for name, since in status.held.jobs.items():
            click.echo(f"overdue   the job {name}, since {shown(since)}")
    click.echo("messages  " + ", ".join(f"{n:,} {state}" for state, n in status.messages.items()))
    click.echo(f"database  {status.database_bytes / 1e6:,.1f} MB")
    click.echo(f"daemon    {status.version}, pid {status.pid}, since {shown(status.started)}")
