"""`tidewheel tables`."""

import sys

import click

from tidewheel.actors.archival.results import Audit, Plan, Released, Restored
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.options import remember, tell
from tidewheel.daemon.cli.text import plain


@click.group(epilog="Example: tidewheel tables plan old-cases")
def tables() -> None:
    """Plan and audit an archive-tables job, and put rows back."""


@tables.command(epilog="Example: tidewheel tables plan old-cases")
@click.argument("name")
@remember
def plan(name: str) -> None:
    """Run the job's checks and count what it would move. Nothing is written."""
    tell("tables.plan", Plan, _show_plan, name=name)


@tables.command(epilog="Example: tidewheel tables verify old-cases")
@click.argument("name")
@remember
def verify(name: str) -> None:
    """Count the archive against its batch records. Exits 1 if they differ."""
    sys.exit(not tell("tables.verify", Audit, _show_audit, name=name).ok)


@tables.command(epilog="Example: tidewheel tables restore old-cases --key 17")
@click.argument("name")
@click.option(
    "--key", required=True, multiple=True, help="The parent's key. Repeat it for each column."
)
@click.option("--release", is_flag=True, help="Let later runs take this restored family again.")
@remember
def restore(name: str, key: tuple[str, ...], release: bool) -> None:
    """Put an archived family back. Later runs leave it alone until it is released."""
    if release:
        tell("tables.release", Released, _show_released, name=name, key=key)
    else:
        tell("tables.restore", Restored, _show_restored, name=name, key=key)


def _show_plan(planned: Plan) -> None:
    layout.fields({"source": planned.source, "into": planned.into, "cutoff": planned.cutoff})
    click.echo("checks passed")
    layout.block("\n".join(planned.checks))
    layout.table(
        ("period", "table", "rows"),
        [(each.period, each.table, f"{each.rows:,}") for each in planned.periods],
        empty="Nothing is due.",
    )
    click.echo(f"Would move: rows {planned.rows:,}, families {planned.families:,}")
    for each in planned.staying:
        click.echo(f"Would stay: families {each.families:,} ({plain(each.reason)})")


def _show_audit(audit: Audit) -> None:
    layout.fields(
        {
            "batches": f"{audit.batches:,}",
            "rows": f"{audit.rows:,}",
            "unsettled": f"{audit.unsettled:,}; the next run settles them"
            if audit.unsettled
            else None,
        }
    )
    click.echo("The archive matches its records." if audit.ok else "problems")
    for problem in audit.problems:
        layout.block(problem)


def _show_restored(restored: Restored) -> None:
    rows = ", ".join(f"{table} {count:,}" for table, count in restored.rows.items())
    click.echo(plain(f"Restored {','.join(restored.key)} from {restored.period} (rows: {rows})"))
    click.echo("Later runs leave it alone, until you repeat this command with --release.")


def _show_released(released: Released) -> None:
    click.echo(plain(f"Released {','.join(released.key)}; the next run may archive it again."))
