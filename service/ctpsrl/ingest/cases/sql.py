"""Write a policy as one SQL expression that chooses as `Targeting.assign` does."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from ctpsrl.inference.segments.rules import Among, Between
from ctpsrl.inference.targeting.cases import OBSERVATION, UNIT, Clause, describe
from ctpsrl.inference.targeting.formulas import Formula, Levels, Slope, Term, Tree
from ctpsrl.inference.targeting.policy import Lottery, Ranking, Rules, Targeting
from ctpsrl.inference.targeting.unit_angles import (
    ALPHABET,
    FIRST_WEIGHTS,
    LAST_WEIGHTS,
    PADDING,
    SPREAD,
)
from ctpsrl.ingest.cases.spellings import Spellings
from ctpsrl.ingest.cases.sql_dialects import Standard, dialect_for
from ctpsrl.ingest.parser.identities import NO_CATEGORY

# A sum is as deep as it is long, and SQLite and DuckDB allow a depth of 1,000.
_TERMS_IN_A_GROUP = 32
_NO_OPTION = "-1e300"


class PolicyWriter:
    """`fields` names the columns that, joined with `|`, hold the observation and the unit."""

    def __init__(
        self, policy: Targeting, fields: Mapping[str, Sequence[str]], dialect: str
    ) -> None:
        self._policy = policy
        self._columns = {name: fields.get(name, [name]) for name in policy.columns}
        self._spellings = {
            name: Spellings(each.categories, name == OBSERVATION)
            for name, each in policy.inputs.items()
        }
        taken = [name.lower() for names in self._columns.values() for name in names]
        self._dialect, self._prefix = dialect_for(dialect, taken), "x"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "x"

    def action(self) -> str:
        """Return a CASE expression for the action, which is null for today's decision."""
        choice = self._policy.choice
        cases = self._rules(choice) if isinstance(choice, Rules) else self._ranking(choice)
        return "\n".join(["CASE", *(f"  {line}" for line in cases), "END"])

    def value(self, action: str) -> str:
        """Return an expression for an action's expected net reward, or null if it has none."""
        policy = self._policy
        formulas, exists = (policy.baseline, policy.effects[action]), policy.available.get(action)
        used = set[str]().union(*(f.columns() for f in formulas), [exists.column] if exists else [])
        inputs, terms = self._inputs(used)
        value = f"{policy.sign} * (({') + ('.join(map(terms.formula, formulas))}))"
        value = f"CASE WHEN {terms.clause(exists)} THEN {value} END" if exists else value
        return self._dialect.with_names([inputs], value)

    def _read(self, name: str) -> str:
        own, dialect = self._policy.inputs[name], self._dialect
        if own.kind == "number":
            return dialect.as_number(name, own.is_flag)
        texts = " || '|' || ".join(f"trim({dialect.as_text(each)})" for each in self._columns[name])
        return _angle_of_id(dialect, texts) if own.is_id else f"coalesce({texts}, '')"

    def _inputs(self, used: set[str]) -> tuple[dict[str, str], "_Terms"]:
        """Return a layer that reads some columns, and a writer of formulas over that layer."""
        names = {name: f"{self._prefix}{k}" for k, name in enumerate(self._policy.inputs)}
        layer = {alias: self._read(name) for name, alias in names.items() if name in used}
        return layer, self._terms(lambda name: self._dialect.reference(names[name]))

    def _terms(self, read: Callable[[str], str]) -> "_Terms":
        return _Terms(self._dialect, self._spellings, read)

    def _label(self, action: str | None) -> str:
        dialect = self._dialect
        return f"CAST(NULL AS {dialect.text_type})" if action is None else dialect.text(action)

    def _name_checks(self, used: set[str]) -> list[str]:
        checks = []
        for name, own in self._policy.inputs.items():
            for column in self._columns[name] if name in used else ():
                # A value that equals its column's name must not look like a missing column.
                if self._spellings[name].find(column) is None and not _is_number(column):
                    checks += self._dialect.name_checks(column, own.kind == "category")
        lines = [f"WHEN {condition} THEN {result}" for condition, result in checks]
        return ["-- SQLite reads a quoted name as text if no column has it.", *lines] * bool(lines)

    def _rules(self, rules: Rules) -> list[str]:
        lines, terms = self._name_checks(rules.columns()), self._terms(self._read)
        for rule in rules.rules:
            conditions, said = [*map(terms.clause, rule.clauses)], [describe(rule.clauses)]
            if rule.by_lot and rules.lottery:
                conditions.append(terms.wins(rules.lottery))
                said.append("drawn by lot")
            first, *others = conditions or ["1 = 1"]
            comment = ", ".join(filter(None, said)) or "everyone else"
            lines += [f"-- {_as_comment(comment)}", f"WHEN {first}"]
            lines += [*(f"  AND {each}" for each in others), f"  THEN {self._label(rule.action)}"]
        last = "ELSE" if rules.rules else "WHEN 1 = 1 THEN"
        return [*lines, f"{last} {self._label(rules.otherwise)}"]

    def _ranking(self, ranking: Ranking) -> list[str]:
        """Compute each option's gain once, then its net gain, and take the first of the highest."""
        policy, number, use = self._policy, self._dialect.number, self._dialect.reference
        gains = {
            k: each.gain or policy.effects[each.action]
            for k, each in enumerate(ranking.options)
            if each.action is not None
        }
        used = ranking.columns().union(*(each.columns() for each in gains.values()))
        inputs, terms = self._inputs(used)
        price = number(ranking.price)
        if ranking.lottery:
            lower = number(ranking.winners_price)
            price = f"CASE WHEN {terms.wins(ranking.lottery)} THEN {lower} ELSE {price} END"
        parts, nets = {"price": f"CAST({price} AS {self._dialect.number_type})"}, {}
        for k, option in enumerate(ranking.options):
            gain = terms.formula(gains.get(k, Formula()))
            if option.clauses and k in gains:
                where = " AND ".join(map(terms.clause, option.clauses))
                gain = f"CASE WHEN {where} THEN {gain} END"
            parts |= {f"gain{k}": gain, f"usage{k}": terms.formula(option.usage)}
            own = use(f"gain{k}")
            exists = f"{own} > 0" if option.gain and k in gains else f"{own} IS NOT NULL"
            net = f"{own} - {use('price')} * {use(f'usage{k}')}"
            nets[f"net{k}"] = f"CASE WHEN {exists} THEN {net} ELSE {_NO_OPTION} END"
        names, labels = [*map(use, nets)], [*map(self._label, ranking.actions)]
        cases = [
            f"WHEN {' AND '.join(f'{name} >= {later}' for later in names[k + 1 :]) or '1 = 1'} "
            f"THEN {labels[k]}"
            for k, name in enumerate(names)
        ]
        best = self._dialect.with_names([inputs, parts, nets], "\n  ".join(["CASE", *cases, "END"]))
        return [*self._name_checks(used), f"WHEN 1 = 1 THEN {best}"]


