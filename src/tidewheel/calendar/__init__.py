"""Pure calendar arithmetic: no clock and no I/O."""
