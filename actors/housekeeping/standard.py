"""The jobs that exist from the first start."""

from typing import Any
from zoneinfo import ZoneInfo

from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.jobs.types import read_job
from tidewheel.actors.reading import Reader

_TABLES: dict[str, dict[str, Any]] = {
    "standard-archive-edited": {
        "type": "archive-messages",
        "cron": "10 3 * * *",
        "edited": True,
        "enabled": False,
    },
    "standard-delete": {"type": "delete-messages", "cron": "20 3 * * *"},
    "standard-recover": {"type": "recover-messages", "cron": "40 3 * * *"},
}


def standard_jobs(zone: ZoneInfo) -> dict[str, Definition]:
    return {
        name: read_job(Reader(), name, table, "standard", zone) for name, table in _TABLES.items()
    }
