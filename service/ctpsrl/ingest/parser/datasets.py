"""Read the dataset of each row, and turn its label into a valid name."""

import hashlib
import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.parser.values import UNDECLARED
from ctpsrl.ingest.validation_errors import Faults, Rule, shown

_NO_NAME = Rule(
    "invalid_dataset",
    "is not a dataset name",
    f"Give each row the name of its policy, in at most {limits.LABEL_LENGTH} characters.",
)


def name_for(label: str) -> str:
    """Return the dataset name for a label.

    A label that is not a valid name gets one made of its letters and its hash. The hash keeps `a+b`
    and `a b` apart, even if they come in different uploads.
    """
    if re.fullmatch(NAME_PATTERN, label):
        return label
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label))
    stem = re.sub(r"[^A-Za-z0-9._]+", "-", letters)[:57].strip("._-")
    return f"{stem or 'dataset'}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"


class Datasets:
    """Number the datasets in order of appearance. If `named` is given, all rows belong to it."""

    def __init__(self, named: str | None) -> None:
        self._indices: dict[str, int] = {}
        self.labels: list[str] = []
        self.names: list[str] = []
        if named is None:
            return
        if not re.fullmatch(NAME_PATTERN, values.proposed_label(named)):
            raise Invalid(
                _NO_NAME.code,
                f"{shown(named)} {_NO_NAME.complaint}. A name has up to 64 letters, digits, '.', "
                "'_' and '-', and starts with a letter or a digit.",
            )
        self._index(named)

    def read(self, cells: Cells, faults: Faults) -> NDArray[np.int16]:
        indices = cells.map_distinct(self._index, np.int16)
        cells.report(faults, _NO_NAME, indices == UNDECLARED)
        return cells.spread(indices)

    def _index(self, cell: str) -> int:
        if (label := values.proposed_label(cell)) in self._indices:
            return self._indices[label]
        name = name_for(label)
        if name != label and (values.is_missing(label) or len(label) > limits.LABEL_LENGTH):
            return UNDECLARED
        if name in self.names:
            rival = self.labels[self.names.index(name)]
            detail = f"The datasets {shown(rival)} and {shown(label)} would both be {name!r}."
            raise Invalid(_NO_NAME.code, f"{detail} Rename one.")
        remedy = "A dataset is one behaviour policy: is the right column mapped to it?"
        limits.require_within(
            "The number of datasets", len(self.names) + 1, limits.DATASETS, remedy
        )
        self.labels.append(label)
        self.names.append(name)
        return self._indices.setdefault(label, len(self._indices))
