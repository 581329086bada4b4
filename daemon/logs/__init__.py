"""The log. Only `logbook` imports structlog, so the command line can read files without it."""
