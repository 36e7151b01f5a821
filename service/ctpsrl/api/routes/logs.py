"""Logs in and out."""

from functools import partial
from typing import Annotated, Literal

from fastapi import Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl import limits
from ctpsrl.api.bodies import charset_of, media_type_of, save_upload
from ctpsrl.api.files import accepted_format, file_response, scratch_folder
from ctpsrl.api.parameters import Datasets, PathName, ThePage
from ctpsrl.api.routing import PROBLEM, TheContext, new_router, service_of
from ctpsrl.errors import Unsupported
from ctpsrl.logs import Format, ReadOptions, parse_mapping
from ctpsrl.paging import Page
from ctpsrl.schemas import LARGEST_ID, Name
from ctpsrl.services.catalog import problems, uploads
from ctpsrl.services.catalog.uploads import Receipt, UploadView

router = new_router("Logs")

_EXPORTS = (Format.CSV, Format.NDJSON, Format.PARQUET, Format.JSON)
_FILE = {"schema": {"type": "string", "format": "binary"}}
_TABLES = {format.value: _FILE for format in Format} | {
    Format.JSON.value: {
        "schema": {"type": "array", "items": {"type": "object"}},
        "example": [{"observation": "new", "action": "coupon", "reward": 1}],
    }
}


@router.post(
    PROBLEM + "/logs",
    status_code=201,
    responses={200: {"model": Receipt, "description": "A repeat, which counts once"}},
    openapi_extra={"requestBody": {"required": True, "content": _TABLES}},
)
async def upload_logs(
    request: Request,
    response: Response,
    problem: PathName,
    dataset: Annotated[Name | None, Query(description="Else a `dataset` column.")] = None,
    mapping: Annotated[
        list[str] | None, Query(alias="map", description="`FIELD:COLUMN[,COLUMN...]`")
    ] = None,
    last_row: Annotated[
        Literal["terminated"] | None, Query(description="An episode that stops has ended.")
    ] = None,
    empty_labels: Annotated[
        Literal["refuse", "skip"], Query(description="For a line with no observation or action.")
    ] = "refuse",
    idempotency_key: Annotated[
        str | None, Header(max_length=limits.LABEL_LENGTH, pattern=r"^[ -~]+$")
    ] = None,
) -> Receipt:
    """Stores one table of logged decisions, whole or not at all. gzip is accepted."""
    service = service_of(request)
    try:
        format = Format(media_type_of(request))
    except ValueError:
        detail = f"Set `Content-Type` to one of {', '.join(Format)}."
        raise Unsupported("unsupported_media_type", detail) from None
    options = ReadOptions(
        format,
        dataset,
        parse_mapping(mapping or ()),
        last_row_terminates=last_row is not None,
        charset=charset_of(request),
        skip_empty_labels=empty_labels == "skip",
    )
    # Before the body, so that a mistyped name does not cost a whole transfer.
    await run_in_threadpool(problems.problem_definition, service.context, problem)
    with scratch_folder() as scratch:
        path = await save_upload(request, scratch, service.settings.max_upload_bytes)
        receipt = await service.file_work.run(
            path.stat().st_size,
            partial(
                uploads.ingest, service.context, problem, path, options, idempotency_key, scratch
            ),
        )
    response.status_code = 200 if receipt.duplicate else 201
    return receipt


@router.get(PROBLEM + "/logs", response_class=Response, responses={200: {"content": _TABLES}})
async def export_logs(request: Request, problem: PathName, datasets: Datasets = None) -> Response:
    """The stored lines, in the format that `Accept` asks for; by default CSV."""
    service, format = service_of(request), accepted_format(request, _EXPORTS)
    export = partial(uploads.export_logs, service.context, problem, datasets or (), format)
    return await service.file_work.export(partial(file_response, export, format, f"{problem}-logs"))


@router.get(PROBLEM + "/uploads")
def list_uploads(
    context: TheContext, problem: PathName, page: ThePage, dataset: Name | None = None
) -> Page[UploadView]:
    return uploads.list_uploads(context, problem, page, dataset)


@router.delete(PROBLEM + "/uploads/{upload}", status_code=204)
def withdraw_upload(
    context: TheContext, problem: PathName, upload: Annotated[int, Path(ge=1, le=LARGEST_ID)]
) -> None:
    """Takes an upload's lines out of the bounds and the database, and frees its key."""
    uploads.withdraw_upload(context, problem, upload)
