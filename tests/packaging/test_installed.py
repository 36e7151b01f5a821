"""The product as a user gets it: in a new environment, away from the checkout."""

import json
import re
import shutil
import sys
import zipfile

import pytest

from tests.packaging.installing import CHECKOUT, install, run, uv

pytestmark = pytest.mark.slow

PACKAGES = {
    "ctpsrl": "service",
    "ctpsrl_client": "client",
    "ctpsrl_sim": "sim",
    "ctpsrl_migrations": "migrations",
}

CLIENT_PROGRAM = """
import asyncio, sys
from ctpsrl_client import AsyncClient, Client

url, name = sys.argv[1:]
with Client(url) as client:
    problem = client.problem(name)
    problem.put(actions=["bad", "good"], reward={"values": [0, 1]})
    lines = [{"observation": "all", "action": "good", "reward": 1, "count": 1000}]
    problem.upload(lines, dataset="rule")
    lines = [{"observation": "all", "action": "bad", "reward": 0, "count": 1000}]
    problem.upload(lines, dataset="other-rule")
    problem.agent("live").put(guard=False)
    episode = problem.agent("live").episode()
    print(episode.act(), episode.record(1))

async def learned():
    async with AsyncClient(url) as client:
        return (await client.problem(name).agent("live").get())["counts"]["learned"]

print(asyncio.run(learned()))
"""


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    """Built from the source distribution, so that both are tried."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, clone)
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_four_packages_whole_and_nothing_else(wheel, clone):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        file.relative_to(clone / folder).as_posix()
        for package, folder in PACKAGES.items()
        for file in (clone / folder / package).rglob("*")
        if file.is_file()
    }
    assert {f"{package}/py.typed" for package in PACKAGES} <= packed


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed") / "venv")


def test_a_git_url_installs_what_the_wheel_holds(wheel, repository, tmp_path):
    programs = install(f"git+{repository.as_uri()}", tmp_path / "venv")
    [site] = (tmp_path / "venv").glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert [name for name in names if archive.read(name) != (site / name).read_bytes()] == []
    assert run(programs / "ctpsrl", "--version").strip() in wheel.name


def test_the_demo_runs_once_installed(programs, tmp_path):
    # Numba would be slow to produce the same code again. It uses these files only if the
    # installed source has the digest of the source that they were compiled from.
    [site] = programs.parent.glob("lib/*/site-packages")
    for file in (CHECKOUT / "service").rglob("*.nb[ic]"):
        copy = site / file.relative_to(CHECKOUT / "service")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shown = run(programs / "ctpsrl", "demo", cwd=elsewhere)
    assert "`right` is proven best" in shown
    assert re.search(r"both-logs .* \d+\.\d+ ± \d", shown)
    assert list(elsewhere.iterdir()) == []


def test_every_command_loads_without_the_extras(programs, tmp_path):
    """Each is loaded only when it is called, so the demo would not show a missing dependency."""
    program = (
        "import pkgutil, ctpsrl.interfaces.cli.main\n"
        "for name, (target, _) in ctpsrl.interfaces.cli.main._COMMANDS.items():\n"
        "    print(name, callable(pkgutil.resolve_name(target)))"
    )
    loaded = run(programs / "python", "-c", program, cwd=tmp_path).splitlines()
    assert {"import True", "report True", "reproduce True"} <= set(loaded)


def test_the_client_works_with_httpx_alone(clone, tmp_path, service_url, name):
    def installed(programs):
        listed = uv("pip", "list", "--format", "json", "--python", programs / "python")
        return {package["name"] for package in json.loads(listed)}

    programs = install(clone / "client", tmp_path / "client")
    assert installed(programs) == {"ctpsrl-client", *installed(install("httpx", tmp_path / "bare"))}
    shown = run(programs / "python", "-c", CLIENT_PROGRAM, service_url, name, cwd=tmp_path)
    assert shown.split() == ["good", "recorded", "1"]
