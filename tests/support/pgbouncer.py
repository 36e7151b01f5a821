import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.needs import program
from tests.support.server import eventually, free_port

_CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={postgres}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
"""


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def through_pgbouncer(postgres, url, **settings):
    """Run PgBouncer with these `settings`, and give a URL that goes through it."""
    port, found = free_port(), program("pgbouncer")
    # PgBouncer refuses to run as root, and another user may be unable to reach the program.
    user = "postgres" if os.geteuid() == 0 else None
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        text = _CONFIGURATION.format(postgres=postgres.port, port=port) + lines
        Path(folder, "pgbouncer.ini").write_text(text)
        Path(folder, "users.txt").write_text('"ctpsrl" ""\n')
        command = [shutil.copy(found, folder), "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, user=user) as process:
            try:
                eventually(lambda: _is_listening(port) or process.poll() is not None)
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()
