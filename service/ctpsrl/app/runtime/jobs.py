"""The job that the current thread or task works for, and where its long computations run."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, NamedTuple, ParamSpec, Protocol, TypeVar
from weakref import WeakValueDictionary

from ctpsrl.domain.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")

# Work goes on for this long after a disconnect, for callers who send a request and do not wait.
_GRACE_SECONDS = 0.5


class CallerGone(Refusal):
    """The caller has disconnected, so only the log sees this. The status is the one nginx uses."""

    status = 499

    def __init__(self) -> None:
        super().__init__("caller_gone", "The caller hung up, so the work was stopped.")


@dataclass
class Caller:
    """The client at the other end of one connection."""

    is_authenticated: bool = False
    disconnected_at: float = math.inf

    def is_gone(self) -> bool:
        return time.monotonic() - self.disconnected_at >= _GRACE_SECONDS


class Job(NamedTuple):
    """Work for one problem. The default stands for background work, which nobody abandons."""

    problem: str | None = None
    is_abandoned: Callable[[], bool] = lambda: False

    def require_wanted(self) -> None:
        if self.is_abandoned():
            raise CallerGone


current_job: ContextVar[Job] = ContextVar("job", default=Job())  # noqa: B039 (it is immutable)


@contextmanager
def finishing(lock: threading.Lock) -> Iterator[None]:
    """Wait for the lock while the caller does, and then work on even if the caller hangs up.

    This is for a result that is cached, so that a caller whose proxy gave up finds it on a retry.
    """
    job = current_job.get()
    while not lock.acquire(timeout=_GRACE_SECONDS):
        job.require_wanted()
    token = current_job.set(Job(job.problem))
    try:
        yield
    finally:
        current_job.reset(token)
        lock.release()


class Offload(Protocol):
    """Calls a function that may take long. It, its arguments and its result must be picklable."""

    def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


def in_this_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return function(*args, **kwargs)


class PerKey(Generic[T]):
    """One object for each key, such as a semaphore, which lasts as long as someone refers to it."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._objects: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self._lock = threading.Lock()

    def __getitem__(self, key: Hashable) -> T:
        with self._lock:
            if (found := self._objects.get(key)) is None:
                found = self._objects[key] = self._create()
            return found
