import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.needs import require
from tests.support.server import free_port


def _programs():
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = max(debian, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    return Path(require(found, "PostgreSQL is missing: install Debian's `postgresql`.")).parent


class Postgres:
    """A throwaway cluster on loopback. It trusts every user but two: `guarded` needs a password,
    and `barred` is refused. Without `fsync` it outlasts its own crash, but not the machine's."""

    def __init__(self, fsync=True):
        self._fsync = fsync
        self.programs = _programs()
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="ctpsrl-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)

    def _run(self, program, *arguments):
        command = [self.programs / program, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200 -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers."""
        leader = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        os.kill(leader, signal.SIGSTOP)
        children = Path(f"/proc/{leader}/task/{leader}/children").read_text().split()
        try:
            for child in children:
                os.kill(int(child), signal.SIGSTOP)
            yield
        finally:
            for each in (*children, leader):
                os.kill(int(each), signal.SIGCONT)

    @contextmanager
    def read_only(self):
        def configure(change):
            with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
                connection.execute(f"ALTER SYSTEM {change}")
                connection.execute("SELECT pg_reload_conf()")

        configure("SET default_transaction_read_only = on")
        try:
            yield
        finally:
            configure("RESET default_transaction_read_only")

    def url(self, database):
        return f"postgresql://ctpsrl@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        self._run("initdb", "-U", "ctpsrl", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = self._folder / "data" / "pg_hba.conf"
        own = "host all guarded all scram-sha-256\nhost all barred all reject\n"
        rules.write_text(own + rules.read_text())
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)
