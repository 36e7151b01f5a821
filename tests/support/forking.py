"""`ctpsrl` in a process of its own, forked from one that has imported it.

Importing takes seconds, which the tests would otherwise spend some hundred times over.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def _run(arguments, environment, cwd, output, errors):
    from ctpsrl.interfaces.cli.main import main

    # The service has processes of its own, which a daemon may not.
    multiprocessing.current_process().daemon = False
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    os.dup2(output.fileno(), 1)
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    output.close()
    # The one that was inherited may take its descriptor for a file's.
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.argv, tempfile.tempdir = ["ctpsrl", *arguments], None
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. Standard error is appended to `errors`."""

    def __init__(self, arguments, environment, errors, cwd=None):
        reading, writing = _CONTEXT.Pipe(duplex=False)
        given = arguments, environment, cwd or Path.cwd(), writing, errors
        self._process = _CONTEXT.Process(target=_run, args=given, daemon=True)
        with reading, writing:
            self._process.start()
            self.pid, self.stdout = self._process.pid, os.fdopen(os.dup(reading.fileno()))

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("ctpsrl", timeout)
        return self.poll()
