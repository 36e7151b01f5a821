"""A process that loads one version of ctpsrl, and forks a copy of itself for each command.

`forking` starts it, with the descriptor of a connection as its argument. It loads whichever version
Python finds, so it names no module inside the package. The fork server of `multiprocessing` would
not do, because a process can have only one.
"""

import atexit
import gc
import os
import pkgutil
import runpy
import signal
import sys
import tempfile
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from filelock import FileLock

import ctpsrl

# These are imported only when they are first used.
_LIBRARIES = (
    "pandas",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)


def _load():
    """Import every module, and load or compile the machine code."""
    gc.disable()
    names = [each.name for each in pkgutil.walk_packages(ctpsrl.__path__, "ctpsrl.")]
    modules = [import_module(name) for name in (*names, *_LIBRARIES) if "__main__" not in name]
    # Otherwise each child would scan these objects, and so copy the memory that holds them.
    gc.freeze()
    gc.enable()
    warm_ups = dict.fromkeys(vars(each).get("warm_up") for each in modules[: -len(_LIBRARIES)])
    # Test processes take turns, so that only one of them compiles.
    with FileLock(Path(*ctpsrl.__path__, "__pycache__", "compiling.lock")):
        for warm_up in filter(None, warm_ups):
            warm_up()
    gc.freeze()


def _serve(connection):
    """Answer requests until the connection closes. A child returns its command's arguments."""
    children = set()
    try:
        while True:
            match connection.recv():
                case "start", arguments, environment, cwd, errors:
                    output = recv_handle(connection)
                    if not (pid := os.fork()):
                        children.clear()
                        _enter(environment, cwd, output, errors)
                        return arguments
                    os.close(output)
                    children.add(pid)
                    connection.send(pid)
                case "poll", pid:
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    children.discard(ended)
                    connection.send(os.waitstatus_to_exitcode(status) if ended else None)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        sys.exit()
    finally:
        connection.close()
        for pid in children:
            os.kill(pid, signal.SIGKILL)


def _enter(environment, cwd, output, errors):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    tempfile.tempdir = None
    log = os.open(errors, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for descriptor, standard in ((output, 1), (log, 2)):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    # The one that was inherited may take its descriptor for a file's.
    sys.stdout = os.fdopen(1, "w", closefd=False)


def _run(option, target, *arguments):
    """Do what `python -c CODE` or `python -m MODULE` does."""
    sys.argv = [option, *arguments]
    if option == "-c":
        exec(target, {"__name__": "__main__"})
    else:
        runpy.run_module(target, run_name="__main__", alter_sys=True)


def _main():
    status = 1

    # Registered first, so it runs last. Freeing every module would take longer than most commands.
    @atexit.register
    def exit_at_once():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    _load()
    try:
        _run(*_serve(Connection(int(sys.argv[1]))))
        status = 0
    except SystemExit as ended:
        status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        raise


if __name__ == "__main__":
    _main()
