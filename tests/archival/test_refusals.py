"""Whatever would make a move unsafe or wrong is refused before a row moves, with the mend."""

import subprocess
import sys

import pytest

from tests.archival.databases import HISTORY, NOTES, Database
from tidewheel.actors.archival.settings import Child
from tidewheel.actors.archival.tables import archive, plan
from tidewheel.actors.settings import Secret
from tidewheel.errors import Invalid, StorageError

CASCADE = "REFERENCES work (id) ON DELETE CASCADE"


async def refusal(db, **changes):
    before = await db.ids()
    with pytest.raises(Invalid) as planned:
        await plan(db.job(**changes), db.context)
    with pytest.raises(Invalid) as run:
        await archive(db.job(**changes), db.context)
    assert str(planned.value) == str(run.value)
    assert (await db.ids(), await db.has_archive()) == (before, False)
    return str(run.value)


async def test_bad_names_and_conditions_are_refused(db):
    await db.fill(3)
    await db.run("CREATE VIEW recent AS SELECT * FROM work; CREATE TABLE log (resolved_at {date})")
    for changes, expected in [
        ({"table": "wrok"}, "unknown table 'wrok'; did you mean 'work'?"),
        ({"table": "recent"}, "not an ordinary"),
        ({"table": "log", "children": ()}, "no primary key"),
        ({"date_column": "resolved"}, "did you mean 'resolved_at'?"),
        ({"date_column": "id"}, "set date_format"),
        ({"key": "body"}, "CREATE UNIQUE INDEX"),
        ({"children": (Child(table="history", column="workid"),)}, "did you mean 'work_id'?"),
        ({"children": (Child(table="history", column=("id", "work_id")),)}, "one column for each"),
        ({"children": (NOTES,)}, "unknown parent 'history'"),
        ({"children": (HISTORY, HISTORY)}, "in the family twice"),
        ({"where": "status = = 1"}, "not a condition"),
        ({"where": "\"stauts\" <> 'Open'"}, "stauts"),
        ({"where": "1 = 1) OR (1 = 1"}, "not a condition"),
        ({"where": "1 = 1; DELETE FROM work"}, "not a condition"),
    ]:
        assert expected in await refusal(db, **changes)


async def test_an_unlisted_table_that_cascades_is_refused_by_its_constraint(db):
    await db.fill(3)
    await db.run(
        f"CREATE TABLE bills (work_id int, CONSTRAINT owed FOREIGN KEY (work_id) {CASCADE})"
    )
    text = await refusal(db)
    assert all(part in text for part in ('"owed"', '"bills"', "add that table to `children`"))


async def test_a_parent_table_that_cascades_to_itself_is_refused(db):
    await db.fill(3)
    await db.run(f"ALTER TABLE work ADD duplicate_of bigint CONSTRAINT twin {CASCADE}")
    assert '"twin"' in await refusal(db)


async def test_a_link_without_an_index_is_refused_with_a_statement_that_mends_it(db):
    await db.fill(3)
    await db.run("DROP INDEX notes_history; CREATE INDEX few ON notes (history_id) WHERE id < 5")
    await db.run((await refusal(db)).partition("run: ")[2])
    assert (await archive(db.job(), db.context)).processed == 15


async def test_a_key_with_nulls_is_refused(db):
    await db.fill(3)
    await db.run("ALTER TABLE work ADD code int; CREATE UNIQUE INDEX code ON work (code)")
    assert "'code' of 'work' can be null" in await refusal(db, key="code")


async def test_a_delete_trigger_must_be_allowed_by_name(db):
    await db.fill(3)
    await db.run("CREATE TABLE gone (id bigint)")
    record = "INSERT INTO gone VALUES (old.id);"
    body = f"BEGIN {record} END"
    if db.kind == "postgres":
        await db.run(f"""
            CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN {record} RETURN old; END'""")
        body = "EXECUTE FUNCTION f()"
    await db.run(f'CREATE TRIGGER "on update" AFTER DELETE ON history FOR EACH ROW {body}')

    assert "add 'on update' to allow_triggers" in await refusal(db)
    assert (await archive(db.job(allow_triggers=("on update",)), db.context)).status == "green"
    assert len(await db.ids("gone")) == 6


async def test_an_archive_that_is_the_source_is_refused(db):
    await db.fill(3)
    assert "source" in await refusal(db, into="app.db" if db.kind == "sqlite" else "public")


