"""The notebook and the docs' code run as they are written."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def test_the_notebook_goes_from_a_frame_to_a_report_to_an_agent():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    first, second = (page for page in pages if "somewhere on its bar" in page)
    assert "decide nothing" in first
    assert ">ruled out<" in second
    printed = "".join(output.get("text", "") for output in outputs)
    agent, staff = map(int, re.search(r"(\d+)% of the agent's calls, (\d+)%", printed).groups())
    assert agent > staff
    assert outputs[-1]["data"]["text/plain"] == "'discount'"


@pytest.mark.parametrize("page", ["README.md", "docs/tutorials/library.md"])
def test_a_pages_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("offers.csv").write_text("observation,action,reward\nnew,coupon,1\nreturning,none,0\n")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec("".join(blocks), names := {})
    assert names["episode"].step == 1
    assert names["problem"].datasets()[0]["rows"] > 0
