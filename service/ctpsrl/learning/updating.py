"""Live counts into a ledger. The cost is that of the rows that change."""

import numpy as np

from ctpsrl.causal.counts import END, Table
from ctpsrl.compiling import Array, Record, compiled
from ctpsrl.learning import guard, priors, spread
from ctpsrl.learning.layout import Ledger, Usual

_SQUARES, _PAYOFFS, _PAYOFF_SQUARES = map(int, (Table.SQUARES, Table.PAYOFFS, Table.PAYOFF_SQUARES))


@compiled
def absorb(ledger: Ledger, table: int, cells: Array, adds: bool) -> tuple[Array, Array]:
    """Sets, or adds to, the live counts of the cells that belong to `table`.

    Returns the entries, which may have moved, and the rows that changed.
    """
    head, rows, entries = ledger.head[0], ledger.rows, ledger.entries
    touched, count = np.empty(len(cells), np.int64), 0
    for cell in cells:
        index = cell.observation * head.actions + cell.action
        row = rows[index]
        is_payoff = cell.table == _PAYOFFS and head.has_payoffs
        if (cell.table == _SQUARES and head.has_spread) or (
            cell.table == _PAYOFF_SQUARES and head.has_payoffs
        ):
            row.squares = cell.weight + (row.squares if adds else 0.0)
        elif (cell.table == table or is_payoff) and cell.outcome >= END:
            if head.used + 2 * row.length + 2 > len(entries):
                entries = _grown(entries, 2 * (head.used + row.length + 1))
            outcome = cell.outcome if cell.outcome >= 0 else head.outcomes - 1
            entry = entries[_place(head, row, entries, ledger.usual, cell.observation, outcome)]
            if is_payoff:
                entry.payoff = cell.weight + (entry.payoff if adds else 0.0)
            else:
                entry.live = cell.weight + (entry.live if adds else 0.0)
        else:
            continue
        if count == 0 or touched[count - 1] != index:
            touched[count] = index
            count += 1
    review(ledger, entries, touched[:count])
    return entries, touched[:count]


@compiled
def review(ledger: Ledger, entries: Array, indices: Array) -> None:
    """Recomputes all that follows from these rows' counts."""
    head = ledger.head[0]
    for index in indices:
        row = ledger.rows[index]
        row.live = 0.0
        for place in range(row.start, row.start + row.length):
            row.live += entries[place].live
        if head.is_adaptive and row.logged + row.others > 0:
            scale = 1 / spread.expected_dispersion(row, entries) if head.has_spread else 1.0
            priors.refit(head, row, entries, ledger.trust, index, scale)


@compiled
def is_refuted(ledger: Ledger, index: int) -> bool:
    head, row = ledger.head[0], ledger.rows[index]
    is_open = head.is_guarded and row.is_bounded and not row.is_released and row.live > 0
    return bool(is_open and guard.is_refuted(head, row, ledger.entries))


@compiled
def _grown(entries: Array, size: int) -> Array:
    grown = np.empty(size, entries.dtype)
    for index in range(len(entries)):
        grown[index] = entries[index]
    return grown


@compiled
def _place(
    head: Record, row: Record, entries: Array, usual: Usual, observation: int, outcome: int
) -> int:
    """Where the row keeps this outcome. A new one is put in order; a full row moves to the end."""
    offset = 0
    while offset < row.length and entries[row.start + offset].outcome < outcome:
        offset += 1
    if offset < row.length and entries[row.start + offset].outcome == outcome:
        return int(row.start + offset)
    if row.length == row.room:
        for each in range(row.length):
            entries[head.used + each] = entries[row.start + each]
        row.start, row.room = head.used, 2 * row.length + 2
        head.used += row.room
    for each in range(row.start + row.length, row.start + offset, -1):
        entries[each] = entries[each - 1]
    row.length += 1
    entry = entries[row.start + offset]
    entry.outcome = outcome
    entry.lower = entry.logged = entry.others = entry.clean = entry.live = 0.0
    entry.payoff = entry.logged_payoff = entry.usual_payoff = 0.0
    for each in range(usual.starts[observation], usual.starts[observation + 1]):
        if usual.outcomes[each] == outcome:
            entry.others, entry.usual_payoff = usual.counts[each], usual.payoffs[each]
    return int(row.start + offset)
