import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ctpsrl.interfaces.cli import main
from ctpsrl_client import Client


@dataclass
class Outcome:
    failed: bool
    raw: str

    @property
    def text(self):
        """On one line, however the terminal wrapped it."""
        return " ".join(self.raw.split())


@pytest.fixture
def ctpsrl(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, which saves seconds each time, in an empty folder."""
    for variable in [each for each in os.environ if each.startswith("CTPSRL_")]:
        monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys, "stdin", io.StringIO())

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["ctpsrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main.main()
        code = ended.value.code
        outcome = Outcome(bool(code), "".join(capsys.readouterr()) + str(code or ""))
        assert outcome.failed == fails, outcome.raw
        return outcome

    return run


@pytest.fixture(scope="session")
def client(service_url):
    with Client(service_url) as connected:
        yield connected


@pytest.fixture
def problem(client, name):
    return client.problem(name)


@pytest.fixture
def imported(ctpsrl, service_url, name):
    """Writes `files`, by name, and imports them into this test's problem."""

    def run(files, *options, fails=False):
        for file, content in files.items():
            if content is not None:
                Path(file).parent.mkdir(parents=True, exist_ok=True)
                Path(file).write_bytes(content.encode() if isinstance(content, str) else content)
        where = ("--problem", name, "--url", service_url)
        return ctpsrl("import", *files, *where, *options, fails=fails)

    return run


@pytest.fixture
def reported(ctpsrl, service_url, name):
    return lambda *options, **how: ctpsrl("report", name, "--url", service_url, *options, **how)
