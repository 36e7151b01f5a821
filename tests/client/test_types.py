"""The client's types follow from the service's declarations."""

import runpy
from pathlib import Path


def test_the_committed_types_are_up_to_date():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "client" / "generate_types.py"))
    committed = generator["TARGET"].read_text(encoding="utf-8")
    assert committed == generator["generate"](), "Run `make types`."
