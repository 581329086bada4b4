"""A greeting's templates, compiled once and filled in for one recipient at a time."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.mail.compose import Mail, Stationery
from tidewheel.errors import Invalid, describe
from tidewheel.recipients.columns import OWN_NAMES, field_name
from tidewheel.recipients.recipient import Recipient

# Of a letter's own names, only the recipient's name can be blank.
_ALWAYS_KNOWN = frozenset(OWN_NAMES) - {"name"}
_GUARDS = (nodes.If, nodes.CondExpr, nodes.Or, nodes.And, nodes.Test, nodes.For, nodes.Macro)


class MissingField(Invalid):
    """The letter would print a field that this recipient lacks."""

    def __init__(self, field: str) -> None:
        super().__init__(
            f"the field {field!r} is missing or blank; fill it in, "
            f"or write {{{{ {field} | default('...') }}}} in the template"
        )
        self.field = field


class Letter:
    """`fields` are all that the templates mention; `required` are those that nothing guards."""

    def __init__(self, greeting: Greeting, default_sender: str | None = None) -> None:
        """Reads the template files. Raises `Invalid` for whatever would fail every recipient."""
        sender = greeting.sender or default_sender
        if sender is None:
            raise Invalid("from is missing; give it in the job or in [mail]")
        self._stationery = Stationery(sender)
        self._subject = _Template("subject", greeting.subject)
        self._text = _Template("text", greeting.text_file or greeting.text or "")
        html, link = greeting.html_file or greeting.html, greeting.unsubscribe_url
        self._html = _Template("html", html) if html else None
        self._link = _Template("unsubscribe_url", link) if link else None
        templates = [t for t in (self._subject, self._text, self._html, self._link) if t]
        names = frozenset().union(*(template.names for template in templates))
        if self._link and ("token" not in self._link.names or self._link.key in self._link.names):
            raise Invalid(
                f"unsubscribe_url {link!r:.80} must say who is leaving; "
                "write it like 'https://example.com/leave/{{ token }}'"
            )
        required = frozenset().union(*(template.required for template in templates))
        if self._link is None and "unsubscribe_url" in required:
            raise Invalid("a template prints {{ unsubscribe_url }}; set that key in the job")
        self.has_token = "token" in names
        self.fields = names - _ALWAYS_KNOWN
        self.required = required - _ALWAYS_KNOWN

    def write(
        self,
        recipient: Recipient,
        *,
        occasion: str,
        day: date,
        token: str,
        key: str,
        now: int,
        to: str | None = None,
    ) -> Mail:
        """This recipient's mail, or a test copy of it for the parsed address `to`.

        Raises `Invalid`, mostly `MissingField`, for a fault that is this recipient's alone.
        """
        values = _values(recipient, occasion, day, token)
        link = None
        if self._link:
            link = values["unsubscribe_url"] = self._link.render(values)
        return self._stationery.compose(
            to=to or recipient.email,
            name=recipient.name,
            subject=self._subject.render(values),
            text=self._text.render(values),
            html=self._html.render(values) if self._html else None,
            unsubscribe_url=link,
            key=key,
            now=now,
        )

    def lacks(self, recipient: Recipient, *, occasion: str, day: date) -> tuple[str, ...]:
        """The fields for want of which `write` would fail. Seldom needs to render anything."""
        absent = self.fields - _values(recipient, occasion, day, "").keys()
        if not absent or absent & self.required:
            return tuple(sorted(absent & self.required))
        try:
            self.write(recipient, occasion=occasion, day=day, token="token", key="", now=0)
        except Invalid as error:
            return (error.field,) if isinstance(error, MissingField) else ()
        return ()


class _Absent(jinja2.StrictUndefined):
    """Cannot be printed, but can be tested and compared."""

    __slots__ = ()
    __bool__ = jinja2.Undefined.__bool__  # type: ignore[assignment]
    __eq__ = jinja2.Undefined.__eq__  # type: ignore[assignment]
    __ne__ = jinja2.Undefined.__ne__  # type: ignore[assignment]
    __hash__ = jinja2.Undefined.__hash__  # type: ignore[assignment]
    __repr__ = jinja2.StrictUndefined.__str__

    def __init__(self, hint: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(hint, *args, **kwargs)
        # Only a bare name is a field. The rest are bad attributes, with Jinja's own messages.
        if hint is None and not args and "obj" not in kwargs:
            self._undefined_exception = lambda _: MissingField(kwargs["name"])  # type: ignore[assignment]


class _Template:
    def __init__(self, key: str, source: str | Path) -> None:
        self.key = key
        self._where = f"{key}_file {source}" if isinstance(source, Path) else key
        environment = _environment(key)
        try:
            text = source.read_text("utf-8-sig") if isinstance(source, Path) else source
            tree = environment.parse(text)
            self.names = frozenset(meta.find_undeclared_variables(tree))
            self._template = environment.from_string(text)
        except (OSError, UnicodeError) as error:
            raise Invalid(f"cannot read {self._where} as UTF-8 text: {error}") from None
        except jinja2.TemplateSyntaxError as error:
            raise Invalid(f"{self._where}, line {error.lineno}: {error.message}") from None
        if not text.strip():
            raise Invalid(f"{self._where} is blank; write the letter there")
        if list(meta.find_referenced_templates(tree)):
            raise Invalid(f"{self._where} refers to another template; write it all in one")
        for name in sorted(self.names):
            if field_name(name) != name:
                raise Invalid(f"{self._where}: no field is named {name}; write {field_name(name)}")
        assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
        self.required = self.names.intersection(_unguarded(tree)) - assigned
        # Jinja would copy its chain of globals, slowly, for every mail.
        self._template.globals = {}

    def render(self, values: Mapping[str, object]) -> str:
        try:
            return self._template.render(values)
        except MissingField:
            raise
        except Exception as error:  # an expression can raise anything, given odd values
            raise Invalid(f"{self._where} cannot be filled in: {describe(error)}") from None


def _environment(key: str) -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(undefined=_Absent, autoescape=key == "html")
    # Otherwise a missing field named like one of them (range, say) would print as a function.
    environment.globals.clear()
    if key == "unsubscribe_url":
        environment.finalize = lambda value: quote(str(value), safe="")
        environment.filters["urlencode"] = str
    return environment


def _unguarded(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Name):
        yield node.name
    elif isinstance(node, nodes.Filter) and node.name in ("default", "d"):
        return
    elif not isinstance(node, _GUARDS):
        for child in node.iter_child_nodes():
            yield from _unguarded(child)


def _values(recipient: Recipient, occasion: str, day: date, token: str) -> dict[str, object]:
    given = {**recipient.fields, "name": recipient.name}
    values: dict[str, object] = {name: text for name, text in given.items() if text.strip()}
    values.update(
        email=recipient.email,
        timezone=recipient.timezone,
        token=token,
        occasion=occasion,
        occasion_date=day,
    )
    return values
