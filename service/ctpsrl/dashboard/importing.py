"""Storing a dropped file. A file that is refused leaves no problem and no label behind."""

from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.datastructures import QueryParams

from ctpsrl.dashboard.dropped import Dropped, read_options
from ctpsrl.dashboard.forms import horizon_in, problem_in
from ctpsrl.declaration import ProblemChange
from ctpsrl.errors import Conflict, NotFound
from ctpsrl.logs import ReadOptions, extend_problem, propose_problem, read_log
from ctpsrl.logs.importing.local import file_key
from ctpsrl.problem import Definition
from ctpsrl.services.catalog import problems, uploads
from ctpsrl.services.catalog.uploads import Receipt
from ctpsrl.services.context import Context
from ctpsrl.services.keys import Grant, Role


def require_new_problem(context: Context, grant: Grant, name: str) -> None:
    """Declaring a problem that exists would append labels to it, and those stay for ever."""
    grant.require(Role.ADMIN, name)
    try:
        problems.problem_definition(context, name)
    except NotFound:
        return
    raise Conflict("problem_exists", f"There is a problem {name!r} already. Choose another name.")


def propose(dropped: Dropped, form: QueryParams) -> Definition:
    options = read_options(dropped, form, needs_observation=False)
    return propose_problem([(dropped.path, options)], horizon=horizon_in(form))


def import_as_new(context: Context, name: str, dropped: Dropped, form: QueryParams) -> Receipt:
    options, stated = read_options(dropped, form, needs_observation=False), problem_in(form)
    logs = [(dropped.path, options)]
    problem = propose_problem(logs, horizon=stated.horizon, reward=stated.reward)
    _declare(context, name, problem, dropped, options)
    return _ingest(context, name, dropped, options)


def import_into(context: Context, name: str, dropped: Dropped, form: QueryParams) -> Receipt:
    _, problem = problems.problem_definition(context, name)
    options = read_options(dropped, form, needs_observation=len(problem.observations) > 1)
    logs = [(dropped.path, options)]
    if "add_labels" in form and (longer := extend_problem(problem, logs)) != problem:
        _declare(context, name, longer, dropped, options)
    return _ingest(context, name, dropped, options)


def _declare(
    context: Context, name: str, problem: Definition, dropped: Dropped, options: ReadOptions
) -> None:
    """Only once the whole file is known to fit the problem."""
    problem.shape.require_within_limits()
    with TemporaryDirectory(dir=dropped.path.parent) as scratch:
        read_log(dropped.path, problem, options, Path(scratch))
    labels = list(problem.observations), list(problem.actions)
    problems.put_problem(context, name, ProblemChange(*labels, problem.horizon, problem.reward))


def _ingest(context: Context, name: str, dropped: Dropped, options: ReadOptions) -> Receipt:
    key = file_key(dropped.path, options)
    return uploads.ingest(context, name, dropped.path, options, key, dropped.path.parent)
