"""What a problem in process holds, for tests that look below the public calls."""

from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.catalog.stored_rows import chunks_by_upload


def state_of(problem):
    return problem._local.context.catalog.state_named(problem.get()["name"])


def partition_in(problem):
    return partition_of(problem._local.context, state_of(problem), None, ())


def stored_chunks(problem, dataset):
    row, _ = state_of(problem).datasets[dataset]
    return [chunk for upload in chunks_by_upload(problem._storage, row) for chunk in upload]
