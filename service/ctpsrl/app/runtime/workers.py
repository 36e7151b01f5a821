"""Worker processes, which do long computations so that decisions never wait for them.

A call and its result are pickled, so the function must be defined at the top level of a module.
A `Context` or a storage among the arguments arrives as a new one, which can read but not write.

Each worker has a private pipe, which is why this is not a `ProcessPoolExecutor`: one call can be
killed without disturbing the others, and a worker exits as soon as the server's end closes.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

from ctpsrl.app.runtime.jobs import PerKey, current_job
from ctpsrl.domain.errors import Refusal, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

_MAX_WORKERS = max(8, os.cpu_count() or 1)
_WORKERS_PER_PROBLEM = _MAX_WORKERS // 2
_IDLE_SECONDS = 60.0
_POLL_SECONDS = 0.1
# A worker still gets about a tenth of a core that is otherwise busy.
_NICENESS = 10
_PID_BYTES = 8


class WorkerPool:
    """Run calls in processes of low priority, which start on demand and exit when idle.

    On Linux, workers are forked from a launcher, which is itself forked when the pool is created.
    They start in milliseconds and share the memory of the modules that the server had imported.
    So create the pool before starting a thread or opening a database. Elsewhere, and if the
    launcher has died, workers are spawned. `initialize` runs once in each spawned worker, and once
    in the launcher, when the first worker is needed.
    """

    def __init__(
        self, initialize: Callable[[], object], fork: bool = sys.platform == "linux"
    ) -> None:
        self._initialize = initialize
        self._launcher = _Launcher(initialize) if fork else None
        self._capacity = threading.Semaphore(_MAX_WORKERS)
        self._shares = PerKey(partial(threading.Semaphore, _WORKERS_PER_PROBLEM))
        self._lock = threading.Lock()
        self._idle: tuple[_Worker, threading.Timer] | None = None
        self._is_closed = False

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` in a worker, which is killed if the current job is abandoned."""
        call = pickle.dumps(partial(function, *args, **kwargs))
        with self._holding(self._shares[current_job.get().problem]), self._holding(self._capacity):
            try:
                reply = self._exchange(call)
            except (EOFError, OSError) as error:
                raise _worker_failed() from error
        result: T
        result, failure = pickle.loads(reply)
        if failure is not None:
            raise failure
        return result

    def close(self) -> None:
        """Stop all workers. Calls in progress fail with `Unavailable`."""
        self._is_closed = True
        self._stop_idle()
        if self._launcher:
            self._launcher.close()

    def _exchange(self, call: bytes) -> bytes:
        worker = self._idle_or_new()
        try:
            worker.pipe.send_bytes(call)
            while not worker.pipe.poll(_POLL_SECONDS):
                self._require_wanted()
            reply = worker.pipe.recv_bytes()
        except BaseException:
            worker.kill()
            raise
        self._keep_idle(worker)
        return reply

    def _require_wanted(self) -> None:
        if self._is_closed:
            raise Unavailable("stopping", "The service is stopping. Send the request again.")
        current_job.get().require_wanted()

    @contextmanager
    def _holding(self, semaphore: threading.Semaphore) -> Iterator[None]:
        while not semaphore.acquire(timeout=_POLL_SECONDS):
            self._require_wanted()
        try:
            self._require_wanted()
            yield
        finally:
            semaphore.release()

    def _idle_or_new(self) -> "_Worker":
        if worker := self._swap_idle(None):
            if not worker.has_exited():
                return worker
            worker.kill()
        if self._launcher:
            with suppress(OSError):
                return self._launcher.fork()
        return _spawn(self._initialize)

    def _keep_idle(self, worker: "_Worker") -> None:
        """Keep one worker for a while, since it has loaded what the next call probably needs."""
        if replaced := self._swap_idle(worker):
            replaced.kill()
        if self._is_closed:
            self._stop_idle()

    def _stop_idle(self) -> None:
        if worker := self._swap_idle(None):
            worker.kill()

    def _swap_idle(self, worker: "_Worker | None") -> "_Worker | None":
        with self._lock:
            previous, self._idle = self._idle, None
            if worker:
                timer = threading.Timer(_IDLE_SECONDS, self._stop_idle)
                timer.daemon = True
                timer.start()
                self._idle = worker, timer
        if previous is None:
            return None
        previous[1].cancel()
        return previous[0]


