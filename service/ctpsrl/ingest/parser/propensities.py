"""Parse propensities, and warn about an unread column that may hold them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ctpsrl.ingest.columns import words_of
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.values import Decimals
from ctpsrl.ingest.validation_errors import Faults, Rule, shown
from ctpsrl_client.fields import PROPENSITY_TOLERANCE, exported_propensity
from ctpsrl_client.messages import Message, give

_NAMES = frozenset({"propensity", "propensities", "pscore", "prob", "probs", "probability", "ps"})
_QUALIFIERS = frozenset(
    {"action", "arm", "treatment", "assignment", "chosen", "choice", "selection", "decision"}
    | {"logged", "logging", "behavior", "behaviour", "policy", "score", "scores", "of"}
)

_ZERO = Rule(
    "propensity_out_of_range",
    "cannot be a propensity, since the row's action was taken",
    "Write the probability of that action, with enough digits that it is not rounded to 0.",
)
_NEGATIVE = Rule(
    "propensity_out_of_range",
    "is negative, so it cannot be a propensity",
    "If the column holds logarithms, write the probabilities themselves.",
)
_ABOVE_1 = Rule(
    "propensity_out_of_range",
    "is above 1, so it cannot be a propensity",
    "If the column holds percentages, divide them by 100. If it holds weights, write 1 / weight.",
)


def read_propensities(cells: Cells, decimals: Decimals, faults: Faults) -> NDArray[np.float64]:
    numbers = decimals.read(cells, faults)
    cells.report(faults, _ZERO, numbers == 0)
    cells.report(faults, _NEGATIVE, numbers < 0)
    cells.report(faults, _ABOVE_1, numbers > 1 + PROPENSITY_TOLERANCE)
    return cells.spread(np.minimum(numbers, 1.0))


def unread_propensities(layout: Layout, options: ReadOptions) -> Iterator[str]:
    if Field.PROPENSITY in layout.columns or options.ignores(Field.PROPENSITY):
        return
    if exported_propensity(layout.source.columns):
        return
    for index, name in layout.unread.items():
        words = words_of(name.rpartition(".")[2])
        is_named = bool(words & _NAMES and words <= _NAMES | _QUALIFIERS) or words == {"p", "score"}
        if is_named and (layout.sample.numbers(index) > 0).any():
            yield Message(
                "The column {column} is not read. If it is the probability with which the row's "
                "own action was chosen, {fix}. Without that, a policy that varied those "
                "probabilities by context is not unconfounded.",
                code="unread_propensities",
                column=shown(name),
                fix=give("map", Field.PROPENSITY, name),
            )
            return