def _angle_of_id(dialect: Standard, ids: str) -> str:
    """Repeat `unit_angles.angles_of`."""
    text, padding = f"nullif(lower({ids}), '')", dialect.text(PADDING)
    first = [f"substr({text} || {padding}, {1 + k}, 1)" for k in range(len(FIRST_WEIGHTS))]
    last = [
        f"substr({padding} || {text}, length({text}) + {1 + k}, 1)"
        for k in range(len(LAST_WEIGHTS))
    ]
    each = zip(FIRST_WEIGHTS + LAST_WEIGHTS, first + last, strict=True)
    total = _sum(
        f"{dialect.number(weight)} * {dialect.place_in(ALPHABET, own)}" for weight, own in each
    )
    return f"{dialect.number(SPREAD)} * sin({total})"


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        return math.isfinite(float(text))
    return False


def _as_comment(text: str) -> str:
    """Keep a comment on its line, and free of what tools that split SQL would misread."""
    return "".join(each if each.isprintable() and each not in "\"';\\${" else " " for each in text)


class _Terms:
    """Writes conditions and formulas. `read` gives a column as a number, or as non-null text."""

    def __init__(
        self, dialect: Standard, spellings: dict[str, Spellings], read: Callable[[str], str]
    ) -> None:
        self._dialect, self._spellings, self._read = dialect, spellings, read
        self._number = dialect.number

    def clause(self, clause: Clause) -> str:
        own = clause.condition
        if isinstance(own, Among):
            return self._among(clause.column, own)
        return self._between(self._read(clause.column), own)

    def _between(self, value: str, own: Between) -> str:
        if own.low >= own.high:
            return f"{value} IS NULL" if own.missing else "1 = 0"
        ends = (own.low, ">="), (own.high, "<")
        tests = [f"{value} {sign} {self._number(x)}" for x, sign in ends if math.isfinite(x)]
        if not tests:
            return "1 = 1" if own.missing else f"{value} IS NOT NULL"
        return f"({' AND '.join(tests)}) IS NOT FALSE" if own.missing else " AND ".join(tests)

    def _among(self, column: str, own: Among) -> str:
        texts = [text for name in sorted(own.values) for text in self._spellings[column].of(name)]
        if own.missing != own.negated:
            texts += [""] if column == OBSERVATION else sorted(NO_CATEGORY)
        if not texts:
            return "1 = 1" if own.negated else "1 = 0"
        listed = ", ".join(map(self._dialect.text, texts))
        return f"{self._read(column)} {'NOT ' * own.negated}IN ({listed})"

    def wins(self, lottery: Lottery) -> str:
        angle = self.formula(lottery.angle) if lottery.angle else self._read(UNIT)
        return f"sin({angle}) < {self._number(lottery.cut)}"

    def formula(self, formula: Formula) -> str:
        parts = [self._float(formula.constant), *map(self._term, formula.terms)]
        while len(parts) > _TERMS_IN_A_GROUP:
            starts = range(0, len(parts), _TERMS_IN_A_GROUP)
            groups = (parts[start : start + _TERMS_IN_A_GROUP] for start in starts)
            parts = [f"({_sum([self._float(0), *group])})" for group in groups]
        return _sum(parts)

    def _float(self, value: float) -> str:
        """PostgreSQL adds in floating point only if a sum begins with such a number."""
        return f"CAST({self._number(value)} AS {self._dialect.number_type})"

    def _term(self, term: Term | float) -> str:
        number = self._number
        if isinstance(term, Tree):
            branches = f"THEN {self._term(term.yes)} ELSE {self._term(term.no)}"
            return f"CASE WHEN {self.clause(term.clause)} {branches} END"
        if isinstance(term, Slope):
            value, low, high = self._read(term.column), number(term.low), number(term.high)
            ends = f"WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high}"
            known = f"coalesce({value}, {number(term.missing)})"
            return f"{number(term.weight)} * CASE {ends} ELSE {known} END"
        if isinstance(term, Levels):
            amounts = " ".join(
                f"WHEN {self._dialect.text(text)} THEN {number(amount)}"
                for name, amount in term.amounts
                for text in self._spellings[term.column].of(name)
            )
            return f"CASE {self._read(term.column)} {amounts} ELSE 0e0 END" if amounts else "0e0"
        return number(term)


def _sum(parts: Iterable[str]) -> str:
    return "\n    + ".join(parts)
