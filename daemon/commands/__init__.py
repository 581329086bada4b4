"""The methods of the control socket. Importing a module here adds its own to the table."""

from tidewheel.daemon.commands import daemon, jobs, messages, sending, targets
from tidewheel.daemon.commands.table import dispatch

__all__ = ["daemon", "dispatch", "jobs", "messages", "sending", "targets"]
