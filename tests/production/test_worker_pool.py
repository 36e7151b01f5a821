"""The pool of worker processes, with both ways of starting them."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ctpsrl.app.runtime import workers
from ctpsrl.app.runtime.jobs import CallerGone, Job, current_job
from ctpsrl.app.runtime.workers import WorkerPool
from ctpsrl.domain.errors import OverLimit, Unavailable
from ctpsrl.storage.sql import connect
from tests.support import eventually
from tests.support.processes import descendants, is_running

# A test process has threads, but none that a worker of these tests could need.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def do_nothing():
    pass


def throw(kind, *arguments):
    raise kind(*arguments)


def work_until_removed(marker):
    marker.with_suffix(".new").write_text(str(os.getpid()))
    marker.with_suffix(".new").rename(marker)
    while marker.exists():
        time.sleep(0.01)
    return "done"


def work_with_a_child(marker):
    with subprocess.Popen(["sleep", "600"]):
        return work_until_removed(marker)


def pid_in(marker):
    eventually(marker.exists)
    return int(marker.read_text())


def as_job(job, function, *arguments):
    current_job.set(job)
    return function(*arguments)


@pytest.fixture(params=[True, False], ids=["forked", "spawned"])
def any_pool(request):
    with closing(WorkerPool(do_nothing, fork=request.param)) as pool:
        yield pool


@pytest.fixture
def pool():
    with closing(WorkerPool(do_nothing)) as pool:
        yield pool


@pytest.fixture
def threads():
    executor = ThreadPoolExecutor(2 * workers._MAX_WORKERS)
    yield executor
    executor.shutdown(wait=False)


def test_a_worker_has_low_priority_and_is_reused_until_it_idles(any_pool, monkeypatch):
    pid = any_pool.run(os.getpid)
    assert any_pool.run(os.getpid) == pid != os.getpid()
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.1)
    assert any_pool.run(os.nice, 0) == min(os.nice(0) + 10, 19)
    eventually(lambda: not is_running(pid))


def test_errors_reach_the_caller(pool):
    with pytest.raises(OverLimit) as refusal:
        pool.run(throw, OverLimit, "Too many.")
    assert (refusal.value.code, str(refusal.value)) == ("limit_exceeded", "Too many.")
    with pytest.raises(RuntimeError, match=r"(?s)in throw.*KeyError: 'missing'"):
        pool.run(throw, KeyError, "missing")
    with pytest.raises(FileNotFoundError):
        pool.run(os.stat, "missing")
    with pytest.raises(RuntimeError, match="pickle"):
        pool.run(memoryview, b"")
    with pytest.raises(Unavailable) as refusal:
        pool.run(bytearray, 2**60)
    assert refusal.value.code == "worker_failed"


def test_a_killed_worker_fails_its_call_and_is_replaced(any_pool, threads, tmp_path):
    call = threads.submit(any_pool.run, work_until_removed, tmp_path / "a")
    os.kill(pid_in(tmp_path / "a"), signal.SIGKILL)
    assert call.exception(60).code == "worker_failed"
    os.kill(idle := any_pool.run(os.getpid), signal.SIGKILL)
    eventually(lambda: not is_running(idle))
    assert any_pool.run(abs, -1) == 1


def test_workers_are_spawned_once_the_launcher_is_dead(pool):
    launcher, worker = pool.run(os.getppid), pool.run(os.getpid)
    for pid in (launcher, worker):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(launcher) and not is_running(worker))
    assert pool.run(os.getppid) == os.getpid()


def test_an_abandoned_call_is_killed_and_others_go_on(any_pool, threads, tmp_path):
    gone, markers = [], (tmp_path / "a", tmp_path / "b")
    abandoned, wanted = (
        threads.submit(as_job, job, any_pool.run, work_until_removed, marker)
        for job, marker in zip((Job("a", lambda: bool(gone)), Job("b")), markers, strict=True)
    )
    first, second = map(pid_in, markers)
    # A signal to the whole process group must leave the server time to finish its requests.
    os.kill(second, signal.SIGTERM)
    gone.append(True)
    assert isinstance(abandoned.exception(60), CallerGone)
    eventually(lambda: not is_running(first))
    markers[1].unlink()
    assert wanted.result(60) == "done"


def test_one_problem_cannot_take_all_the_workers_and_closing_stops_them(threads, tmp_path):
    def running():
        return [path for path in tmp_path.iterdir() if not path.suffix]

    with closing(WorkerPool(do_nothing)) as pool:
        calls = [
            threads.submit(as_job, Job("busy"), pool.run, work_until_removed, tmp_path / str(n))
            for n in range(workers._MAX_WORKERS + 1)
        ]
        other = threads.submit(as_job, Job("other"), pool.run, work_until_removed, tmp_path / "x")
        pid_in(tmp_path / "x")
        (tmp_path / "x").unlink()
        assert other.result(60) == "done"
        pids = [pid_in(path) for path in eventually(running)]
    assert {call.exception(60).code for call in calls} == {"stopping"}
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("fork", [True, False])
def test_a_killed_server_leaves_no_process_behind(fork, tmp_path):
    program = f"""
from pathlib import Path
from {__name__} import WorkerPool, do_nothing, work_with_a_child
WorkerPool(do_nothing, {fork}).run(work_with_a_child, Path({str(tmp_path / "a")!r}))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parents[2]) as server:
        try:
            worker, children = pid_in(tmp_path / "a"), descendants(server.pid)
        finally:
            server.kill()
    assert worker in children
    eventually(lambda: not any(map(is_running, children)))


def test_a_worker_reads_the_database_and_cannot_write_to_it(pool, database_url):
    with closing(connect.open_migrated(database_url)) as database:
        assert pool.run(connect.is_migrated, database)
        with pytest.raises(RuntimeError, match="must leave writing"):
            pool.run(connect.try_writing, database)
        connect.try_writing(database)
