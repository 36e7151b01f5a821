"""One serving process: its database, its caches, its lanes and its upkeep."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from threadpoolctl import threadpool_limits

from ctpsrl.errors import Refusal, Unavailable
from ctpsrl.serving import deciding, recording, upkeep
from ctpsrl.serving.context import Context
from ctpsrl.serving.deciding import Decided, DecisionRequest
from ctpsrl.serving.file_work import FileWork
from ctpsrl.serving.keys import Keyring
from ctpsrl.serving.lanes import Lanes
from ctpsrl.serving.outcomes import Status, Transition
from ctpsrl.settings import Settings
from ctpsrl.store.opening import is_migrated, migrate, open_database

_LANE_THREADS = 8


@dataclass(frozen=True)
class Service:
    settings: Settings
    context: Context
    keyring: Keyring
    decisions: Lanes[DecisionRequest, list[Decided | Refusal]]
    transitions: Lanes[Transition, list[Status | Refusal]]
    file_work: FileWork = field(default_factory=FileWork)

    def require_ready(self) -> None:
        if not is_migrated(self.context.database):
            detail = (
                "The database's schema is not this release's. Run `ctpsrl migrate`, or upgrade."
            )
            raise Unavailable("not_migrated", detail)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_database(settings.database_url)))
        stack.enter_context(database.claim())
        migrate(database)
        # Requests are the parallelism; BLAS threads would only fight them for the cores.
        stack.enter_context(threadpool_limits(1))

        context = Context(database)
        stack.callback(context.background.shutdown, cancel_futures=True)
        workers = stack.enter_context(ThreadPoolExecutor(_LANE_THREADS, "lane"))
        stop = threading.Event()
        keeper = threading.Thread(target=upkeep.keep_up, args=(context, stop), name="upkeep")
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(stop.set)

        admin_key = settings.admin_key.get_secret_value() if settings.admin_key else None
        yield Service(
            settings,
            context,
            Keyring(database, admin_key),
            Lanes(partial(deciding.decide, context), workers),
            Lanes(partial(recording.record, context), workers),
        )
