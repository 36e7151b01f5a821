"""Run the service under uvicorn."""

import errno
import gc
import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import orjson
import structlog
import uvicorn
from threadpoolctl import threadpool_limits

from ctpsrl.app.runtime.log_lines import LogLines
from ctpsrl.app.runtime.workers import WorkerPool
from ctpsrl.app.service import Service, open_service
from ctpsrl.domain.errors import Conflict, Forbidden
from ctpsrl.interfaces.dashboard import with_dashboard
from ctpsrl.interfaces.http.app import create_app, with_shortcuts
from ctpsrl.interfaces.http.connections import KEEP_ALIVE_SECONDS, Admission
from ctpsrl.interfaces.http.files import remove_stray_scratch
from ctpsrl.interfaces.http.middleware import Middleware, is_loopback
from ctpsrl.interfaces.http.path_prefix import under_prefix, with_head
from ctpsrl.jit import notice
from ctpsrl.learners.tabular import warm_up, warm_up_draws, warm_up_updates
from ctpsrl.settings import Settings

_DRAIN_SECONDS = 25
# A decision waits for the GIL several times, and by default a busy thread keeps it for 5 ms.
_THREAD_SWITCH_SECONDS = 0.001


def log_as_json(level: int) -> None:
    """Send all logging, including libraries', to standard error as one JSON object per line."""
    lines = LogLines()
    steps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*steps, structlog.processors.JSONRenderer(orjson.dumps)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: lines,
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(lines)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            structlog.processors.JSONRenderer(), foreign_pre_chain=steps
        )
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])


def _listen(host: str, port: int) -> tuple[socket.socket, str]:
    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as fault:
        detail = {
            errno.EADDRINUSE: f"Port {port} is in use: stop what has it, or give another --port.",
            errno.EACCES: f"This user may not listen on port {port}: give a --port above 1023.",
        }.get(
            fault.errno or 0,
            f"{host} is not an address of this machine: give --host 0.0.0.0 to listen on all.",
        )
        raise Conflict("cannot_listen", detail) from None
    # Connections inherit this. Without it, headers and a body sent separately are delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return (
        listener,
        f"http://{f'[{reachable}]' if is_ipv6 else reachable}:{listener.getsockname()[1]}",
    )


def _uvicorn(service: Service) -> uvicorn.Server:
    app, settings = with_dashboard(create_app(service)), service.settings
    answering = Middleware(with_head(with_shortcuts(app)), service)
    config = uvicorn.Config(
        under_prefix(answering, settings.path_prefix, app.routes),
        http=Admission(settings).protocol(),
        proxy_headers=False,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def _prepare_worker() -> None:
    # A worker's errors are raised, and logged, in the server.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    notice.silence()
    threadpool_limits(1)
    warm_up()


def _warm_up_draws_quietly() -> None:
    notice.silence()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warm_up_draws()


@contextmanager
def _compiling_ahead() -> Iterator[Callable[[], None]]:
    """Compile half of the learner in another process, and yield a function that finishes the job.

    The halves meet in the disk cache. If the other process fails, this one compiles both.
    """
    # A process that has already used Numba has probably loaded the learner too.
    is_loaded = "numba" in sys.modules
    from ctpsrl.jit.compiler import choose_cache_folder

    choose_cache_folder()
    if is_loaded or sys.platform != "linux":
        yield warm_up
        return
    helper = multiprocessing.get_context("fork").Process(target=_warm_up_draws_quietly)
    helper.start()

    def finish() -> None:
        warm_up_updates()
        helper.join()
        warm_up_draws()

    try:
        yield finish
    finally:
        helper.kill()
        helper.join()


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in progress."""
    with ExitStack() as stack:
        # These two fork this process, so they must come before any thread or database.
        finish_compiling = stack.enter_context(_compiling_ahead())
        workers = stack.enter_context(closing(WorkerPool(_prepare_worker)))
        log_as_json(logging.INFO)
        service = stack.enter_context(open_service(settings, workers))
        if not is_loopback(host) and not service.keyring.in_use:
            raise Forbidden(
                "loopback_only",
                f"With no key set up, the service listens only on loopback, not on {host}. "
                "Run `ctpsrl keys create`, or set CTPSRL_ADMIN_KEY.",
            )
        listener, url = _listen(host, port)
        url += settings.path_prefix
        remove_stray_scratch()
        finish_compiling()
        server = _uvicorn(service)
        # uvicorn raises the signal again after draining, which would skip closing the service.
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, server.handle_exit)
        # Everything loaded so far lives until exit, and rescanning it would cause collection
        # pauses.
        gc.freeze()
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        service.database.announce(url)
        on_ready(url)
        server.run([listener])
