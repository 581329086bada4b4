"""The jobs with which the daemon looks after its own messages."""
