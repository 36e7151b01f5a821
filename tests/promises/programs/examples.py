"""Run the Python examples of the manual of version 0.2.0, given its folder.

Many examples are fragments, which are given a problem and an agent to work on. With `--library`,
those also run in process, and so do the library's own examples and the notebook.
"""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pyarrow as pa

from ctpsrl_client import Client

DECLARATION = {
    "observations": ["new", "returning"],
    "actions": ["none", "coupon"],
    "reward": {"min": 0, "max": 100},
}
FRAME = pa.table({"observation": ["new", "returning"], "action": ["none"] * 2, "booked": [0, 1]})


def names_for_fragment(problem):
    problem.upload(FRAME, dataset="staff", columns={"reward": "booked"})
    agent = problem.agent("live")
    agent.put()
    agent.decide("new", episode="visit-17")
    agent.record([{"episode": "visit-17", "reward": 1}])
    agent.decide("new", unit="customer-17")
    names = {"problem": problem, "agent": agent, "frame": FRAME, "Client": Client}
    return names | {"what_the_clerk_chose": "none"}


def examples(folder):
    # The tutorial is run as a whole, and the example for warehouses needs Spark.
    for page in [folder / "README.md", *sorted(folder.glob("docs/*.md"))]:
        if page.stem not in ("tutorial", "warehouses"):
            yield from re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def notebook(folder):
    cells = json.loads((folder / "examples" / "notebook.ipynb").read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def run_with_client(code):
    with Client(timeout=300) as client:
        problem = client.problem("offers")
        problem.put(**DECLARATION)
        exec(code, names_for_fragment(problem))
        problem.delete()


def run_with_library(code):
    import ctpsrl

    exec(code, names_for_fragment(ctpsrl.Problem(**DECLARATION)))


def main(folder, *options):
    folder, ran = Path(folder), {"client": 0, "library": 0}
    sys.path.append(str(folder / "examples"))
    Path("offers.csv").write_text("observation,action,reward\nnew,none,0\nreturning,coupon,1\n")
    for code in [*examples(folder), notebook(folder)]:
        if not re.search(r"^import ctpsrl$", code, re.MULTILINE):
            run_with_client(code)
            ran["client"] += 1
        if "--library" in options and not re.search(r"Client\(|connect\(", code):
            run_with_library(code)
            ran["library"] += 1
    return ran


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        counts = main(*sys.argv[1:])
    print(json.dumps(counts))
