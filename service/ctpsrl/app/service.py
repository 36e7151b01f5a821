"""One serving process: its database, its caches, its batchers and its background threads."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from threadpoolctl import threadpool_limits

from ctpsrl.agent.decision_requests import DecisionRequest, DecisionResponse
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.app.context import Context
from ctpsrl.app.keys import Keyring
from ctpsrl.app.runtime import fit_loop, maintenance, metrics, turns
from ctpsrl.app.runtime.batcher import Batcher
from ctpsrl.app.runtime.file_work import FileWork
from ctpsrl.app.runtime.jobs import PerKey, in_this_thread
from ctpsrl.app.runtime.shared_call import SharedCall
from ctpsrl.app.runtime.slots import Slots
from ctpsrl.app.runtime.workers import WorkerPool
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.flags import FlagContext
from ctpsrl.settings import Settings
from ctpsrl.storage.sql.connect import is_migrated, migrate, open_database, try_writing
from ctpsrl.storage.sql.database import Database, NotMigrated
from ctpsrl.storage.sql.storage import SqlStorage

# Threads start as needed. One problem uses at most 8 for decisions, and 8 for outcomes.
_BATCH_THREADS = 128
# One problem's share of the 40 threads that FastAPI has for all other routes.
_THREADS_OF_A_PROBLEM = 8
_SECONDS_BETWEEN_PROBES = 0.1


@dataclass(frozen=True)
class Service:
    """Everything that the requests of one process share."""

    settings: Settings
    database: Database
    context: Context
    keyring: Keyring
    decisions: Batcher[DecisionRequest | FlagContext, DecisionResponse | Refusal]
    transitions: Batcher[Transition, TransitionResponse | Refusal]
    readiness: SharedCall
    slots: Slots
    threads: PerKey[asyncio.Semaphore]
    file_work: FileWork = field(default_factory=FileWork)


def _require_ready(database: Database) -> None:
    if not is_migrated(database):
        raise NotMigrated
    try_writing(database)


@contextmanager
def open_service(settings: Settings, workers: WorkerPool | None = None) -> Iterator[Service]:
    """Open and migrate the database, and run the background work until the block ends.

    A command has no `workers`. It computes in its own thread, and leaves fitting to a server.
    """
    with ExitStack() as stack:
        url, seconds = settings.database_url, settings.database_timeout
        database = open_database(url, seconds, settings.database_connections)
        stack.callback(database.close)
        stack.enter_context(database.claim())
        migrate(database)
        # Requests already run in parallel, so BLAS threads would only compete with them.
        stack.enter_context(threadpool_limits(1))

        storage = SqlStorage(database, settings.cache_bytes)
        offload = workers.run if workers else in_this_thread
        context = Context(storage, settings.cache_bytes, count=metrics.count, offload=offload)
        stack.callback(context.background.shutdown, cancel_futures=True)
        threads = stack.enter_context(ThreadPoolExecutor(_BATCH_THREADS, "batch"))
        stop = threading.Event()
        for loop in [maintenance.run, fit_loop.keep_fitting] if workers else [maintenance.run]:
            thread = threading.Thread(target=loop, args=(context, storage, stop))
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)

        admin_key = settings.admin_key.get_secret_value() if settings.admin_key else None
        yield Service(
            settings,
            database,
            context,
            Keyring(database, admin_key),
            Batcher(partial(turns.decide_turn, context), threads),
            Batcher(partial(turns.record_turn, context), threads),
            SharedCall(partial(_require_ready, database), _SECONDS_BETWEEN_PROBES),
            Slots(settings.max_requests),
            PerKey(partial(asyncio.Semaphore, _THREADS_OF_A_PROBLEM)),
        )
