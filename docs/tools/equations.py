"""Render the manual's `math` code blocks as MathML, which browsers display without a script."""

from typing import Any

from latex2mathml.converter import convert


def to_mathml(source: str, *_: Any, **__: Any) -> str:
    return f'<div class="equation">{convert(source, display="block")}</div>'
