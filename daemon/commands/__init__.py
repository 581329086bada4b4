"""The methods of the control socket. Each module here adds its own to the table."""

from importlib import import_module
from pkgutil import iter_modules

from tidewheel.daemon.commands.table import dispatch

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["dispatch"]
