"""How each interface spells the options and the operations that messages name."""

import json
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

Interface = Literal["http", "python", "command", "page"]
# None stands for a value that the user must fill in.
Value = str | float | bool | None


class Phrases(NamedTuple):
    """How to carry out an operation in each interface, as templates for `str.format`."""

    http: str
    python: str
    command: str
    page: str


OPERATIONS = {
    "create_problem": Phrases(
        "with PUT /v1/problems/{problem}",
        "with `problem.put(...)`",
        "with `ctpsrl import`",
        "on the Problems page",
    ),
    "create_agent": Phrases(
        "with PUT /v1/problems/{problem}/agents/{agent}",
        "with `agent.put(...)`",
        "with `ctpsrl launch {problem} {agent}`",
        "on the Agents page",
    ),
    "create_policy": Phrases(
        "with PUT /v1/problems/{problem}/policies/{policy}",
        "with `policy.put(...)`",
        "with `ctpsrl target {problem} {policy}`",
        "on the Targeting page",
    ),
    "list_uploads": Phrases(
        "with GET /v1/problems/{problem}/uploads",
        "with `problem.uploads()`",
        "on the dashboard's Logs page",
        "on the Logs page",
    ),
    "withdraw_upload": Phrases(
        "with DELETE /v1/problems/{problem}/uploads/{upload}",
        "with `problem.withdraw({upload})`",
        "on the dashboard's Logs page",
        "on the Logs page",
    ),
    "widen_reward": Phrases(
        "by giving a wider `reward` to PUT /v1/problems/PROBLEM",
        "with `problem.put(reward=...)`",
        "on the dashboard's Logs page",
        "at the foot of the Logs page",
    ),
    "declare_features": Phrases(
        "in PUT /v1/problems/PROBLEM",
        "in `problem.put(...)`",
        "with `ctpsrl features`",
        "on the Logs page",
    ),
    "declare_metrics": Phrases(
        "with `metrics` in PUT /v1/problems/PROBLEM",
        "with `problem.put(metrics=...)`",
        "with `ctpsrl metrics`",
        "at the foot of the Logs page",
    ),
    "get_policy": Phrases(
        "with GET /v1/problems/PROBLEM/agents/AGENT/policy",
        "with `agent.policy()`",
        "on the agent's page of the dashboard",
        "on the agent's page",
    ),
}


class Spelling(NamedTuple):
    """An option's flag, the label of its control on a page, and what stands for its value."""

    flag: str
    label: str
    placeholder: str = "VALUE"


# Options that are ticked or picked on a page, by their spelling in HTTP.
CHOICES = {
    "goal=min": Spelling("--minimize", "Lower is better"),
    "goal=max": Spelling("--maximize", "Higher is better"),
    "confounded=false": Spelling("--unconfounded", "Unconfounded"),
    "confounded=true": Spelling("--confounded", "Confounded"),
    "last_row=terminated": Spelling("--last-row terminated", "Episodes end at their last row"),
    "empty_labels=skip": Spelling("--skip-empty-labels", "Skip rows with an empty label"),
    "if_exists=append": Spelling("--if-exists append", "All rows are new"),
    "if_exists=merge": Spelling("--if-exists merge", "Equal rows are the same rows"),
    "if_exists=replace": Spelling("--if-exists replace", "Replace the dataset's rows"),
    "sequential=true": Spelling("--sequential", "Repeated looks"),
    "add_labels": Spelling("--add-labels", "Add labels that the problem lacks"),
    "allow_similar_labels": Spelling("--allow-similar-labels", "Keep labels that look alike apart"),
    "reward=MIN..MAX": Spelling("--reward-range MIN MAX", "Any amount in a range"),
    "returns=MIN..MAX": Spelling("--returns MIN MAX", "What a whole episode can return"),
    "map=episode:": Spelling("--map episode:", "Every row stands alone"),
    "map=reward_sum:": Spelling("--map reward_sum:", "A reward beside a count is no total"),
    "map=cluster:": Spelling("--map cluster:", "Do not look for clusters"),
    "map=reward_time:": Spelling("--map reward_time:", "Every reward has arrived"),
}
# Options that take a value. The flag and the label of any other follow from its name.
OPTIONS = {
    "dataset": Spelling("--dataset", "Dataset", "NAME"),
    "missing_reward": Spelling("--missing-reward", "An empty reward means"),
    "reward": Spelling("--reward-range", "Reward", "MIN..MAX"),
    "returns": Spelling("--returns", "What a whole episode can return", "MIN..MAX"),
    "rewards": Spelling("--rewards", "Rewards in a second file"),
    "charset": Spelling("--charset", "Encoding"),
    "header_line": Spelling("--header-line", "Line of the column names"),
    "horizon": Spelling("--horizon", "Horizon", "STEPS"),
    "available": Spelling("--available", "Available actions"),
    "costs": Spelling("--cost", "Costs of actions", "ACTION=COST"),
    "metrics": Spelling("--metric", "Metrics", "NAME=MIN..MAX,GOAL"),
    "map": Spelling("--map", "Read as", "COLUMN"),
    "features": Spelling("--features", "Feature", "COLUMN"),
    "known_beforehand": Spelling("--known-beforehand", "Known beforehand", "FEATURE"),
    "removed_features": Spelling("--removed-features", "Removed", "FEATURE"),
    "by": Spelling("--by", "Group by", "FEATURE"),
    "traffic": Spelling("--traffic", "The agent's share (%)", "SHARE"),
    "per_day": Spelling("--per-day", "Episodes a day", "COUNT"),
    "baseline": Spelling("--baseline", "Baseline action", "ACTION"),
    "baseline_dataset": Spelling("--baseline-dataset", "Baseline's log", "NAME"),
    "default_action": Spelling("--default-action", "Default action", "ACTION"),
    "halt_on_harm": Spelling("--halt-on-harm", "Halt once the lift shows harm"),
}
# What a page offers to read a column as: a field of the log, or a feature by its stated type.
FIELD_TITLES = {
    "observation": "Observation",
    "action": "Action",
    "reward": "Reward",
    "episode": "Episode",
    "step": "Step",
    "time": "Time",
    "unit": "Unit (the customer)",
    "next_observation": "Next observation",
    "terminated": "Terminated",
    "truncated": "Truncated",
    "count": "Count of such rows",
    "reward_sum": "Total of rewards",
    "dataset": "Dataset",
    "episode_position": "Position in episode",
    "propensity": "Propensity",
    "row_sampling_rate": "Sampling rate of the row",
    "reward_episode": "Episode of the reward",
    "reward_time": "Time of the reward",
    "cluster": "Cluster (the unit of randomisation)",
    "too_recent": "Too recent to count",
    "candidate": "Candidate policy's pick",
}
FEATURE_TITLES = {"": "Feature", "number": "Feature: number", "category": "Feature: category"}

