"""The settings of an `archive-tables` job."""

import re
from typing import Literal
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from tidewheel.actors.jobs.definition import Job
from tidewheel.actors.settings import Age, Duration, Instant, Rate, Secret, Settings
from tidewheel.errors import Invalid
from tidewheel.times import MILLISECOND, MINUTE, SECOND, format_duration

Partition = Literal["day", "month", "year"]
DateFormat = Literal["unix", "unix-ms", "julian"]

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
_PASSWORD_OPTION = re.compile(r"password\s*=\s*([^&\s]+)", re.IGNORECASE)


def names(columns: str | tuple[str, ...]) -> tuple[str, ...]:
    """A setting that is one name or a list of them, as a list."""
    return (columns,) if isinstance(columns, str) else columns


class Child(Settings, frozen=True, kw_only=True):
    """A table whose rows belong to a row of `parent`, by default the job's own table."""

    table: str
    column: str | tuple[str, ...]
    parent: str | None = None
    references: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not names(self.column):
            raise Invalid(f"the child {self.table!r} needs a column that links it to its parent")


class ArchiveTables(Job, frozen=True, kw_only=True, tag="archive-tables"):
    """Moves the old families of a live database into an archive."""

    source: Secret
    into: str
    table: str
    key: str | tuple[str, ...] = ()
    date_column: str
    date_timezone: ZoneInfo | None = None
    date_format: DateFormat | None = None
    older_than: Age | None = None
    before: Instant | None = None
    where: str | None = None
    children: tuple[Child, ...] = ()
    allow_triggers: tuple[str, ...] = ()
    partition: Partition = "month"
    workers: int = 2
    wave_timeout: Duration = Duration(10 * MINUTE)
    max_run_time: Duration | None = None
    max_lock: Duration = Duration(150 * MILLISECOND)
    batch_rows: int = 100_000
    rate: Rate | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.older_than is None) == (self.before is None):
            raise Invalid(
                "give exactly one of older_than = '365d' and before = '2022-01-01T00:00:00Z'"
            )
        texts = {key: getattr(self, key) for key in ("into", "table", "date_column", "where")}
        for key, text in {"source": self.source.value, **texts}.items():
            if text is not None and (not text.strip() or "\0" in text):
                raise Invalid(f"{key} must not be empty or hold a NUL character")
        if not self.is_postgres and (
            _URL.match(self.source.value) or _PASSWORD_OPTION.search(self.source.value)
        ):
            raise Invalid("source must be the path of a SQLite file, or a postgresql:// URL")
        if _URL.match(self.into):
            raise Invalid("into must not be a URL: name a folder (SQLite) or a schema (PostgreSQL)")
        if not 1 <= self.workers <= 64:
            raise Invalid(f"workers is {self.workers}; it must be between 1 and 64")
        if self.batch_rows < 1:
            raise Invalid(f"batch_rows is {self.batch_rows}; it must be at least 1")
        for key in ("wave_timeout", "max_run_time", "max_lock"):
            duration = getattr(self, key)
            if duration is not None and duration < 10 * MILLISECOND:
                raise Invalid(f"{key} is {format_duration(duration)}; it must be at least 10ms")

    @property
    def is_postgres(self) -> bool:
        return self.source.value.startswith(("postgresql://", "postgres://"))

    def describe_source(self) -> str:
        """The source without its credentials and options, safe to show."""
        if not self.is_postgres:
            return self.source.value
        scheme, _, rest = self.source.value.partition("://")
        # Not urlsplit: it takes a password with an unescaped "/" or "?" for part of the path.
        address = _PASSWORD_OPTION.sub("", rest).rpartition("@")[2].partition("?")[0]
        return f"{scheme}://{address}"

    def without_password(self, text: str) -> str:
        """`text`, which a driver wrote, with any password of the source blanked out."""
        credentials = self.source.value.partition("://")[2].rpartition("@")[0]
        for password in credentials.partition(":")[2], *_PASSWORD_OPTION.findall(self.source.value):
            if password:
                text = text.replace(password, "***").replace(unquote(password), "***")
        return text

    def cutoff(self, now: int) -> int:
        """Rows dated before this instant are due. It is rounded down to a whole second."""
        instant = now - (self.older_than or 0) if self.before is None else self.before
        return instant // SECOND * SECOND
