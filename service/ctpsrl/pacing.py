"""Points at which long work may be paused or stopped. Outside the service they do nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Job(Protocol):
    """`on_stop` holds what ends work that is between checkpoints. Another thread calls those."""

    on_stop: list[Callable[[], object]]

    def checkpoint(self) -> None: ...


current_job: ContextVar[Job | None] = ContextVar("job", default=None)


def checkpoint() -> None:
    """Raises if nobody wants the result any more, and may sleep so that quick work goes first.
    Call it every few milliseconds, and never in a write transaction."""
    if job := current_job.get():
        job.checkpoint()


@contextmanager
def stopped_by(interrupt: Callable[[], object]) -> Iterator[None]:
    """Around a library's long call, which fails once `interrupt` is called."""
    if not (job := current_job.get()):
        yield
        return
    job.on_stop.append(interrupt)
    try:
        job.checkpoint()
        yield
    except Exception:
        # The failure may be only the interruption.
        job.checkpoint()
        raise
    finally:
        job.on_stop.remove(interrupt)
