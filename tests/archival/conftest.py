import os
import uuid
from contextlib import asynccontextmanager

import asyncpg
import pytest

from tests.archival.databases import Postgres, Sqlite
from tests.postgres import binaries, postgres
from tidewheel.actors.archival.postgres.backend import Postgres as PostgresBackend
from tidewheel.actors.archival.sqlite.backend import Sqlite as SqliteBackend


@pytest.fixture(scope="session")
def postgres_server():
    if binaries() is None:
        reason = "PostgreSQL's binaries (initdb, postgres) are not installed"
        if os.environ.get("TIDEWHEEL_REQUIRE_ALL") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    with postgres() as server:
        yield server


@pytest.fixture
def server_or_none(kind, request):
    return request.getfixturevalue("postgres_server") if kind == "postgres" else None


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
async def db(server_or_none, tmp_path):
    """An empty database of each kind in turn."""
    async with _database(server_or_none, tmp_path) as database:
        yield database


@pytest.fixture
async def lite(tmp_path):
    async with _database(None, tmp_path) as database:
        yield database


@pytest.fixture
async def pg(postgres_server, tmp_path):
    async with _database(postgres_server, tmp_path) as database:
        yield database


@asynccontextmanager
async def _database(server, folder):
    if server is None:
        database = Sqlite(folder)
        yield database
        database.connection.close()
        return
    name = f"test_{uuid.uuid4().hex}"
    admin = await asyncpg.connect(server.url())
    await admin.execute(f"CREATE DATABASE {name}")
    database = Postgres(folder, server.url(name))
    await database.connect()
    yield database
    database.connection.terminate()
    await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    await admin.close()


@pytest.fixture
def after_a_batch(monkeypatch):
    """Let the application act once, at an exact point: just after the first batch has moved."""

    def arrange(action):
        actions = [action]
        for backend in SqliteBackend, PostgresBackend:

            async def move(self, *arguments, original=backend.move):
                batch = await original(self, *arguments)
                if actions:
                    await actions.pop()()
                return batch

            monkeypatch.setattr(backend, "move", move)

    return arrange
