"""Add live counts to a posterior, in time proportional to the number of pairs that change.

The Dirichlet is conjugate to counts even when truncated, so an update is an addition. Everything
else is recomputed from a pair's totals, and so does not depend on the order of the updates.
"""

import numpy as np

from ctpsrl.inference.counts import CELL, END, Counts, Table
from ctpsrl.jit import Floats, Handle, Integers, Records, compiled, subroutine
from ctpsrl.learners.tabular import guard
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Pooled, Posterior, Settings
from ctpsrl.learners.tabular.posterior.step_cells import CELLS_PER_STEP, step_cells
from ctpsrl.learners.tabular.prior import dispersion, hyperprior, pooling

FINISHED = -1

# `FINISHED` or the cell at which the entries ran out of room, and whether the guard now refutes a
# pair that changed.
Progress = tuple[int, bool]


def hold(posterior: Posterior) -> Handle[Posterior]:
    """Wrap a posterior in a `Handle`, so that compiled code can take it without a conversion."""
    handle = _new_handle(posterior)
    handle.value = posterior
    return handle


@compiled
def _new_handle(posterior: Posterior) -> Handle[Posterior]:
    return Handle(posterior)


@compiled
def add_steps(
    handle: Handle[Posterior], values: Floats, is_range: bool, steps: Floats, first: int
) -> Progress:
    """Add `steps`, whose rows are (observation, action, reward, following) as in `count_steps`."""
    cells, size = np.empty(len(steps) * CELLS_PER_STEP, CELL), 0
    for k in range(len(steps)):
        o, a, reward, following = int(steps[k, 0]), int(steps[k, 1]), steps[k, 2], int(steps[k, 3])
        size += step_cells(values, is_range, o, a, reward, following, 1.0, cells[size:])
    return _update(handle.value, cells[:size], True, first)


@compiled
def update(handle: Handle[Posterior], cells: Counts, adds: bool, first: int) -> Progress:
    """Add to the live counts, or replace them. Cells of unrelated tables are skipped."""
    return _update(handle.value, cells, adds, first)


@subroutine
def _update(posterior: Posterior, cells: Counts, adds: bool, first: int) -> Progress:
    _require_within_table(posterior, cells)
    stop, is_any_refuted = first + _write(posterior, cells[first:], adds), False
    for cell in cells[first:stop]:
        index = cell["observation"] * posterior.settings.actions + cell["action"]
        if posterior.pairs[index].is_stale:
            _refresh_pair(posterior, index)
            is_any_refuted |= posterior.pairs[index].is_refuted
    return FINISHED if stop == len(cells) else stop, is_any_refuted


@compiled
def refresh(handle: Handle[Posterior], indices: Integers, releases: bool) -> None:
    """Recompute these pairs' statistics. With `releases`, first drop their logs permanently."""
    posterior = handle.value
    for index in indices:
        pair = posterior.pairs[index]
        if releases:
            _make_stale(posterior, index % posterior.settings.actions, pair)
            pair.is_released, pair.is_refuted, pair.log_ratio = True, False, 0.0
        _refresh_pair(posterior, index)


@compiled
def set_design_effects(handle: Handle[Posterior], indices: Integers, effects: Floats) -> bool:
    """Replace these pairs' design effects, and return whether the guard now refutes any."""
    posterior, is_any_refuted = handle.value, False
    for k in range(len(indices)):
        if not 0 <= indices[k] < len(posterior.pairs):
            raise IndexError("A design effect lies outside the problem's shape.")
        pair = posterior.pairs[indices[k]]
        pair.repeats, entries = effects[k] - 1, posterior.entries[pair.start : pair.stop]
        pair.is_refuted = guard.is_refuted(posterior.settings, pair, entries)
        is_any_refuted |= pair.is_refuted
    return is_any_refuted


@subroutine
def _refresh_pair(posterior: Posterior, index: int) -> None:
    """Recompute what depends on a pair's counts: their sum, the likelihoods and the guard."""
    settings, pair = posterior.settings, posterior.pairs[index]
    entries = posterior.entries[pair.start : pair.stop]
    pair.live, pair.is_stale = 0.0, False
    for entry in entries:
        pair.live += entry.live
    if hyperprior.applies(posterior.hyperprior, pair):
        scale = 1 / dispersion.point_estimate(pair, entries) if settings.learns_dispersion else 1.0
        hyperprior.refit(posterior.hyperprior, index, settings, pair, entries, scale)
    if pooling.is_on(posterior.pooling):
        pooling.count(posterior.pooling, index % settings.actions, pair, entries, 1)
        pooling.refit(posterior.pooling, index % settings.actions)
    if guard.is_under_test(settings, pair):
        pair.log_ratio = guard.log_ratio(settings, pair, entries, True)
        pair.is_refuted = guard.is_refuted(settings, pair, entries)


