"""The destination of an import into a database that this process has open."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ctpsrl.app.catalog import uploads
from ctpsrl.app.context import Context
from ctpsrl.ingest import ParsedLog
from ctpsrl.ingest.importer.destination import Destination
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.uploads.records import DryRun
from ctpsrl.interfaces.python.transport import InProcessTransport
from ctpsrl_client import Sync
from ctpsrl_client.clients import Service
from ctpsrl_client.transport import Target


def destination_in(context: Context, problem: str, scratch: Path) -> Destination:
    """Return a destination that stores the logs as the importer has already parsed them."""
    service = Service(Sync(), InProcessTransport(context, nullcontext(), warns=False), Target())
    return Destination(
        problem, service.problem(problem), partial(_upload, context, problem, scratch)
    )


def _upload(
    context: Context, problem: str, scratch: Path, log: OpenLog, parsed: ParsedLog, dry_run: bool
) -> DryRun:
    arguments = context, problem, log.unpacked, log.options, None, scratch
    return uploads.ingest(*arguments, file=log.files.stored_name, dry_run=dry_run, parsed=parsed)
