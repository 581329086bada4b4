"""Reads and checks config.toml."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from tidewheel import locate
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.housekeeping.standard import standard_jobs
from tidewheel.actors.jobs.call import CallJob
from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.jobs.types import check_targets, digest, read_job
from tidewheel.actors.mail.settings import MailSettings
from tidewheel.actors.reading import Reader, as_table, check_name, keys_of
from tidewheel.actors.targets.kinds import kinds_in, read_target
from tidewheel.actors.targets.settings import MailTarget, Target
from tidewheel.daemon.settings import DaemonSettings
from tidewheel.errors import Invalid, unknown
from tidewheel.wire import INLINE

if TYPE_CHECKING:
    from tidewheel.actors.greetings.letter import Letter

_SECTIONS = ("daemon", "targets", "jobs", "mail")
_NO_MAIL = "sending mail needs a [mail] table, with a host or a maildir"
_AS_IN_CRON = {"attempts": 1, "rerun": False}
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_")


@dataclass(frozen=True)
class Config:
    path: Path
    daemon: DaemonSettings
    targets: dict[str, Target]
    # The targets that jobs hold themselves, each named INLINE and the job's name.
    inline: dict[str, Target]
    jobs: dict[str, Definition]
    mail: MailSettings | None
    letters: dict[str, "Letter"]
    secret_variables: frozenset[str]

    def environment(self) -> dict[str, str]:
        """What children start with. They can reach this daemon, but not its secrets."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self.secret_variables and not name.startswith(_SYSTEMD_VARIABLES)
        }
        return inherited | {"TIDEWHEEL_SOCKET": str(self.daemon.socket)}


def load(path: str | os.PathLike[str]) -> Config:
    document = locate.read_toml(path)
    try:
        return _build(Path(os.path.abspath(path)), document)
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None


def _build(path: Path, document: dict[str, object]) -> Config:
    for section in document.keys() - set(_SECTIONS):
        raise Invalid(unknown("section", section, _SECTIONS))
    reader = Reader(path.parent)
    daemon = reader.read(DaemonSettings, document.get("daemon", {}), "daemon")
    targets = {
        check_name("target", name): read_target(reader, table, f"targets.{name}")
        for name, table in as_table(document.get("targets", {}), "targets").items()
    }
    for name, target in targets.items():
        if target.on_failure is not None and target.on_failure not in targets:
            problem = unknown("target", target.on_failure, targets)
            raise Invalid(f"targets.{name}.on_failure: {problem}")
    inline: dict[str, Target] = {}
    jobs = standard_jobs(daemon.timezone)
    for name, table in as_table(document.get("jobs", {}), "jobs").items():
        table = as_table(table, f"jobs.{name}")
        if name in jobs:
            raise Invalid(f"jobs.{name}: that is a standard job, which takes no settings")
        if table.get("type", "call") == "call" and kinds_in(table):
            jobs[name], own = _with_inline_target(reader, name, table, daemon.timezone)
            inline[INLINE + name] = own
            check_targets(jobs[name], {*targets, INLINE + name})
        else:
            jobs[name] = read_job(reader, name, table, "file", daemon.timezone)
            check_targets(jobs[name], targets)
    mail = reader.read(MailSettings, document["mail"], "mail") if "mail" in document else None
    for name, target in (targets | inline).items():
        if isinstance(target, MailTarget) and mail is None:
            raise Invalid(f"{place_of(name)}.mail: {_NO_MAIL}")
    letters = {
        name: _letter(name, definition.job, mail)
        for name, definition in jobs.items()
        if isinstance(definition.job, Greeting)
    }
    secret_variables = frozenset(reader.secret_variables)
    return Config(path, daemon, targets, inline, jobs, mail, letters, secret_variables)


def place_of(target: str) -> str:
    """The table of the file that defines a target."""
    job = target.removeprefix(INLINE)
    return f"targets.{target}" if job == target else f"jobs.{job}"


def _letter(name: str, job: Greeting, mail: MailSettings | None) -> "Letter":
    from tidewheel.actors.greetings.letter import Letter

    try:
        if mail is None:
            raise Invalid(_NO_MAIL)
        return Letter(job, mail.sender)
    except Invalid as error:
        raise Invalid(f"jobs.{name}: {error}") from None


def _with_inline_target(
    reader: Reader, name: str, table: dict[str, Any], zone: ZoneInfo
) -> tuple[Definition, Target]:
    if "targets" in table:
        raise Invalid(f"jobs.{name}: give either targets or {kinds_in(table)[0]}, not both")
    job_keys = {"type", *keys_of(CallJob)}
    own = {key: value for key, value in table.items() if key not in job_keys}
    target = read_target(reader, _AS_IN_CRON | own, f"jobs.{name}", beside=job_keys)
    rest = {key: value for key, value in table.items() if key in job_keys}
    definition = read_job(reader, name, rest | {"targets": [INLINE + name]}, "file", zone)
    written = rest | {target.kind: target.describe()}
    return dataclasses.replace(definition, written=written, digest=digest(table)), target
