"""Python in a process of its own, forked from one that has imported ctpsrl.

Importing takes seconds, which the tests would otherwise spend several hundred times over. The tests
of the tutorial, the simulator's commands and the installed package start new interpreters instead.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from functools import cache
from multiprocessing.reduction import send_handle
from pathlib import Path

_ROOT = Path(__file__).parents[2]
# A copy, since the test that needs a fork server first may have changed the variables.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("CTPSRL_")}
_POLL_SECONDS = 0.01


@cache
def _fork_server(**source):
    """Start a fork server, and return a function that sends it a request and returns the reply."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno())],
            env=_ENVIRONMENT | {"PYTHONUTF8": "1"} | source,
            cwd=_ROOT,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    lock = threading.Lock()

    def ask(*request, descriptor=None):
        with lock:
            ours.send(request)
            if descriptor is not None:
                send_handle(ours, descriptor, process.pid)
            return ours.recv()

    return ask


class Forked:
    """As much of `subprocess.Popen` as the tests use, for `python -m` or `python -c`.

    `source` holds the variables that make Python import another version of ctpsrl. Standard error
    is appended to the file `errors`.
    """

    def __init__(self, arguments, source, environment, errors, cwd=None):
        self._arguments, self._ask, self._code = arguments, _fork_server(**source), None
        request = "start", arguments, environment, str(cwd or Path.cwd()), errors
        reading, writing = os.pipe()
        self.stdout = os.fdopen(reading, encoding="utf-8")
        try:
            self.pid = self._ask(*request, descriptor=writing)
        finally:
            os.close(writing)

    def poll(self):
        if self._code is None:
            self._code = self._ask("poll", self.pid)
        return self._code

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout):
        give_up = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > give_up:
                raise subprocess.TimeoutExpired(self._arguments, timeout)
            time.sleep(_POLL_SECONDS)
        return self._code
