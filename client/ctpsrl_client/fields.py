"""The fields of a log and how they are spelled, shared by the Spark reader and the service."""

import csv
import re
import string
import unicodedata
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal


class Field(StrEnum):
    OBSERVATION = "observation"
    ACTION = "action"
    REWARD = "reward"
    EPISODE = "episode"
    STEP = "step"
    TIME = "time"
    UNIT = "unit"
    NEXT_OBSERVATION = "next_observation"
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    COUNT = "count"
    REWARD_SUM = "reward_sum"
    DATASET = "dataset"
    EPISODE_POSITION = "episode_position"
    PROPENSITY = "propensity"
    ROW_SAMPLING_RATE = "row_sampling_rate"
    REWARD_EPISODE = "reward_episode"
    REWARD_TIME = "reward_time"
    CLUSTER = "cluster"
    TOO_RECENT = "too_recent"
    CANDIDATE = "candidate"


IfExists = Literal["append", "merge", "replace"]
# The key in a Parquet file's metadata under which the client lists the columns of categories.
CATEGORICAL_KEY = "ctpsrl.categorical"

FLAGS = (Field.TERMINATED, Field.TRUNCATED)
# An upload works these fields out for itself, unless they are mapped or the log is an export.
INFERRED = (Field.REWARD_TIME, Field.CLUSTER, Field.TOO_RECENT)
# A feature may have the name of one of these fields. An export with both calls it `features.NAME`.
SHARED_NAMES = (Field.UNIT, *INFERRED)
# A log may have several candidates. Each is stored and exported as `candidate.NAME`.
CANDIDATE_PREFIX = f"{Field.CANDIDATE}."
REWARD_TOLERANCE = 1e-9
# Single-precision probabilities can add up to a little over 1.
PROPENSITY_TOLERANCE = 1e-6
LARGEST_WHOLE = 10**15
# A unit with more decisions is not sampled as a whole, since it would fill the sample or be absent.
LARGEST_WHOLE_UNIT = 1_000
# Unix times from 1989 to 2103. The range is narrow enough that a value's size reveals its unit.
EPOCH_SECONDS = (6e8, 4.2e9)
TRUE_WORDS, FALSE_WORDS = ("true", "t", "yes", "y"), ("false", "f", "no", "n")

# What programs write in place of a missing id or label.
MISSING_NAMES = (
    *("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NaT", "None", ".", "undefined"),
    *("NULL", "null", "(null)", "(not set)", "\\N", "\\\\N"),
)
# What R, pandas, Stata, SAS, spreadsheets and databases write for a missing number, in lower case.
MISSING = frozenset(
    {*map(str.lower, MISSING_NAMES), "", "-nan", "--", "._"}
    | {f".{letter}" for letter in string.ascii_lowercase}
)
# The propensity column of each of our own exports, and other columns that identify that export.
_EXPORTED_PROPENSITIES = {
    "propensity": {"upload", "dataset", "episode_position"},
    "probability": {"source", "bounds_version", "decided_at"},
}


def folded(name: str) -> str:
    """Normalise a column name for comparison: ` Next Observation` becomes `next_observation`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def candidate_name(column: str) -> str:
    """Return the name under which a column of a candidate policy's picks is stored."""
    return folded(column).removeprefix(CANDIDATE_PREFIX)


def split_names(text: str) -> list[str]:
    """Split a comma-separated list of names. A name that holds a comma is in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def exported_propensity(columns: Iterable[str]) -> str | None:
    """Return the propensity column if the table was exported by ctpsrl.

    In any other table, a column of that name may hold the probability of something else.
    """
    present = set(map(folded, columns))
    found = (name for name, others in _EXPORTED_PROPENSITIES.items() if {name, *others} <= present)
    return next(found, None)
