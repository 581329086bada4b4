"""Every type of job, and reading one from its table."""

import hashlib
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.housekeeping import settings as housekeeping
from tidewheel.actors.jobs.call import CallJob
from tidewheel.actors.jobs.definition import Definition, Job, Source
from tidewheel.actors.reading import Reader, check_name, is_name, without_secrets
from tidewheel.actors.rules import Rules
from tidewheel.errors import Invalid, unknown

# Each type, with the function that does its work if the daemon does that itself.
TYPES: dict[type[Job], str | None] = {
    CallJob: None,
    ArchiveTables: "tidewheel.actors.archival.tables:perform",
    housekeeping.ArchiveMessages: "tidewheel.actors.housekeeping.archive:perform",
    housekeeping.DeleteMessages: "tidewheel.actors.housekeeping.delete:perform",
    housekeeping.RestartMessages: "tidewheel.actors.housekeeping.restart:perform",
    housekeeping.RecoverMessages: "tidewheel.actors.housekeeping.recover:perform",
    Greeting: None,
}
_BY_NAME = {str(kind.__struct_config__.tag): kind for kind in TYPES}


def read_job(
    reader: Reader, name: str, table: dict[str, Any], source: Source, zone: ZoneInfo
) -> Definition:
    where = f"jobs.{check_name('job', name)}"
    settings = dict(table)
    kind = _BY_NAME.get(str(settings.pop("type", "call")))
    if kind is None:
        raise Invalid(f"{where}.type: {unknown('type', str(table['type']), _BY_NAME)}")
    if source == "socket" and not kind.over_socket:
        raise Invalid(f"{where}: a job of type {table['type']} can only come from the config file")
    job = reader.read(kind, settings, where)
    if job.timezone is None:
        job = msgspec.structs.replace(job, timezone=zone)
    written = without_secrets(kind, table)
    if isinstance(job, ArchiveTables):
        written["source"] = job.describe_source()
    return Definition(name, job, source, written, digest(table))


def digest(table: dict[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(table, order="sorted")).hexdigest()[:24]


def check_targets(definition: Definition, targets: Collection[str]) -> None:
    job = definition.job
    called = job.targets if isinstance(job, CallJob) else []
    for key, name in [*(("targets", name) for name in called), ("on_failure", job.on_failure)]:
        if name is not None and name not in targets:
            raise Invalid(f"jobs.{definition.name}.{key}: {unknown('target', name, targets)}")
    if isinstance(job, housekeeping.ArchiveMessages):
        _check_spelling(definition.name, job.rules, targets)


def _check_spelling(job: str, rules: Rules, targets: Collection[str]) -> None:
    """What a misspelt rule fails to keep is deleted. Other names may be targets that have left."""
    for name in (c.equals for rule in rules for c in rule if c.field == "target" and c.equals):
        if name not in targets and is_name(name) and get_close_matches(name, targets, cutoff=0.8):
            raise Invalid(
                f"jobs.{job}.rules: {unknown('target', name, targets)} "
                "For a target that has left the config, use contains"
            )
