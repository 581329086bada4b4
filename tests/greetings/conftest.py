import pytest

from tests.smtp import SmtpServer


@pytest.fixture
async def server(tmp_path):
    async with SmtpServer(tmp_path) as server:
        yield server