_FEATURE_LISTS = "known_beforehand", "removed_features"
_LONGEST_COLUMN = 60


def spelling_of(option: str) -> Spelling:
    """Return the spelling of an option, given by its name or as a key of `CHOICES`."""
    usual = Spelling("--" + option.replace("_", "-"), option.replace("_", " ").capitalize())
    return CHOICES.get(option) or OPTIONS.get(option, usual)


def spell_option(interface: Interface, name: str, values: Sequence[Value]) -> tuple[str, str]:
    """Return the verb for setting an option in an interface, and the option's spelling there."""
    if name in ("map", "features"):
        values = [_column_if_typable(name, value) for value in values]
    if interface == "python" or (interface == "http" and name in _FEATURE_LISTS):
        return "give", f"`{_in_python(name, values)}`"
    value = _query_value(name, values)
    query = f"{name}={value}" if values else name
    if interface == "http":
        return "give", f"`{query}`"
    if choice := CHOICES.get(query):
        return ("give", choice.flag) if interface == "command" else ("choose", f"“{choice.label}”")
    if interface == "command":
        return "give", shlex.join([spelling_of(name).flag, *([value] if values else [])])
    return _on_page(name, values)


def quote_column(column: str) -> str:
    """Quote a column's name as in CSV, if a list of columns would otherwise be ambiguous."""
    return '"' + column.replace('"', '""') + '"' if "," in column or '"' in column else column


def _column_if_typable(name: str, value: Value) -> Value:
    """Replace the name of a column that nobody could copy from a message with a placeholder."""
    column, kind = _split_feature(value) if name == "features" else (value, "")
    text = str(column)
    if len(text) <= _LONGEST_COLUMN and text.isprintable() and "`" not in text:
        return value
    return f"COLUMN:{kind}" if kind else None


def _split_feature(value: Value) -> tuple[Value, str]:
    column, colon, kind = str(value).rpartition(":")
    return (column, kind) if colon and kind in FEATURE_TITLES else (value, "")


def _text(name: str, value: Value) -> str:
    if value is None:
        return spelling_of(name).placeholder
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _query_value(name: str, values: Sequence[Value]) -> str:
    texts = [_text(name, value) for value in values]
    if name == "map" and texts:
        return f"{texts[0]}:{','.join(map(quote_column, texts[1:]))}"
    return ",".join(map(quote_column, texts) if name in ("features", *_FEATURE_LISTS) else texts)


def _in_python(name: str, values: Sequence[Value]) -> str:
    if not values:
        return "columns" if name == "map" else f"{name}=True" if name in CHOICES else name
    texts, first = [_text(name, value) for value in values], values[0]
    if name == "map":
        field, *columns = texts
        is_single = len(columns) == 1 and "," not in columns[0]
        return f"columns={_literal({field: columns[0] if is_single else columns})}"
    if name in ("features", *_FEATURE_LISTS) or len(values) > 1:
        return f"{name}={_literal(texts)}"
    if texts == ["MIN..MAX"]:
        return f'{name}={{"min": MIN, "max": MAX}}'
    if first is None:
        return f"{name}={texts[0]}"
    return f"{name}={_literal(first) if isinstance(first, str) else first}"


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _on_page(name: str, values: Sequence[Value]) -> tuple[str, str]:
    label = spelling_of(name).label
    if name == "features" and values:
        column, kind = _split_feature(values[0])
        target = "some columns" if column is None else "it" if column == "COLUMN" else repr(column)
        return "choose", f"“{FEATURE_TITLES[kind]}” for {target}"
    if name == "map" and values:
        title, columns = FIELD_TITLES.get(str(values[0]), label), values[1:]
        if not columns:
            return "choose", f"“Ignore” in place of “{title}”"
        if None in columns:
            return "choose", f"“{title}” for {'both columns' if columns[1:] else 'a column'}"
        return "choose", f"“{title}” for {' and '.join(map(repr, columns))}"
    if name in _FEATURE_LISTS:
        return "tick", f"“{label}”" + (f" for {values[-1]!r}" if values else "")
    if not values or None in values:
        return "fill in", f"“{label}”"
    return "enter", f"{_query_value(name, values)} under “{label}”"