async def test_sqlite_sources_that_cannot_be_archived_are_refused(lite):
    await lite.fill(3)
    (lite.folder / "tidewheel.db").symlink_to("app.db")
    assert "daemon's own database" in await refusal(lite, source=Secret("app.db"))
    (lite.folder / "tidewheel.db").unlink()
    (lite.folder / "notes.txt").write_text("not a database, but long enough to look like one" * 9)
    assert "not a SQLite database" in await refusal(lite, source=Secret("notes.txt"))
    assert "not a folder" in await refusal(lite, into="notes.txt/old")
    assert "not a file" in await refusal(lite, source=Secret("missing.db"))
    assert not (lite.folder / "missing.db").exists()


async def test_an_untyped_link_that_holds_keys_as_text_is_refused(lite):
    await lite.fill(3)
    await lite.run(
        "CREATE TABLE tags (w); CREATE INDEX w ON tags (w); INSERT INTO tags VALUES ('1')"
    )
    assert "CAST" in await refusal(lite, children=(Child(table="tags", column="w"),))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("CREATE TABLE special (more int) INHERITS (history)", "special inherits"),
        ("CREATE RULE soft AS ON DELETE TO work DO INSTEAD NOTHING", "'soft'"),
        ("ALTER TABLE notes ALTER history_id TYPE text", "columns of the same type"),
    ],
)
async def test_postgres_tables_whose_deletes_would_go_wrong_are_refused(pg, change, expected):
    await pg.fill(3)
    await pg.run(change)
    assert expected in await refusal(pg)


async def test_a_role_that_cannot_see_or_delete_every_row_is_refused(pg):
    await pg.fill(3)
    await pg.run("CREATE ROLE clerk LOGIN")
    source = Secret(pg.source.replace("postgres@", "clerk@"))
    assert "GRANT SELECT, UPDATE, DELETE" in await refusal(pg, source=source)
    await pg.run(
        "GRANT ALL ON work, history, notes TO clerk; ALTER TABLE notes ENABLE ROW LEVEL SECURITY"
    )
    assert "BYPASSRLS" in await refusal(pg, source=source)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"before": None}, "exactly one of"),
        ({"older_than": 1}, "exactly one of"),
        ({"workers": 0}, "between 1 and 64"),
        ({"wave_timeout": 0}, "at least 10ms"),
        ({"into": " "}, "must not be empty"),
        ({"source": Secret("mysql://me:hunter2@db/app")}, "or a postgresql:// URL"),
    ],
)
def test_bad_settings_are_refused(tmp_path, changes, expected):
    with pytest.raises(Invalid, match=expected) as error:
        Database(tmp_path, "app.db").job(**changes)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db:5432/app",
        "postgresql://me:hun/t?e@r2@db:5432/app",
        "postgresql://db:5432/app?user=me&password=hun@ter2",
    ],
)
def test_a_source_is_shown_without_its_password(tmp_path, url):
    job = Database(tmp_path, url).job()
    assert job.describe_source() == "postgresql://db:5432/app"
    assert "hun" not in repr(job)


async def test_a_failure_to_connect_does_not_show_the_password(tmp_path):
    database = Database(tmp_path, f"postgresql://me:hunter2@/app?host={tmp_path}")
    with pytest.raises(StorageError, match="cannot connect") as error:
        await plan(database.job(), database.context)
    assert "hunter2" not in str(error.value)


async def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    database = Database(tmp_path, f"postgresql:///app?host={tmp_path}")
    with pytest.raises(Invalid, match=r"tidewheel\[postgres\]"):
        await plan(database.job(), database.context)


def test_the_driver_is_not_imported_until_it_is_used():
    code = "import sys, tidewheel.actors.archival.tables; print('asyncpg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("link", "kind"), [("subject_id", "subject_type"), ("object_id", "content_type_id")]
)
async def test_a_link_that_may_lead_to_other_tables_is_refused(db, link, kind):
    await db.fill(3)
    await db.run(f"""
        CREATE TABLE comments (id {{serial}}, {kind} text, {link} bigint);
        CREATE INDEX comments_link ON comments ({link})""")
    assert kind in await refusal(db, children=(Child(table="comments", column=link),))
    declared = Child(table="comments", column=link, references="id")
    assert (await plan(db.job(children=(declared,)), db.context)).families == 3
