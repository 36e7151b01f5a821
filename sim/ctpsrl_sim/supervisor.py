"""Run a service on a temporary database until standard input closes, and then remove both.

This is a separate process so that it cleans up even if the simulator is ended by SIGKILL. It prints
the service's first line of output, or the end of its log if it failed to start.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_LOG_TAIL_BYTES = 2_000
_POLL_SECONDS = 0.1
_COMPILING = re.compile(r'ctpsrl is compiling [^"]*(?=")')


def _kill_when_input_closes(service: "subprocess.Popen[bytes]") -> None:
    # `sys.stdin.read` would hold a lock that makes the interpreter abort at exit.
    os.read(sys.stdin.fileno(), 1)
    service.kill()


def _report_compiling(log: Path, has_started: threading.Event) -> None:
    """Pass on the service's notice that it is compiling, since the user cannot see its log."""
    while not has_started.wait(_POLL_SECONDS):
        if found := _COMPILING.search(log.read_text(errors="replace")):
            print(found[0], file=sys.stderr)
            return


def main() -> None:
    # The user's own settings could point to their real database, or require a key.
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
            threading.Thread(target=_kill_when_input_closes, args=(service,), daemon=True).start()
            has_started = threading.Event()
            threading.Thread(target=_report_compiling, args=(log, has_started), daemon=True).start()
            assert service.stdout is not None
            with contextlib.suppress(BrokenPipeError):
                status = service.stdout.readline() or log.read_bytes()[-_LOG_TAIL_BYTES:]
                has_started.set()
                os.write(sys.stdout.fileno(), status)


if __name__ == "__main__":
    main()
