"""The routes that upload, list, export and withdraw logs."""

from dataclasses import replace
from functools import partial
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.app.catalog import problems, uploads
from ctpsrl.domain.errors import Unsupported
from ctpsrl.domain.fields import LARGEST_ID, UploadKey
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.queries import DatasetsQuery, UploadQuery, UploadsQuery
from ctpsrl.ingest import Format
from ctpsrl.ingest.formats.signatures import is_packed
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadView
from ctpsrl.interfaces.http.bodies import charset_of, media_type_of, save_upload
from ctpsrl.interfaces.http.files import accepted_format, exported_file, scratch_folder
from ctpsrl.interfaces.http.form_parts import FORM, is_plain_name, save_parts
from ctpsrl.interfaces.http.guarded_routes import PROBLEM, TheContext, new_router, service_of
from ctpsrl.interfaces.http.parameters import PathName, ThePage, from_query

router = new_router("Logs")

_EXPORTS = (Format.CSV, Format.NDJSON, Format.PARQUET, Format.JSON)
_FILE = {"schema": {"type": "string", "format": "binary"}}
_TABLES = {format.value: _FILE for format in Format} | {
    Format.JSON.value: {
        "schema": {"type": "array", "items": {"type": "object"}},
        "example": [{"observation": "new", "action": "coupon", "reward": 1}],
    }
}

# These media types do not name a table format, so the content decides.
_ANY_FILE = (
    "application/octet-stream",
    "application/zip",
    "application/x-zip-compressed",
    "application/gzip",
    "application/x-gzip",
    "application/zstd",
    "application/x-tar",
    "application/x-bzip2",
    "application/x-xz",
    "application/vnd.ms-excel",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.oasis.opendocument.spreadsheet",
)
_PARTS = {"type": "array", "items": _FILE["schema"]}
_FORM = {
    "type": "object",
    "properties": {"log": _PARTS | {"minItems": 1}, "rewards": _PARTS},
    "required": ["log"],
}
_BODIES = _TABLES | dict.fromkeys(_ANY_FILE, _FILE) | {FORM: {"schema": _FORM}}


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
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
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
    service, media_type = service_of(request), media_type_of(request)
    if media_type not in _BODIES:
        detail = f"Set `Content-Type` to one of {', '.join(Format)}, {_ANY_FILE[0]} or {FORM}."
        raise Unsupported("unsupported_media_type", detail)
    limit, file = service.settings.max_upload_bytes, query.file
    format = Format(media_type) if media_type in _TABLES else None
    charset = None if query.charset else charset_of(request)
    options = replace(uploads.read_options(query, format, charset), max_bytes=limit)
    # Check the name before reading the body, so that a typo does not cost a whole transfer.
    await run_in_threadpool(problems.problem_definition, service.context, problem)
    with scratch_folder() as scratch:
        (received := scratch / "received").mkdir()
        if media_type == FORM:
            parts = await save_parts(request, received, limit)
            log, file = parts.log, file or _form_name(parts.log)
            stated = options.charset or parts.charset or None
            options = replace(options, rewards=tuple(parts.rewards), charset=stated)
        else:
            name = file.removesuffix(".gz") if file else ""
            log = [
                await save_upload(request, received, limit, name if is_plain_name(name) else "body")
            ]
        size = log[0].stat().st_size if media_type != FORM and not is_packed(log[0]) else limit
        arguments = (service.context, problem, log, options, idempotency_key, scratch)
        work = partial(uploads.ingest, *arguments, file=file, dry_run=query.dry_run)
        receipt = await service.file_work.run(size, work)
    response.status_code = 200 if receipt.duplicate or query.dry_run else 201
    return receipt


def _form_name(tops: list[FilePath]) -> str:
    return tops[0].name if len(tops) == 1 else f"{tops[0].name} and {len(tops) - 1:,} more"


@router.get(PROBLEM + "/logs", response_class=Response, responses={200: {"content": _TABLES}})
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
