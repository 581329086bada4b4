"""The command line. A command's module is imported only when it is used, to start quickly."""

import sys
from importlib import import_module

import click

from tidewheel.daemon.cli.options import remember
from tidewheel.daemon.cli.text import plain
from tidewheel.errors import NoDaemon, TidewheelError

_MODULES = {
    "serve": "service",
    "check": "service",
    "reload": "service",
    "status": "service",
    "send": "sending",
    "message": "messages",
    "target": "targets",
    "job": "jobs",
    "recipients": "recipients",
    "greeting": "greetings",
    "tables": "tables",
    "when": "calendar",
    "logs": "logs",
    "top": "top",
    "metrics": "service",
    "backup": "backups",
    "restore": "backups",
    "resume": "backups",
    "install": "install",
    "completion": "install",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            from tidewheel.errors import unknown

            if ctx.resilient_parsing:
                return None
            if cmd_name in ("cancel", "show", "list", "wait"):
                ctx.fail(f"unknown command {cmd_name!r}; did you mean 'message {cmd_name}'?")
            ctx.fail(unknown("command", cmd_name, _MODULES))
        found: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        return found


@click.group(
    "tidewheel",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""Example: tidewheel send transfers '{"id": 7}' --in 15m""",
)
@remember
@click.version_option(package_name="tidewheel", message="tidewheel %(version)s")
def cli() -> None:
    """Delayed messages, scheduled jobs, local-time greetings and table archival."""


def main() -> None:
    try:
        cli(prog_name="tidewheel")
    except TidewheelError as error:
        from tidewheel.daemon.systemd import is_journal

        priority = "<3>" if is_journal(2) else ""
        for line in f"tidewheel: {plain(str(error), lines=True)}".split("\n"):
            click.echo(priority + line, err=True)
        sys.exit(3 if isinstance(error, NoDaemon) else 2 if error.kind == "invalid" else 1)
