"""Connections to the source, set up so that nothing is hidden from them or held for long."""

from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

import asyncpg

from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.errors import Invalid, StorageError, describe

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_SETTINGS = {
    "application_name": "tidewheel-archival",
    "row_security": "off",  # an error, where a policy would silently hide a family's rows
    "lock_timeout": "2s",
    "idle_in_transaction_session_timeout": "30s",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # Keys travel as text, which must read back as the same values.
    "DateStyle": "ISO, YMD",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
}


async def connect(job: ArchiveTables, *, writing: bool) -> Connection:
    settings = _SETTINGS | {"TimeZone": job.date_timezone.key if job.date_timezone else "UTC"}
    if not writing:
        settings["default_transaction_read_only"] = "on"
    try:
        connection: Connection = await asyncpg.connect(
            job.source.value, timeout=20, statement_cache_size=0, server_settings=settings
        )
    except ValueError:
        # The driver's text may quote a piece of the password.
        raise Invalid(
            "the source is not a usable URL; write postgresql://user:password@host:5432/database, "
            "and percent-encode any punctuation in the password"
        ) from None
    except FAILURES as error:
        reason = job.without_password(describe(error))
        raise StorageError(f"cannot connect to {job.describe_source()}: {reason}") from None
    return connection


async def disconnect(connection: Connection) -> None:
    # Closing first sends the cancel request of a query that was abandoned.
    with suppress(*FAILURES):
        await connection.close(timeout=2)
    connection.terminate()


def row_count(status: str) -> int:
    return int(status.rpartition(" ")[2])


def explain(error: BaseException) -> str:
    """The server's message without its detail, which quotes the values of rows."""
    if isinstance(error, asyncpg.DataError):
        return f"{type(error).__name__}: a value does not suit its type"
    if isinstance(error, asyncpg.PostgresError):
        return str(error).partition("\n")[0]
    return describe(error)