@subroutine
def _require_within_table(posterior: Posterior, cells: Counts) -> None:
    """Check the indices, since compiled code would otherwise write over unrelated memory."""
    settings, observations = posterior.settings, len(posterior.pooled.summaries)
    for cell in cells:
        is_pair = 0 <= cell["observation"] < observations and 0 <= cell["action"] < settings.actions
        if not is_pair or (_is_of_entry(settings, cell) and cell["outcome"] >= settings.outcomes):
            raise IndexError("A live count lies outside the problem's shape.")


@subroutine
def _write(posterior: Posterior, cells: Counts, adds: bool) -> int:
    """Write the cells until the entries run out of room, and return how many were written."""
    settings, entries, used = posterior.settings, posterior.entries, posterior.entries_used
    for done in range(len(cells)):
        cell = cells[done]
        pair = posterior.pairs[cell["observation"] * settings.actions + cell["action"]]
        if _is_of_squares(settings, cell):
            _make_stale(posterior, cell["action"], pair)
            pair.live_squares = cell["weight"] + (pair.live_squares if adds else 0.0)
        elif _is_of_entry(settings, cell):
            outcome = settings.outcomes - 1 if cell["outcome"] == END else cell["outcome"]
            place = pair.start
            while place < pair.stop and entries[place].outcome < outcome:
                place += 1
            if place == pair.stop or entries[place].outcome != outcome:
                offset = place - pair.start
                if pair.stop == pair.limit and not _move_to_end(pair, entries, used):
                    return done
                place = pair.start + offset
                _insert(pair, entries, place, outcome)
                _copy_pooled(posterior.pooled, cell["observation"], entries[place])
            _make_stale(posterior, cell["action"], pair)
            entry = entries[place]
            if cell["table"] == settings.table:
                entry.live = cell["weight"] + (entry.live if adds else 0.0)
            else:
                entry.live_reward = cell["weight"] + (entry.live_reward if adds else 0.0)
    return len(cells)


@subroutine
def _make_stale(posterior: Posterior, action: int, pair: Pair) -> None:
    """Remove the pair's terms from the pooled sums. Call this before its counts change."""
    if not pair.is_stale and pooling.is_on(posterior.pooling):
        entries = posterior.entries[pair.start : pair.stop]
        pooling.count(posterior.pooling, action, pair, entries, -1)
    pair.is_stale = True


@subroutine
def _is_of_squares(settings: Settings, cell: np.void) -> bool:
    if settings.couples_rewards:
        return bool(cell["table"] == Table.TRANSITION_SQUARES.value)
    return bool(settings.learns_dispersion and cell["table"] == Table.SQUARES.value)


@subroutine
def _is_of_entry(settings: Settings, cell: np.void) -> bool:
    """Return whether the cell belongs to an entry. Unknown outcomes do not."""
    is_reward = settings.couples_rewards and cell["table"] == Table.TRANSITION_REWARDS.value
    return bool((cell["table"] == settings.table or is_reward) and cell["outcome"] >= END)


@subroutine
def _move_to_end(pair: Pair, entries: Records[Entry], used: Integers) -> bool:
    """Move a full pair to the free end of `entries` with twice the room, if that fits."""
    start, listed = used[0], pair.stop - pair.start
    limit = start + 2 * (listed + 1)
    if limit > len(entries):
        return False
    for k in range(listed):
        entries[start + k] = entries[pair.start + k]
    pair.start, pair.stop, pair.limit = start, start + listed, limit
    used[0] = limit
    return True


@subroutine
def _insert(pair: Pair, entries: Records[Entry], place: int, outcome: int) -> None:
    for k in range(pair.stop, place, -1):
        entries[k] = entries[k - 1]
    pair.stop += 1
    entry = entries[place]
    entry.outcome = outcome
    entry.lower = entry.confounded = entry.other_actions = entry.unconfounded = entry.live = 0.0
    entry.live_reward = entry.logged_reward = entry.pooled_reward = 0.0


@subroutine
def _copy_pooled(pooled: Pooled, observation: int, entry: Entry) -> None:
    """Copy a new entry's pooled count, all of which comes from the other actions' logs."""
    for k in range(pooled.starts[observation], pooled.starts[observation + 1]):
        if pooled.outcomes[k] == entry.outcome:
            entry.other_actions, entry.pooled_reward = pooled.counts[k], pooled.rewards[k]
