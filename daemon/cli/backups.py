"""`tidewheel backup`, `restore` and `resume`."""

import hashlib
import os
import tempfile
import time
from pathlib import Path
from typing import IO, BinaryIO

import click

from tidewheel.actors.disk import sync
from tidewheel.daemon.cli.options import ask, config_option, emit, json_option, remember, tell
from tidewheel.daemon.cli.reaching import config_path, state_folder
from tidewheel.daemon.reports import Chunk, Copy, Health
from tidewheel.errors import Conflict, StorageError


@click.command(epilog="Example: tidewheel backup /srv/backups/tidewheel-monday.db")
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE, once the new copy is whole.")
@remember
def backup(file: Path, force: bool) -> None:
    """Write a consistent copy of the database to FILE, while the daemon runs."""
    if os.path.lexists(file) and not force:
        raise Conflict(f"{file} exists; choose another name, or add --force to replace it")
    if os.path.exists(file) and (not file.is_file() or os.path.exists(f"{file}-wal")):
        raise Conflict(f"{file} is a database in use, or not a plain file; choose another name")
    try:
        with tempfile.TemporaryDirectory(".part", f".{file.name}.", file.parent) as folder:
            part = Path(folder, file.name)
            part.touch(0o600)
            with part.open("wb") as out:
                copy = _fetch(out)
            sync(part)
            part.replace(file)
        sync(file.parent)
    except OSError as error:
        raise StorageError(f"{file} cannot be written: {error.strerror}") from None
    emit(copy, lambda: click.echo(f"Wrote {file} ({copy.bytes / 1e6:,.1f} MB)"))


@click.command(epilog="Example: tidewheel restore monday.db --config /etc/tidewheel/config.toml")
@click.argument("file", type=click.File("rb"))
@config_option
@json_option
def restore(file: BinaryIO) -> None:
    """Put a backup in place of a stopped daemon's database, which is kept aside."""
    from tidewheel.actors.store.backup import restore
    from tidewheel.actors.store.database import FILE_NAME
    from tidewheel.daemon.premises import lock

    if not config_path():
        raise click.UsageError("name the daemon's config file with --config or TIDEWHEEL_CONFIG")
    database = state_folder() / FILE_NAME
    try:
        with lock(database.parent):
            aside = restore(file, database, time.time_ns() // 1000)
    except Conflict:
        raise Conflict(f"a daemon is running on {database.parent}; stop it first") from None
    except OSError as error:
        raise StorageError(f"{database} cannot be written: {error.strerror}") from None

    def show() -> None:
        click.echo(f"Restored {database}" + (f"; the old one is in {aside}" if aside else ""))
        click.echo("The daemon will start held. See `tidewheel status`, then `tidewheel resume`.")

    emit({"database": str(database), "replaced": aside and str(aside)}, show)


@click.command(epilog="Example: tidewheel resume")
@remember
def resume() -> None:
    """Let a daemon that started on a backup begin work, with all that is overdue."""
    tell("resume", Health, lambda _: click.echo("Resumed."))


def _fetch(out: IO[bytes]) -> Copy:
    from tidewheel.daemon.cli.progress import progress_bar

    digest = hashlib.sha256()
    with progress_bar("Copying", in_bytes=True) as show:
        copy = ask("backup", Copy)
        while data := ask("backup.read", Chunk, offset=out.tell()).data:
            out.write(data)
            digest.update(data)
            show(out.tell(), copy.bytes)
    if digest.hexdigest() != copy.sha256:
        raise StorageError("the copy changed on its way here, so it was not kept; try again")
    return copy
