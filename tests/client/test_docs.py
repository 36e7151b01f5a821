"""The examples on the client's and the API's pages run as written."""

import ast
import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.support import require

DOCS = Path(__file__).parents[2] / "docs"


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_clients_example(service_url, monkeypatch, capsys):
    monkeypatch.setenv("CTPSRL_URL", service_url)
    exec(first_block("how-to/use-the-client.md", "python"), {})
    counts = ast.literal_eval(capsys.readouterr().out)
    assert (counts["episodes"], counts["pending"]) == (20, 0)


def test_the_apis_example(service_url, name):
    require(shutil.which("curl"), "curl is not installed")
    script = first_block("reference/api.md", "sh").replace("http://127.0.0.1:8000", service_url)
    script = script.replace("problems/offers", f"problems/{name}")
    shown = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    assert json.loads(shown.stdout.splitlines()[-1])["results"][0]["status"] == "recorded"
