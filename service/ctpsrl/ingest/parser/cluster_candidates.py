"""Choose, from their names and a log's first rows, the columns that may identify clusters."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.values import is_missing
from ctpsrl_client.agreement import Groups
from ctpsrl_client.column_names import Candidate

_FRACTION = re.compile(r"[^\w\s]{0,2}\d+[.,]\d*[1-9]\d*([eE]-\d+)?\W{0,2}")
_CLOCK = re.compile(r"\d.*\d\d:\d\d")

# Each candidate is read from the whole log, which takes time.
_MOST_CANDIDATES = 16
_GROUPS_TO_JUDGE, _ROWS_TO_JUDGE = 20, 30
_NO_AGREEMENT = 0.25


def candidates_in(layout: Layout, options: ReadOptions) -> list[Candidate]:
    """Return the columns that the first rows do not rule out, and the id that is read."""
    features = _features_like_ids(layout)
    columns = layout.unread | features
    if not columns or layout.is_export or Field.CLUSTER in options.mapping:
        return []
    sample, ignored = layout.sample, set(filter(options.ignores, Field))
    labels = list(zip(*map(sample.texts, layout.indices[Field.ACTION]), strict=True))
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    actions = [numbers[label] for label in labels]
    datasets = sample.texts(own[0]) if (own := layout.indices.get(Field.DATASET)) else []
    ranked = []
    for index, name in columns.items() if actions else ():
        texts = sample.texts(index)
        if folded(name) in ignored or _is_mixed(texts, actions, datasets):
            continue
        if candidate := _candidate(layout, index, name, texts):
            rank = candidate.names_units, candidate.names_ids, len(set(texts))
            ranked.append((rank, replace(candidate, is_feature=index in features)))
    ranked.sort(key=lambda each: each[0], reverse=True)
    found = sorted((each for _, each in ranked[:_MOST_CANDIDATES]), key=lambda each: each.columns)
    for field in (Field.UNIT, Field.EPISODE) if found else ():
        if field in layout.indices:
            return [Candidate(layout.columns[field], layout.indices[field], is_read=True), *found]
    return found


def _features_like_ids(layout: Layout) -> dict[int, str]:
    """Return the columns of features that may name units, and neither amounts nor the action."""
    found: dict[int, str] = {}
    read = set[int]().union(*layout.indices.values())
    for feature, columns in layout.features.items():
        named = Candidate(feature.name, columns)
        is_label = feature.kind == "category" or named.names_people or named.names_ids
        if is_label and not named.describes_action:
            found |= {i: layout.source.columns[i] for i in columns if i not in read}
    return found


def _is_mixed(texts: list[str], actions: list[int], datasets: list[str]) -> bool:
    """Return whether the first rows already show that a column's groups have several actions."""
    if len(set(texts)) == len(texts):
        return False
    codes: dict[tuple[str, str], int] = {}
    rows = zip(texts, datasets or [""] * len(texts), actions, strict=True)
    cells = Counter((codes.setdefault((t, d), len(codes)), action) for t, d, action in rows if t)
    if not cells:
        return False
    values, taken = np.array(list(cells)).T
    sizes = np.array(list(cells.values()), np.float64)
    groups = Groups.of(values, taken, sizes)
    # In a column of ids, the only value that repeats so early may be a placeholder.
    is_typical = groups.repeated >= min(_GROUPS_TO_JUDGE, groups.count / 2)
    is_varied = groups.chance * (sizes.sum() - groups.count) >= _ROWS_TO_JUDGE
    return is_typical and is_varied and groups.agreement < _NO_AGREEMENT


def _candidate(layout: Layout, index: int, name: str, texts: list[str]) -> Candidate | None:
    """Describe a column, unless it holds measurements, objects or the times of single events."""
    distinct = [text for text in list(dict.fromkeys(texts))[:50] if not is_missing(text)]
    if any(text.startswith(("{", "[")) and text[1:2] in '"{[' for text in distinct):
        return None
    if distinct and all(map(_CLOCK.match, distinct)) and 2 * len(set(texts)) > len(texts):
        return None
    if 4 * sum(bool(_FRACTION.fullmatch(text)) for text in distinct) > len(distinct):
        return None
    candidate = Candidate(
        name,
        (index,),
        is_number=bool(distinct) and all(re.fullmatch(r"-?[\d.]+", text) for text in distinct),
        is_prose=2 * sum(text.count(" ") > 2 for text in distinct) > len(distinct),
    )
    if candidate.names_measure or (candidate.may_measure and _follows_reward(layout, index)):
        return None
    return candidate


def _follows_reward(layout: Layout, index: int) -> bool:
    """Return whether a column's numbers rise or fall with the reward, which those of ids do not."""
    if Field.REWARD not in layout.indices:
        return False
    pairs = np.array([layout.sample.numbers(i) for i in (index, *layout.indices[Field.REWARD])])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    ranks = [np.searchsorted(np.sort(each), each) for each in pairs]
    if len(set(ranks[0])) < _GROUPS_TO_JUDGE or not ranks[1].any():
        return False
    return bool(abs(np.corrcoef(ranks)[0, 1]) > 0.7)
