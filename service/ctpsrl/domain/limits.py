"""The limits above which a request is refused."""

from ctpsrl.domain.errors import OverLimit

OBSERVATIONS = 10_000
ACTIONS = 1_000
HORIZON = 1_000
REWARD_VALUES = 256
REWARD_MAGNITUDE = 1e15
FEATURES = 1_000
METRICS = 20
# The number of features that a report can be grouped by.
BY = 4
DATASETS = 100
# The stored policies of one problem, the actions that one can choose from, and its rules' depth.
POLICIES, POLICY_ACTIONS, RULE_DEPTH = 100, 100, 5
# The fewest logged rows that a stored policy is fitted to.
LEAST_POLICY_ROWS = 100
# The rules of a policy that is compared, their tests once each `or` is expanded, and their length.
RULES, RULE_TESTS, RULE_CHARACTERS = 100, 1_000, 50_000
# The columns of candidate policies in one log.
CANDIDATES = 20
PAIRS_AT_HORIZON_1 = 1_000_000
PAIRS = 100_000
POLICY_CELLS = 2_000_000
UNIFORM_TRANSITION_CELLS = 50_000_000
LABEL_LENGTH = 200
# The number of times that one reward can be corrected.
CORRECTIONS = 100
# The number of events that add up on one decision.
EVENTS = 1_000
# The seconds by which an event's time may be before its decision, and after the present.
CLOCK_BEHIND, CLOCK_AHEAD = 5, 300
BATCH_ITEMS = 10_000
PAGE_ITEMS = 10_000
PAGE_BYTES = 4 * 2**20
# The number of entries in any object or list of a JSON body.
ENTRIES = 10_000
REQUEST_BYTES = 4 * 2**20
UPLOAD_BYTES = 4 * 2**30
# The number of files and folders in one log, including those in archives, and the length of a path.
LOG_FILES = 20_000
PATH_LENGTH = 1_024
# How often the columns may change from one file of a log to the next. Each change needs a reader.
LAYOUT_CHANGES = 1_000
# The total number of columns in a log's files, whose names are all held in memory.
PART_COLUMNS = 2_000_000
LINE_CHARACTERS = 2**19
# Parquet can hold any number of equal rows in a few bytes, so the limit on bytes is not enough.
PARQUET_ROWS = 500_000_000
# Memory for the window of an xz stream (`xz -9` needs 65 MiB), and for converting a file that
# its library can only load whole.
XZ_MEMORY_BYTES = 2**27
CONVERSION_MEMORY_BYTES = 2**31
SNAPSHOT_BYTES = 8 * 2**30
WORK_SECONDS = 10


def require_within(what: str, amount: int, limit: int, remedy: str) -> None:
    if amount > limit:
        raise OverLimit(what + f" is {amount:,}, over the limit of {limit:,}. " + remedy)


def require_affordable(what: str, seconds: float, remedy: str) -> None:
    """Refuse work that is estimated, from sizes alone, to take longer than the budget."""
    if seconds > WORK_SECONDS:
        raise OverLimit(
            f"{what} would take about {seconds:,.0f} s, over the work budget of "
            f"{WORK_SECONDS} s for one request. " + remedy
        )
