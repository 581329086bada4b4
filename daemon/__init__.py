"""The process: command line, configuration, control socket, supervision tree, logging."""
