"""`tidewheel install` and `tidewheel completion`: setting up a host."""

import os
import stat
import sys
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from tidewheel.daemon.cli.options import emit, json_option
from tidewheel.errors import Conflict, TidewheelError

# The same steps lead to the wheel's copy and, through the link in src/, to a checkout's.
_SHIPPED = Path(__file__).resolve().parents[2] / "systemd"
_PROGRAM = "/usr/local/bin/tidewheel"
_UNITS = ("tidewheel.service", "tidewheel.socket")


@click.command(epilog="Example: sudo tidewheel install")
@click.option("--user", is_flag=True, help="A service of your own, not of the system.")
@click.option("--harden", is_flag=True, help="Add the sandbox, which binds your commands too.")
@click.option("--root", type=click.Path(path_type=Path), help="Write under this folder, not /.")
@click.option("--force", is_flag=True, help="Replace units that differ. The config never is.")
@json_option
def install(user: bool, harden: bool, root: Path | None, force: bool) -> None:
    """Write the systemd units and a first config. It starts nothing."""
    if user and harden:
        raise click.UsageError("--harden is for the system service; leave out --user")
    own = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    base = (root or Path("/")) / (os.path.abspath(own) if user else "/etc").lstrip("/")
    scope = "user" if user else "system"
    sources = {base / "systemd" / scope / unit: f"{scope}/{unit}" for unit in _UNITS}
    if not user:
        sources[base / "sysusers.d/tidewheel.conf"] = "sysusers.conf"
    if harden:
        sources[base / "systemd/system/tidewheel.service.d/hardening.conf"] = "hardening.conf"
    config = base / "tidewheel/config.toml"
    try:
        if not config.exists():
            sources[config] = f"{scope}/config.toml"
        _write({path: _filled_in(source) for path, source in sources.items()}, force)
    except OSError as error:
        advice = "; use sudo, or --user" * isinstance(error, PermissionError)
        raise TidewheelError(f"cannot write {error.filename}: {error.strerror}{advice}") from None
    if not user and (closed := _closed_to_others()):
        click.echo(
            f"warning: the service's user cannot enter {closed}, so it could not run this copy of "
            "Tidewheel; install it somewhere like /opt/tidewheel, and run this again with --force",
            err=True,
        )
    systemctl = "systemctl --user" if user else "sudo systemctl"
    steps = ["loginctl enable-linger" if user else "sudo systemd-sysusers"]
    steps += [f"{systemctl} daemon-reload", f"{systemctl} enable --now tidewheel"]
    lines = [*(f"Wrote {path}" for path in sources), "Now run:", *(f"  {s}" for s in steps)]
    emit({"written": list(map(str, sources)), "next": steps}, lambda: click.echo("\n".join(lines)))


@click.command(epilog='Example: eval "$(tidewheel completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "tidewheel", "_TIDEWHEEL_COMPLETE").source())


def _filled_in(source: str) -> str:
    """With this very interpreter. -P keeps the working folder off the import path."""
    python = sys.executable.replace("%", "%%")
    command = f'"{python}"' if " " in python else python
    return (_SHIPPED / source).read_text("utf-8").replace(_PROGRAM, f"{command} -P -m tidewheel")


def _write(contents: dict[Path, str], force: bool) -> None:
    for path, text in contents.items():
        if not force and path.exists() and path.read_text("utf-8") != text:
            raise Conflict(f"{path} exists and differs, so nothing was written; add --force")
    os.umask(0o022)  # The service's user must be able to read the config.
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


def _closed_to_others() -> Path | None:
    python = Path(sys.executable)
    folders = {*python.parents, *python.resolve().parents, *_SHIPPED.parents}
    return min((f for f in folders if not f.stat().st_mode & stat.S_IXOTH), default=None)
