import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.support.forking import Forked


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def clean_environment(**extra):
    """Without the developer's own settings, which could point at a real database."""
    return {k: v for k, v in os.environ.items() if not k.startswith("CTPSRL_")} | extra


def _may_fork(environment):
    """Other variables than ours may be read on importing. Benchmarks measure fresh processes."""
    is_plain = all(name.startswith(("CTPSRL_", "TMPDIR")) for name in environment)
    return is_plain and "PYTEST_VERSION" in os.environ


def run_python(*arguments, source=None, cwd=None, **environment):
    """Run `python -m` or `python -c`. `source` holds the variables that choose another version."""
    words, source = list(map(str, arguments)), source or {}
    variables = clean_environment(**source | environment)
    if _may_fork(environment):
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as errors:
            process = Forked(words, source, variables, errors.name, cwd)
            with process.stdout as output:
                said = output.read()
            return subprocess.CompletedProcess(words, process.wait(300), said, errors.read())
    return subprocess.run(
        [sys.executable, *words],
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )


def run_ctpsrl(*arguments, **options):
    return run_python("-m", "ctpsrl", *arguments, **options)


def eventually(check, seconds=60):
    """The first true result of `check`. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.05)
    return result


class Server:
    """A real `ctpsrl serve` process. It keeps its port when it is started again.

    `source` holds the variables that choose another version. Unless `forks`, the server starts in
    a new interpreter, which imports each library only when it needs it.
    """

    def __init__(self, database_url, *, port=0, wrapper=(), source=None, forks=True, **environment):
        self.database_url = database_url
        self.port = port
        self.process = None
        self._wrapper = wrapper
        self.forks = forks and not wrapper and _may_fork(environment)
        self._source = source or {}
        self._environment = clean_environment(**self._source | environment)
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"

    def launch(self):
        command = ["-m", "ctpsrl", "serve", "--port", str(self.port)]
        command += ["--database", self.database_url]
        if self.forks:
            self.process = Forked(command, self._source, self._environment, self._log)
            return self
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._wrapper, sys.executable, *command],
                env=self._environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        return self

    def wait_until_ready(self):
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith("Serving on "), self.log()
        self.url = line.split()[-1]
        self.port = httpx.URL(self.url).port
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.kill()
        return self.start()

    def log(self):
        return self._log.read_text()

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False)

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()