def _worker_failed() -> Unavailable:
    detail = (
        "The process that did this work was killed or ran out of memory. Nothing changed. "
        "Try again, and if it fails again, give the service more memory or use less data."
    )
    return Unavailable("worker_failed", detail)


@dataclass
class _Worker:
    pid: int
    pipe: Connection
    reap: Callable[[], object] = lambda: None

    def has_exited(self) -> bool:
        """Check without blocking. Any reply that is waiting is discarded."""
        try:
            while self.pipe.poll():
                self.pipe.recv_bytes()
        except (EOFError, OSError):
            return True
        return False

    def kill(self) -> None:
        """Kill the process and wait for it, so that its temporary files can be removed."""
        # Once the process has exited, its id may belong to another.
        if not self.has_exited():
            with suppress(OSError, EOFError):
                _kill_with_children(self.pid)
                self.pipe.recv_bytes()
        self.pipe.close()
        self.reap()


def _kill_with_children(pid: int) -> None:
    """Kill a worker, with any process that it has started, such as a spreadsheet converter."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _spawn(initialize: Callable[[], object]) -> _Worker:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_work, args=(theirs, initialize))
    with theirs:
        process.start()
    assert process.pid is not None
    return _Worker(process.pid, ours, process.join)


class _Launcher:
    """A single-threaded copy of the server, which unlike the server can safely fork."""

    def __init__(self, initialize: Callable[[], object]) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        # A garbage collection writes to each object that it visits, which would unshare its page.
        gc.freeze()
        with theirs:
            if not (pid := os.fork()):
                self._socket.close()
                _run_then_exit(_launch_on_request, theirs, initialize)
        self._pid = pid

    def fork(self) -> _Worker:
        ours, theirs = multiprocessing.Pipe()
        with theirs, self._lock:
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
            if not (pid := self._socket.recv(_PID_BYTES)):
                raise ConnectionResetError("The launcher has exited.")
        return _Worker(int.from_bytes(pid), ours)

    def close(self) -> None:
        with self._lock:
            self._socket.close()
        os.waitpid(self._pid, 0)


def _run_then_exit(function: Callable[..., object], *arguments: object) -> NoReturn:
    """Run a forked process, which must never return into the code of its parent."""
    try:
        function(*arguments)
    finally:
        os._exit(0)


def _ignore_stop_signals() -> None:
    """Ignore signals sent to the whole process group, so that open requests can finish."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _launch_on_request(server: socket.socket, initialize: Callable[[], object]) -> None:
    _ignore_stop_signals()
    # With SIGCHLD ignored, the kernel reaps the workers.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    initialize = cache(initialize)
    while descriptors := socket.recv_fds(server, 1, 1)[1]:
        initialize()
        with Connection(descriptors[0]) as pipe:
            if not (pid := os.fork()):
                server.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _run_then_exit(_work, pipe, initialize)
        server.sendall(pid.to_bytes(_PID_BYTES))


def _work(pipe: Connection, initialize: Callable[[], object]) -> None:
    """Run a worker. This thread only listens, so it notices at once if the server dies."""
    _ignore_stop_signals()
    _step_aside()
    initialize()
    # If even an error cannot be sent, exiting tells the caller that the call has failed.
    threading.excepthook = lambda _: os._exit(1)
    try:
        while True:
            threading.Thread(target=_reply, args=(pipe, pipe.recv_bytes())).start()
    finally:
        _kill_with_children(os.getpid())


def _step_aside() -> None:
    """Lower this process's priority, and make it the leader of a process group."""
    if sys.platform == "win32":
        import ctypes

        below_normal, kernel = 0x4000, ctypes.windll.kernel32
        kernel.SetPriorityClass(ctypes.c_void_p(kernel.GetCurrentProcess()), below_normal)
    else:
        os.nice(_NICENESS)
        os.setpgid(0, 0)
        # When memory runs out, Linux then kills a worker rather than the server.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _reply(pipe: Connection, call: bytes) -> None:
    try:
        reply = pickle.dumps((pickle.loads(call)(), None))
    except (Refusal, OSError) as expected:
        reply = pickle.dumps((None, expected))
    except MemoryError:
        reply = pickle.dumps((None, _worker_failed()))
    except BaseException:
        reply = pickle.dumps((None, RuntimeError(f"A worker raised:\n{traceback.format_exc()}")))
    pipe.send_bytes(reply)
