"""The steps of an import. Each takes the files as its body and the forms' values as its query."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.app.catalog import problems
from ctpsrl.app.catalog.earlier_imports import dataset_last_used, options_last_used
from ctpsrl.app.keys import Role
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Conflict
from ctpsrl.ingest.importer.destination import Destination, StoredProblem
from ctpsrl.ingest.importer.plan import Plan, carry_out, make_plan
from ctpsrl.ingest.importer.problems import Stated
from ctpsrl.ingest.uploads.records import Receipt
from ctpsrl.interfaces.dashboard.forms import name_in
from ctpsrl.interfaces.dashboard.import_choices import choices_in, stated_in
from ctpsrl.interfaces.dashboard.import_form import blank_form
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, page_router
from ctpsrl.interfaces.dashboard.routes.problems import require_new_problem
from ctpsrl.interfaces.dashboard.templating import link, render
from ctpsrl.interfaces.dashboard.uploaded_files import UploadedFiles, receive
from ctpsrl.interfaces.http.files import scratch_folder
from ctpsrl.interfaces.http.guarded_routes import TheContext, TheGrant, needs, service_of
from ctpsrl.interfaces.http.parameters import PathName
from ctpsrl.interfaces.python.import_destination import destination_in
from ctpsrl.storage.problem_data import problem_not_found

router = page_router()

_MAY_CREATE = needs(Role.ADMIN, any_problem=True)


async def _with_files(request: Request, use: Callable[[UploadedFiles], Response]) -> Response:
    service = service_of(request)
    limit = service.settings.max_upload_bytes
    with scratch_folder() as scratch:
        files = await receive(request, scratch, limit)
        # However small they are, the files may unpack to the limit.
        return await service.file_work.run(limit, partial(use, files))


def _columns(request: Request, problem: str | None, files: UploadedFiles) -> Response:
    context = service_of(request).context
    recalled = options_last_used(context, problem, files.logs[0]) if problem else {}
    definition = problems.problem_definition(context, problem)[1] if problem else None
    form = context.offload(blank_form, files, request.query_params, recalled, definition)
    return render(request, "parts/columns.html", problem=problem, form=form, logs=files.logs)


def _plan(
    request: Request,
    files: UploadedFiles,
    stored: StoredProblem | None,
    stated: Stated,
    is_preview: bool = False,
) -> Plan:
    choices = choices_in(request.query_params, files, stored, stated)
    context, upload = service_of(request).context, None
    if stored:
        upload = destination_in(context, stored.name, files.scratch).upload
        choices = replace(choices, recall=partial(dataset_last_used, context, stored.name))
    arguments = files.logs, choices, stored, files.scratch
    try:
        plan = context.offload(make_plan, *arguments, upload=upload, is_preview=is_preview)
        if plan.refusal:
            raise plan.refusal
    except Conflict as refusal:
        if len(files.logs) > 1:
            refusal.detail += " Import this log on its own, or that would apply to the others too."
        raise
    return plan


def _store(plan: Plan, destination: Destination) -> Response:
    outcomes = [each for _, each in carry_out(plan, destination) if isinstance(each, Receipt)]
    del outcomes[limits.DATASETS :]
    location = link(
        f"/problems/{destination.name}/logs",
        stored=[each.upload for each in outcomes if not each.duplicate],
        repeat=[each.upload for each in outcomes if each.duplicate],
    )
    return Response(status_code=201, headers={"Location": location})


async def _with_plan(
    request: Request,
    problem: str,
    use: Callable[[Plan, Destination], Response],
    is_preview: bool = False,
) -> Response:
    context = service_of(request).context

    def work(files: UploadedFiles) -> Response:
        destination = destination_in(context, problem, files.scratch)
        if (stored := destination.find()) is None:
            raise problem_not_found(problem)
        return use(_plan(request, files, stored, Stated(), is_preview), destination)

    # Check that the problem exists before receiving a body that may be large.
    await run_in_threadpool(problems.problem_definition, context, problem)
    return await _with_files(request, work)


@router.post(PROBLEM + "/logs/preview")
async def preview_log(request: Request, problem: PathName) -> Response:
    return await _with_files(request, partial(_columns, request, problem))


@router.post(PROBLEM + "/logs/plan")
async def check_log(request: Request, problem: PathName) -> Response:
    return await _with_plan(
        request,
        problem,
        lambda plan, _: render(request, "parts/plan.html", plan=plan),
        is_preview=True,
    )


@router.post(PROBLEM + "/logs")
async def import_log(request: Request, problem: PathName) -> Response:
    return await _with_plan(request, problem, _store)


@router.post("/new/preview", openapi_extra=_MAY_CREATE)
async def preview_first_log(request: Request) -> Response:
    return await _with_files(request, partial(_columns, request, None))


@router.post("/new/proposal", openapi_extra=_MAY_CREATE)
async def propose_problem(request: Request, grant: TheGrant) -> Response:
    form = request.query_params

    def propose(files: UploadedFiles) -> Response:
        plan = _plan(request, files, None, stated_in(form))
        name = grant.problem or files.logs[0].dataset
        return render(request, "parts/proposal.html", plan=plan, name=name)

    return await _with_files(request, propose)


@router.post("/new/import", openapi_extra=_MAY_CREATE)
async def import_first_log(request: Request, context: TheContext, grant: TheGrant) -> Response:
    form = request.query_params
    name = name_in(form, "name", "problem")

    def store(files: UploadedFiles) -> Response:
        plan = _plan(request, files, None, stated_in(form))
        return _store(plan, destination_in(context, name, files.scratch))

    await run_in_threadpool(require_new_problem, context, grant, name)
    return await _with_files(request, store)
