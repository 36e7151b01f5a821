"""How to write names, texts and numbers in SQL, and how to read a column of any type."""

import re
from collections.abc import Iterable, Sequence

# A keyword of PostgreSQL, SQLite or DuckDB that cannot be a bare column name in all of them.
_KEYWORDS = frozenset(
    """add all alter analyse analyze and anti any array as asc asof asymmetric at authorization
    autoincrement between binary both by case cast check collate collation column columns commit
    concurrently constraint create cross current_catalog current_date current_role current_schema
    current_time current_timestamp current_user default deferrable delete desc describe distinct do
    drop else end escape except exists false fetch for foreign freeze from full glob grant group
    having ilike in index initially inner insert intersect into is isnull join lambda lateral
    leading left like limit localtime localtimestamp natural not nothing notnull null offset on
    only or order outer overlaps pivot pivot_longer pivot_wider placing positional primary qualify
    raise references returning right select semi session_user set show similar some summarize
    symmetric system_user table tablesample then to trailing transaction true union unique unpack
    unpivot update user using values variadic verbose when where window with""".split()  # noqa: SIM905
)
# Inside a subquery, DuckDB takes even a quoted column of such a name for one of SQL's functions.
_FUNCTION = re.compile(
    "(current_|session_)?user|current_(catalog|date|role|schema)|(current_|local)time(stamp)?",
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile("[a-z][a-z0-9_]*")


class Standard:
    """The SQL that DuckDB, SQLite and PostgreSQL have in common."""

    text_type, number_type = "TEXT", "FLOAT8"

    def name(self, column: str) -> str:
        """Quote a name only if it needs it, since SQLite takes an unknown quoted name for text."""
        is_plain = _PLAIN_NAME.fullmatch(column) and column not in _KEYWORDS
        return column if is_plain else '"' + column.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def number(self, value: float) -> str:
        """Without an exponent, DuckDB would take a fraction as a decimal, which can overflow."""
        digits = repr(float(value) + 0.0).removesuffix(".0")
        return digits if "e" in digits or re.fullmatch("-?[0-9]{1,9}", digits) else f"{digits}e0"

    def as_text(self, column: str) -> str:
        return f"{self.name(column)} || ''"

    def as_number(self, column: str, is_flag: bool) -> str:
        """Read a number by way of its digits, so that a single-precision 0.7 is not below 0.7."""
        text = self.as_text(column)
        number = self._parsed(text)
        if is_flag:
            return f"CASE lower({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {number} END"
        return number

    def place_in(self, alphabet: str, character: str) -> str:
        """Count a character's place from 1, or give 0. The engines share no function for that."""
        letters = self.text(alphabet)
        return f"length(rtrim({letters}, replace({letters}, {character}, '')))"

    def _parsed(self, text: str) -> str:
        return f"nullif(CAST(nullif({text}, '') AS FLOAT8), 'NaN')"

    def with_names(self, layers: Sequence[dict[str, str]], result: str) -> str:
        """Evaluate each layer's expressions once, under names that the next layer can use.

        `LIMIT` keeps a database from copying the expressions to wherever their names are used.
        """
        source = ""
        for depth, layer in enumerate(filter(None, layers)):
            items = ",\n".join(f"  {sql} AS {name}" for name, sql in layer.items())
            source = f"\nFROM (SELECT\n{items}{source} LIMIT 1) AS step{depth + 1}"
        return f"(SELECT {result}{source})"

    def reference(self, name: str) -> str:
        """Refer to a name of the previous layer."""
        return name

    def name_checks(self, column: str, is_text: bool) -> list[tuple[str, str]]:
        """Return a condition and its result, if SQLite would not refuse a misspelt column."""
        if self.name(column) == column:
            return []
        condition = f"{self.as_text(column)} = {self.text(column)}"
        only_in_sqlite = " AND (1 = 1) || '' = '1'" * is_text
        return [(condition + only_in_sqlite, self.text(f"no such column: {column}"))]


class WithoutSubqueries(Standard):
    """Repeats each expression wherever its name is used, which can make a model much longer."""

    def with_names(self, layers: Sequence[dict[str, str]], result: str) -> str:
        for layer in reversed(layers):
            pieces = result.split("\0")
            pieces[1::2] = (f"({layer[name]})" for name in pieces[1::2])
            result = "".join(pieces)
        return f"({result})"

    def reference(self, name: str) -> str:
        """No label or name can hold this mark."""
        return f"\0{name}\0"


class Spark(Standard):
    text_type, number_type = "STRING", "DOUBLE"

    def name(self, column: str) -> str:
        return "`" + column.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        # Spark would replace `${name}` with a setting, even inside quotes.
        return "'" + re.sub(r"[\\']|(?<=\$)\{", r"\\\g<0>", value) + "'"

    def number(self, value: float) -> str:
        """Spark takes long to reconcile whole numbers with others in a large expression."""
        return f"{float(value) + 0.0!r}D"

    def as_text(self, column: str) -> str:
        return f"CAST({self.name(column)} AS STRING)"

    def _parsed(self, text: str) -> str:
        return f"nanvl(CAST(nullif({text}, '') AS DOUBLE), NULL)"

    def place_in(self, alphabet: str, character: str) -> str:
        return f"instr({self.text(alphabet)}, {character})"

    def with_names(self, layers: Sequence[dict[str, str]], result: str) -> str:
        """Bind the names with a lambda function, as Spark allows few subqueries in expressions.

        `zip_with` gives the index 0. As Spark cannot compile it, it does not try to make one Java
        method of the whole query, for which a model is too large.
        """
        for layer in filter(None, reversed(layers)):
            items = ",\n".join(f"  '{name}', {sql}" for name, sql in layer.items())
            first = "zip_with(array(0), array(0), (zero, unused) -> zero)[0]"
            result = f"transform(array(named_struct(\n{items})), step -> {result})[{first}]"
        return result

    def reference(self, name: str) -> str:
        return f"step.{name}"

    def name_checks(self, column: str, is_text: bool) -> list[tuple[str, str]]:
        return []


def dialect_for(name: str, columns: Iterable[str]) -> Standard:
    if name == "spark":
        return Spark()
    return WithoutSubqueries() if any(map(_FUNCTION.fullmatch, columns)) else Standard()
