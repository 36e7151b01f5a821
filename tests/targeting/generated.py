"""Random policies of both forms, and a table with every kind of column that they may meet."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa

from ctpsrl.inference.segments.rules import Among, Between
from ctpsrl.inference.targeting.cases import Clause
from ctpsrl.inference.targeting.formulas import Formula, Levels, Slope, Tree, rounded
from ctpsrl.inference.targeting.policy import (
    Alternative,
    Input,
    Lottery,
    Ranking,
    Rule,
    Rules,
    Targeting,
)
from ctpsrl.ingest.cases.assignment import assign_table
from ctpsrl.ingest.cases.columns import WantedCases

ACTIONS = ["none", "it's 10% off", 'a "b" \\', "NULL", "日本 ${x}", "007"]
FIELDS = {"observation": ["Customer Segment"], "unit": ["Shop", "id"]}
TEXTS = ("web", "Web", "o'clock", "100%", "C:\\", "café", "NA", "a;b--c", "?", ":name", "007")
# The cuts are among the values, so that the edge of every condition is met.
CUTS = [-1e-7, 0.0, 0.1, 0.7, 1.0, 2.5, 3.0, 1e15]
NUMBER, FLAG = Input("number"), Input("number", is_flag=True)

# Each column's input, its type, and the values that it holds besides null.
COLUMNS = {
    "price": (NUMBER, pa.float64(), [*CUTS, math.nan, -12.25, 0.69, 1e300]),
    "order": (NUMBER, pa.int64(), [-1, 0, 1, 2, 3, 10**15]),
    "Single (32)": (NUMBER, pa.float32(), [0.1, 0.7, 2.5, math.nan, 0.05]),
    'say "x"': (NUMBER, pa.decimal128(6, 2), [*map(Decimal, ["0.10", "0.70", "3.00", "-4.50"])]),
    "x0": (NUMBER, pa.string(), ["", "0.7", "10", "2.5", "-1e-7", "1"]),
    "rowid": (FLAG, pa.bool_(), [True, False]),
    "gain0": (FLAG, pa.int64(), [0, 1, 2]),
    "größe %s": (
        Input("category", TEXTS),
        pa.string(),
        [*TEXTS, " web ", "cafe\u0301", "WEB", "unseen", "7", "", "NULL", "\\N"],
    ),
    "it's": (Input("category", ("1", "2", "30")), pa.int64(), [1, 2, 30, 4]),
    "select": (Input("category", ("1", "2.5", "30")), pa.float64(), [1.0, 2.5, 30.0, 4, math.nan]),
    "a.b": (Input("category", ("true", "false")), pa.bool_(), [True, False]),
    "back`tick\\": (Input("category", ("0", "1")), pa.bool_(), [True, False]),
    "spelled": (Input("category", ("true", "3")), pa.string(), ["True", "TRUE", "3.0", "3", "1"]),
}
OBSERVATIONS = ("new", "NA", "1.0", "d'or")
INPUTS = {name: each[0] for name, each in COLUMNS.items()}
INPUTS["observation"] = Input("category", OBSERVATIONS)


def table(rows, seed=0):
    random = np.random.default_rng(seed)

    def column(kind, values):
        return pa.array([values[k] for k in random.integers(len(values), size=rows)], kind)

    columns = {name: column(kind, [*own, None]) for name, (_, kind, own) in COLUMNS.items()}
    observations = column(pa.string(), [*OBSERVATIONS, "1", " new"])
    shops = column(pa.string(), ["a", "North 7", "é%", " Z9", "", None])
    return pa.table({"id": range(rows), **columns, "Customer Segment": observations, "Shop": shops})


def assigned(policy, cases):
    wanted = WantedCases.of_policy(policy, FIELDS, {})
    return assign_table(policy, wanted, cases)[0]


class Policies:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, items):
        return list(items)[self.random.integers(len(items))]

    def maybe(self, chance=0.5):
        return bool(self.random.random() < chance)

    def amount(self):
        return rounded(self.random.normal())

    def clause(self, column=None):
        column = column or self.pick(INPUTS)
        if INPUTS[column].kind == "category":
            values = frozenset(each for each in INPUTS[column].categories if self.maybe())
            return Clause(column, Among(values, self.maybe(), self.maybe()))
        low, high = (self.pick([*CUTS, *[end] * 8]) for end in (-math.inf, math.inf))
        return Clause(column, Between(low, high, self.maybe()))

    def clauses(self, most):
        return tuple(self.clause() for _ in range(self.random.integers(most + 1)))

    def tree(self, depth):
        if not depth:
            return self.amount()
        return Tree(self.clause(), self.tree(depth - 1), self.tree(self.random.integers(depth)))

    def term(self, scale=1):
        column = self.pick(INPUTS)
        if self.maybe(0.4):
            return self.tree(3)
        if INPUTS[column].kind == "number":
            return Slope(column, -1.0, 2.75, self.amount(), rounded(scale * self.amount()))
        amounts = ((each, self.amount()) for each in INPUTS[column].categories if self.maybe(0.8))
        return Levels(column, tuple(amounts))

    def formula(self, terms, scale=1):
        return Formula(self.amount(), tuple(self.term(scale) for _ in range(terms)))

    def lottery(self):
        return Lottery(self.pick([self.formula(5, 1000), None]), 0.1) if self.maybe(0.7) else None

    def policy(self, choice, effects):
        available = {ACTIONS[1]: self.clause("observation")}
        inputs = INPUTS | {"unit": Input("category", is_id=True)}
        return Targeting(choice, inputs, self.pick([1, -1]), self.formula(2), effects, available)

    def rules(self):
        lottery, actions = self.lottery(), [*ACTIONS, None]
        rules = tuple(
            Rule(
                self.clauses(2) or (self.clause(),),
                self.pick(actions),
                bool(lottery) and self.maybe(),
            )
            for _ in range(self.random.integers(7))
        )
        effects = {action: self.formula(1) for action in ACTIONS[:2]}
        return self.policy(Rules(rules, self.pick(actions), lottery), effects)

    def model(self, actions=ACTIONS, terms=4):
        effects = {action: self.formula(terms) for action in actions}
        # Equal formulas tie in every case, and the first of them must win.
        effects[actions[-1]] = effects[actions[-2]]
        is_robust = self.maybe()
        options = [Alternative(None, self.formula(1))] * is_robust + [
            Alternative(
                action,
                Formula(float(k > 0)),
                self.formula(terms) if is_robust else None,
                self.clauses(1) if k else (),
            )
            for k, action in enumerate(actions)
        ]
        return self.policy(Ranking(tuple(options), 0.6, 0.2, self.lottery()), effects)
