"""Keeps a service on a temporary database until standard input closes, then removes both.

It is a process of its own so that this happens however the simulator ends, even by SIGKILL.
The service's first line, or else the cause of its failure, goes to standard output.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_LAST_WORDS = 2_000


def _kill_when_abandoned(service: "subprocess.Popen[bytes]") -> None:
    # Not `sys.stdin.read`, whose lock would abort the interpreter's exit.
    os.read(sys.stdin.fileno(), 1)
    service.kill()


def keep() -> None:
    # The user's own settings could name their database, or ask for a key.
    inherited = {name: value for name, value in os.environ.items() if name[:7].upper() != "CTPSRL_"}
    command = [sys.executable, "-P", "-m", "ctpsrl", "serve", "--port", "0"]
    with tempfile.TemporaryDirectory(prefix="ctpsrl-sim-") as folder:
        log = Path(folder, "log")
        with (
            log.open("wb") as errors,
            subprocess.Popen(
                [*command, "--database", str(Path(folder, "ctpsrl.db"))],
                env=inherited | {"CTPSRL_ACCESS_LOG": "false", "TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as service,
        ):
            signal.signal(signal.SIGTERM, lambda *_: service.kill())
            threading.Thread(target=_kill_when_abandoned, args=(service,), daemon=True).start()
            assert service.stdout is not None
            with contextlib.suppress(BrokenPipeError):
                news = service.stdout.readline() or log.read_bytes()[-_LAST_WORDS:]
                os.write(sys.stdout.fileno(), news)


if __name__ == "__main__":
    keep()
