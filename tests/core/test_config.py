"""What a mistake in the config file is told."""

import pytest

from tidewheel import Invalid
from tidewheel.daemon.config import load
from tidewheel.locate import SYSTEM_SOCKET, find_socket

TARGET = '[targets.a]\ncommand = ["true"]\n'
HOOK = '[targets.a]\nurl = "http://127.0.0.1/"\n'


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (TARGET + "concurency = 2", ["targets.a", "'concurency'", "did you mean 'concurrency'"]),
        (TARGET + "concurrency = 0", ["targets.a.concurrency = 0", ">= 1"]),
        (TARGET + 'attempts = "3"', ['targets.a.attempts = "3"', "expected `int`"]),
        (TARGET + 'backoff = "10 sec"', ['targets.a.backoff = "10 sec"', "like '250ms'"]),
        (TARGET + "backoff = nan", ["targets.a.backoff", "nan"]),
        (TARGET + "backoff = 00:10:00", ['targets.a.backoff = "00:10:00"', "not a duration"]),
        (TARGET + "timeout = 0", ["targets.a", "timeout = 0"]),
        (TARGET + "rate = 100", ["targets.a.rate = 100", "like '100/s'"]),
        (TARGET + 'on_failure = "aa"', ["targets.a.on_failure", "'aa'", "did you mean 'a'"]),
        (TARGET + "env = { PORT = 80 }", ["targets.a.env", "expected `str`"]),
        (TARGET + 'cwd = "a\\u0000"', ["targets.a.cwd", "NUL"]),
        (TARGET + 'url = "http://127.0.0.1/"', ["targets.a", "command", "url"]),
        (TARGET + "[targets.a]", ["not valid TOML", "line 3"]),
        ("[targets.a]\nattempts = 1", ["targets.a", "command", "python"]),
        ("[targets.a]\ncommand = []", ["targets.a.command = []"]),
        ('[targets.a]\npython = "app.work"', ["targets.a", '"app.work"', "module:function"]),
        ('[targets."a b"]\ncommand = "true"', ["'a b' cannot name a target"]),
        ('[[targets]]\ncommand = "true"', ["targets: expected a table"]),
        ('[target.a]\ncommand = "true"', ["did you mean 'targets'"]),
        ('[targets.a]\nurl = "example.com"', ["targets.a", "https://"]),
        (HOOK + 'method = "post"', ['targets.a.method = "post"', "POST"]),
        (HOOK + 'secret_env = "NOT_SET"', ['targets.a.secret_env = "NOT_SET"', "not set"]),
        (HOOK + 'secret_file = "gone"', ['targets.a.secret_file = "gone"', "No such file"]),
        (HOOK + 'secret = "YQ"\nsecret_env = "HOME"', ["only one of secret and secret_env"]),
        ('[daemon]\ntimezone = "Europe/Berlim"', ["daemon.timezone", "Berlim", "Europe/Berlin"]),
        ('[daemon]\nshutdown_grace = "-1s"', ['daemon.shutdown_grace = "-1s"']),
        ('[daemon]\nstate_dir = ""', ['daemon.state_dir = ""']),
    ],
)
def test_an_error_names_the_file_the_key_and_the_value(tmp_path, toml, words):
    (path := tmp_path / "config.toml").write_text(toml)
    with pytest.raises(Invalid) as error:
        load(path)
    assert [word for word in [str(path), *words] if word not in str(error.value)] == []


@pytest.mark.parametrize(
    "toml",
    [
        HOOK + 'secret = "s3cret!"',
        HOOK + 'secret = ["s3cret"]',
        HOOK + 'headers = { token = "s3cret\\n" }',
        TARGET + 'env = { TOKEN = "s3cret", PORT = 80 }',
        '[targets.a]\nurl = "ftp://user:s3cret@127.0.0.1/"',
    ],
)
def test_an_error_never_quotes_a_secret(tmp_path, toml):
    (path := tmp_path / "config.toml").write_text(toml)
    with pytest.raises(Invalid, match=r"targets\.a") as error:
        load(path)
    assert "s3cret" not in str(error.value)


def test_paths_start_at_the_file_even_one_saved_by_notepad(tmp_path):
    text = '\ufeff[daemon]\r\nstate_dir = "state"\r\nsocket = "run/control.sock"\r\n'
    (path := tmp_path / "config.toml").write_bytes(text.encode())
    daemon = load(path).daemon
    assert (daemon.state_dir, daemon.socket) == (tmp_path / "state", tmp_path / "run/control.sock")


def test_the_socket_is_looked_for_in_the_documented_order(tmp_path, monkeypatch):
    for name in "TIDEWHEEL_SOCKET", "TIDEWHEEL_CONFIG":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").write_text('[daemon]\nsocket = "configured"')
    assert find_socket() == SYSTEM_SOCKET
    (own := tmp_path / "tidewheel" / "control.sock").parent.mkdir()
    own.touch()
    assert find_socket() == str(own)
    monkeypatch.setenv("TIDEWHEEL_CONFIG", "config.toml")
    assert find_socket() == str(tmp_path / "configured")
    monkeypatch.setenv("TIDEWHEEL_SOCKET", "exported")
    assert (find_socket(), find_socket("given")) == ("exported", "given")
