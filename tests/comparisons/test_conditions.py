"""Conditions are read as they are printed, and as people type them."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward, folded
from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.rules import Among, Between, clause, rule
from ctpsrl.inference.targeting.cases import Cases, Clause, describe
from ctpsrl.reports.comparisons.by_case.conditions import ConditionReader
from ctpsrl_client.identity import identity

AWKWARD = ["and", "OR", "IN", "Missing", "missing", "is", "known", "not", "the", "between", "null"]
AWKWARD += [
    "5",
    "-1",
    "a b",
    "a: b",
    "x < 3",
    "it's",
    '"',
    "\\",
    "(a, b)",
    "é",
    "$",
    "a or missing",
]
TEXTS = st.sampled_from(AWKWARD) | st.text(st.characters(categories="LNPS"), min_size=1, max_size=4)
TEXTS = TEXTS.map(identity).filter(bool)
ENDS = st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True).map(sorted)
BETWEEN = st.builds(lambda ends, missing: Between(*ends, missing), ENDS, st.booleans())
BETWEEN |= st.sampled_from([Between(), Between(missing=True), Between(math.inf, -math.inf, True)])
AMONG = st.builds(Among, st.frozensets(TEXTS, max_size=3), st.booleans(), st.booleans())
AMONG = AMONG.filter(lambda each: each.values or each.negated or each.missing)


def problem_of(features, observations):
    features = tuple(Feature(*each) for each in features.items())
    return ProblemSpec(Labels(observations), Labels("ab"), 1, Reward((0, 1)), features=features)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.dictionaries(TEXTS, BETWEEN | AMONG, min_size=1, max_size=3),
    st.lists(TEXTS, min_size=2, max_size=3, unique=True),
)
def test_whatever_is_printed_is_read_back(conditions, labels):
    assume(len(set(map(folded, conditions))) == len(conditions))
    kinds = {n: "number" if isinstance(c, Between) else "category" for n, c in conditions.items()}
    problem = problem_of(kinds, labels)
    reader, clauses = ConditionReader(problem), [Clause(*each) for each in conditions.items()]
    first = Clause("observation", Among(frozenset(labels[:1])))
    others = Clause("observation", Among(frozenset(labels[1:]), negated=True))

    assert reader.read(describe([*clauses, others])) == [(*clauses, others)]
    segment = rule(problem, 0, [clause(*each) for each in conditions.items()])
    assert reader.read(segment) == [(first, *clauses)]
    assert reader.read(rule(problem, 0, [])) == [(first,)]


READER = ConditionReader(
    problem_of({"age": "number", "Home town": "category"}, ["new", "old: 1", "age < 2"]),
    observation_column="Stage",
)
CASES = Cases(
    {
        "age": np.array([0, 1, 2, 3, np.nan]),
        "Home town": Categories.of(["OR", "St John's", None, "7", "OR"]),
        "observation": Categories.of(["new", "new", "old: 1", "old: 1", "new"]),
    },
    5,
)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("age > 1", [2, 3]),
        ("age<=1", [0, 1]),
        ("age == 1.0", [1]),
        ("age = true", [1]),
        ("age != 1", [0, 2, 3]),
        ("age <> 1 OR MISSING", [0, 2, 3, 4]),
        ("age not in (0, 3)", [1, 2]),
        ("AGE in [0, 3]", [0, 3]),
        ("2 > age", [0, 1]),
        ("0 < age ≤ 2", [1, 2]),
        ("age BETWEEN 1 AND 2", [1, 2]),
        ("age is not null & `Home town` is null", [2]),
        ("home_town = OR", [0, 4]),
        ("home_town != OR", [1, 3]),
        ("'Home town' = 'St John''s'", [1]),
        ("\u201cHome town\u201d is 7.0", [3]),
        ("age < 1 or age > 1 and home_town is known", [0, 3]),
        ("(age < 1 or age > 1) AND home_town is not OR", [3]),
        ("old: 1: age >= 3", [3]),
        ("old: 1", [2, 3]),
        ("stage = new and (age >= 1 or missing)", [1, 4]),
        ("the observation is 'new'", [0, 1, 4]),
        ("(age < 2)", [0, 1]),
    ],
)
def test_what_people_type_selects_the_right_rows(text, rows):
    holds = np.any([CASES.all_hold(each) for each in READER.read(text)], axis=0)
    assert np.flatnonzero(holds).tolist() == rows


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("income > 3", "unknown_feature", "no feature 'income'. A rule can use 'age'"),
        ("3 < income", "unknown_feature", "no feature 'income'"),
        ("observation = lost", "unknown_observation", "no observation 'lost'"),
        ("lost: age > 1", "invalid_rule", "Only an observation"),
        ("home_town > 3", "invalid_rule", "holds categories, which have no order"),
        ("age = young", "invalid_rule", "holds numbers, and 'young' is not"),
        ("age < nan", "invalid_rule", "not a finite number"),
        ("age > 1,000", "invalid_rule", "no separator of thousands"),
        ("home_town = New York", "invalid_rule", "At 'York'.* in quotes"),
        ("not age > 1", "invalid_rule", "use the opposite comparison"),
        ("(age > 1", "invalid_rule", "At the end, there should be a closing parenthesis"),
        ("home_town is any other", "invalid_rule", "not in"),
        ("age < 2", "invalid_rule", "how much of this is an observation's label"),
        ("print('executed')", "invalid_rule", "there should be a comparison"),
        pytest.param("(" * 5_000, "invalid_rule", "fewer nested", id="deep"),
        pytest.param(" and ".join(["age != 1"] * 40), "limit_exceeded", "alternatives", id="wide"),
    ],
)
def test_a_condition_that_makes_no_sense_is_refused_with_the_cause(text, code, cause):
    with pytest.raises(Invalid, match=cause) as refused:
        READER.read(text)
    assert refused.value.code == code
