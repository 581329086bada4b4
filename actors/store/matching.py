"""Rules and filters as SQL. Every value is bound, and compared as plain text."""

from collections.abc import Iterable
from typing import NamedTuple

from tidewheel.actors.rules import HEADER, Condition, Filter, Rules


class Clause(NamedTuple):
    sql: str
    values: tuple[object, ...] = ()


def all_of(clauses: Iterable[Clause]) -> Clause:
    return _join(" AND ", list(clauses), "1")


def any_of(clauses: Iterable[Clause]) -> Clause:
    return _join(" OR ", list(clauses), "0")


def negated(clause: Clause) -> Clause:
    return Clause(f"({clause.sql}) IS NOT TRUE", clause.values)


def matching_rules(rules: Rules) -> Clause:
    return any_of(all_of(map(_condition, rule)) for rule in rules or [[]])


def matching_filter(wanted: Filter) -> Clause:
    columns = {"target": wanted.target, "key": wanted.key, "job": wanted.job, "run": wanted.run}
    clauses = [Clause(f"{name} = ?", (v,)) for name, v in columns.items() if v is not None]
    if wanted.state:
        # One of five known words. As a literal, it lets the partial indexes serve.
        clauses.append(Clause(f"state = '{wanted.state}'"))
    return all_of([*clauses, *map(_condition, wanted.where)])


def _condition(condition: Condition) -> Clause:
    test = "{} = ?" if condition.contains is None else "instr({}, ?) > 0"
    value = condition.equals if condition.contains is None else condition.contains
    if not condition.field.startswith(HEADER):
        return Clause(test.format(condition.field), (value,))
    return Clause(
        f"EXISTS (SELECT 1 FROM json_each(headers) h WHERE h.key = ? AND {test.format('h.value')})",
        (condition.field.removeprefix(HEADER), value),
    )


def _join(word: str, clauses: list[Clause], empty: str) -> Clause:
    sql = word.join(f"({clause.sql})" for clause in clauses) or empty
    return Clause(sql, tuple(value for clause in clauses for value in clause.values))
