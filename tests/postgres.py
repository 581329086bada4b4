"""A throwaway PostgreSQL on a Unix socket, for the tests and the benchmarks."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_HASTY = ["fsync=off", "full_page_writes=off", "shared_buffers=32MB", "autovacuum=off"]


def binaries() -> Path | None:
    """The folder of initdb and postgres. Debian keeps them off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parts[-3]), default=None)
    return newest.parent if newest else None


@dataclass(frozen=True)
class Server:
    folder: Path  # holds the socket, the log and the data

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgresql://{user}@/{database}?host={self.folder}"


@contextmanager
def postgres(*, durable: bool = False) -> Iterator[Server]:
    """Run a server that trusts its socket. With `durable`, every setting is the default."""
    if (tools := binaries()) is None:
        raise RuntimeError("PostgreSQL's binaries are not installed")
    with tempfile.TemporaryDirectory(prefix="tidewheel-pg-") as name:
        folder, account = Path(name), {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        data = folder / "data"
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8"]
        subprocess.run(
            [tools / "initdb", *options, "--locale=C", data],
            check=True,
            stdout=subprocess.DEVNULL,
            cwd=folder,
            **account,
        )
        settings = ["listen_addresses=", *([] if durable else _HASTY)]
        command = [tools / "postgres", "-D", data, "-k", folder, *(f"--{s}" for s in settings)]
        with (
            open(folder / "log", "wb") as log,
            subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, **account) as process,
        ):
            try:
                while subprocess.run([tools / "pg_isready", "-q", "-h", folder]).returncode:
                    if process.poll() is not None:
                        raise RuntimeError((folder / "log").read_text())
                    time.sleep(0.02)
                yield Server(folder)
            finally:
                process.send_signal(signal.SIGQUIT)
