"""Wrap a result's HTML for a notebook cell, or as a standalone page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path

from ctpsrl_client.display.markup import Content, Html, joined, tag

ANSWER_STYLES = files("ctpsrl_client.display") / "answers.css"

_HEAD = Html("""<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
""")


@dataclass(frozen=True)
class Document:
    title: str
    body: Html

    def as_cell(self) -> str:
        content = _styles("answers.css"), tag("p", self.title, class_="basis"), self.body
        # Jupyter would take the text between two dollar signs for mathematics.
        return str(tag("div", content, class_="ctpsrl tex2jax_ignore mathjax_ignore"))

    def as_page(self) -> str:
        head = _HEAD, tag("title", self.title), _styles("answers.css"), _styles("file.css")
        made = tag("p", f"Made by ctpsrl on {datetime.now(UTC):%Y-%m-%d}.", class_="aside")
        main = tag("main", tag("h1", self.title), self.body, made, class_="ctpsrl")
        return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', main), lang='en')}\n"

    def save(self, file: str | PathLike[str]) -> Path:
        Path(file).write_text(self.as_page(), "utf-8")
        return Path(file)


def listed(title: str, lines: Sequence[Content], kind: str | None = None) -> Html:
    items = tag("ul", [tag("li", line) for line in lines])
    return tag("section", tag("h2", title), items, class_=kind) if lines else joined()


@cache
def _styles(name: str) -> Html:
    return tag("style", Html((files("ctpsrl_client.display") / name).read_text("utf-8")))
