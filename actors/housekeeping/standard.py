"""The jobs that exist from the first start."""

from zoneinfo import ZoneInfo

from tidewheel.actors.jobs.definition import Definition


def standard_jobs(zone: ZoneInfo) -> dict[str, Definition]:
    return {}
