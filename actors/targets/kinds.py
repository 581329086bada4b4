"""Every kind of target. The key that a target's table holds tells its kind."""

from collections.abc import Mapping, Set
from pkgutil import resolve_name
from typing import Any

from tidewheel.actors.reading import Reader, as_table, keys_of
from tidewheel.actors.targets.runner import Runner, Site
from tidewheel.actors.targets.settings import (
    CommandTarget,
    MailTarget,
    PythonTarget,
    Target,
    UrlTarget,
)
from tidewheel.errors import Invalid, unknown

# Runners are named, not imported, so that a daemon loads only the libraries that it uses.
KINDS: dict[type[Target], str] = {
    CommandTarget: "tidewheel.actors.targets.command:CommandRunner",
    PythonTarget: "tidewheel.actors.targets.python:PythonRunner",
    UrlTarget: "tidewheel.actors.targets.url:UrlRunner",
    MailTarget: "tidewheel.actors.targets.mail:MailRunner",
    Target: "tidewheel.actors.targets.built_in:BuiltInRunner",
}
_CHOICES = {kind.kind: kind for kind in KINDS if kind is not Target}


def kinds_in(table: Mapping[str, Any]) -> list[str]:
    return [kind for kind in _CHOICES if {kind, f"{kind}_env", f"{kind}_file"} & table.keys()]


def read_target(
    reader: Reader, table: object, where: str, beside: Set[str] = frozenset()
) -> Target:
    """`beside` holds other keys of the same table, which a misspelt one may have meant."""
    table = as_table(table, where)
    named = kinds_in(table)
    known = {key for kind in KINDS for key in keys_of(kind)}
    for key in table:
        if key not in known and key.removesuffix("_env").removesuffix("_file") not in known:
            raise Invalid(f"{where}: {unknown('key', key, known | beside)}")
    if len(named) != 1:
        found = f"it has {' and '.join(named)}" if named else "it has none"
        raise Invalid(f"{where}: a target needs exactly one of {', '.join(_CHOICES)}; {found}")
    return reader.read(_CHOICES[named[0]], table, where)


def make_runner(name: str, target: Target, site: Site) -> Runner[Any]:
    runner: Runner[Any] = resolve_name(KINDS[type(target)])(name, target, site)
    return runner
