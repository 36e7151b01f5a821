"""The steps of an import. Each takes the file as its body and the form as its query."""

from collections.abc import Callable
from functools import partial

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.api.bodies import save_upload
from ctpsrl.api.files import scratch_folder
from ctpsrl.api.parameters import PathName
from ctpsrl.api.routing import TheContext, TheGrant, needs, service_of
from ctpsrl.dashboard import importing
from ctpsrl.dashboard.dropped import FIELD_TITLES, Dropped, guessed_field, opened
from ctpsrl.dashboard.forms import name_in
from ctpsrl.dashboard.rendering import link, render
from ctpsrl.dashboard.routing import PROBLEM, page_router
from ctpsrl.errors import Invalid
from ctpsrl.logs import preview
from ctpsrl.services.catalog import problems
from ctpsrl.services.catalog.uploads import Receipt, fields_last_read
from ctpsrl.services.keys import Role

router = page_router()

_MAY_CREATE = needs(Role.ADMIN, any_problem=True)
_LINES_PREVIEWED = 4
_TOP_BYTES = 2**20


async def _with_file(request: Request, use: Callable[[Dropped], Response]) -> Response:
    service, form = service_of(request), request.query_params
    limit = service.settings.max_upload_bytes
    with scratch_folder() as scratch:
        path = await save_upload(request, scratch, _TOP_BYTES if "top" in form else limit)
        if not (size := path.stat().st_size):
            raise Invalid("empty_log", "The file is empty.")
        return await service.file_work.run(size, lambda: use(opened(path, form, limit)))


def _columns(request: Request, problem: str | None, dropped: Dropped) -> Response:
    top = preview(dropped.path, dropped.format, _LINES_PREVIEWED)
    before = fields_last_read(service_of(request).context, problem) if problem else {}
    columns = [
        (name, [row[index] for row in top.rows], guessed_field(name, before))
        for index, name in enumerate(top.columns)
    ]
    values = {"problem": problem, "dropped": dropped, "columns": columns, "fields": FIELD_TITLES}
    return render(request, "parts/columns.html", 200, **values)


def _stored(problem: str, receipt: Receipt) -> Response:
    repeat = receipt.duplicate or None
    location = link(f"/problems/{problem}/logs", stored=receipt.upload, repeat=repeat)
    return Response(status_code=201, headers={"Location": location})


@router.post(PROBLEM + "/logs/preview")
async def preview_file(request: Request, problem: PathName) -> Response:
    return await _with_file(request, partial(_columns, request, problem))


@router.post(PROBLEM + "/logs")
async def import_file(request: Request, context: TheContext, problem: PathName) -> Response:
    def store(dropped: Dropped) -> Response:
        form = request.query_params
        return _stored(problem, importing.import_into(context, problem, dropped, form))

    await run_in_threadpool(problems.problem_definition, context, problem)
    return await _with_file(request, store)


@router.post("/new/preview", openapi_extra=_MAY_CREATE)
async def preview_first_file(request: Request) -> Response:
    return await _with_file(request, partial(_columns, request, None))


@router.post("/new/proposal", openapi_extra=_MAY_CREATE)
async def propose_problem(request: Request, grant: TheGrant) -> Response:
    def propose(dropped: Dropped) -> Response:
        proposal = importing.propose(dropped, request.query_params)
        name = grant.problem or dropped.suggested_name
        return render(request, "parts/proposal.html", proposal=proposal, name=name)

    return await _with_file(request, propose)


@router.post("/new/import", openapi_extra=_MAY_CREATE)
async def import_first_file(request: Request, context: TheContext, grant: TheGrant) -> Response:
    form = request.query_params
    name = name_in(form, "name", "problem")

    def store(dropped: Dropped) -> Response:
        return _stored(name, importing.import_as_new(context, name, dropped, form))

    await run_in_threadpool(importing.require_new_problem, context, grant, name)
    return await _with_file(request, store)
