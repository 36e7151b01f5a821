"""The routes that upload, list, export and withdraw logs."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.app.catalog import problems, uploads
from ctpsrl.domain.fields import LARGEST_ID, UploadKey
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.queries import DatasetsQuery, UploadQuery, UploadsQuery
from ctpsrl.ingest import Format
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadView
from ctpsrl.interfaces.http.bodies import charset_of
from ctpsrl.interfaces.http.files import accepted_format, exported_file, scratch_folder
from ctpsrl.interfaces.http.guarded_routes import PROBLEM, TheContext, new_router, service_of
from ctpsrl.interfaces.http.parameters import PathName, ThePage, from_query
from ctpsrl.interfaces.http.received_files import BODIES, TABLES, format_of, receive

router = new_router("Logs")

_EXPORTS = (Format.CSV, Format.NDJSON, Format.PARQUET, Format.JSON)


@router.post(
    PROBLEM + "/logs",
    status_code=201,
    response_model=None,
    responses={
        201: {"model": Receipt},
        200: {
            "model": Receipt | DryRun,
            "description": "A repeat, which counts once, or a dry run",
        },
    },
    openapi_extra={"requestBody": {"required": True, "content": BODIES}},
)
async def upload_logs(
    request: Request,
    response: Response,
    problem: PathName,
    query: Annotated[UploadQuery, from_query(UploadQuery)],
    idempotency_key: Annotated[UploadKey | None, Header()] = None,
) -> Receipt | DryRun:
    """Store one log of past decisions, whole or not at all. The body is a table, which may be
    compressed, an archive of tables, or a form whose parts are files."""
    service, format = service_of(request), format_of(request)
    limit = service.settings.max_upload_bytes
    charset = None if query.charset else charset_of(request)
    options = replace(uploads.read_options(query, format, charset), max_bytes=limit)
    # Check the name before reading the body, so that a typo does not cost a whole transfer.
    await run_in_threadpool(problems.problem_definition, service.context, problem)
    with scratch_folder() as scratch:
        log, options, file, size = await receive(request, options, query.file, scratch)
        arguments = (service.context, problem, log, options, idempotency_key, scratch)
        work = partial(uploads.ingest, *arguments, file=file, dry_run=query.dry_run)
        receipt = await service.file_work.run(size, work)
    response.status_code = 200 if receipt.duplicate or query.dry_run else 201
    return receipt


@router.get(PROBLEM + "/logs", response_class=Response, responses={200: {"content": TABLES}})
async def export_logs(
    request: Request, problem: PathName, query: Annotated[DatasetsQuery, from_query(DatasetsQuery)]
) -> Response:
    """Return the stored rows in the format that `Accept` names, by default CSV."""
    service, format = service_of(request), accepted_format(request, _EXPORTS)
    export = partial(uploads.export_logs, service.context, problem, query.datasets, format)
    return await exported_file(service, export, format, f"{problem}-logs")


@router.get(PROBLEM + "/uploads")
def list_uploads(
    request: Request,
    response: Response,
    context: TheContext,
    problem: PathName,
    page: ThePage,
    query: Annotated[UploadsQuery, from_query(UploadsQuery)],
) -> Page[UploadView]:
    """List the uploads. The header `Upload-Limit: max-size=BYTES` gives the largest allowed."""
    response.headers["Upload-Limit"] = f"max-size={service_of(request).settings.max_upload_bytes}"
    return uploads.list_uploads(context, problem, page, query.dataset)


@router.delete(PROBLEM + "/uploads/{upload}", status_code=204)
def withdraw_upload(
    context: TheContext, problem: PathName, upload: Annotated[int, Path(ge=1, le=LARGEST_ID)]
) -> None:
    """Remove an upload and free its idempotency key. Rows that another upload has too remain."""
    uploads.withdraw_upload(context, problem, upload)
