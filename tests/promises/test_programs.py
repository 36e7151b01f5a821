"""A program that makes every call of a release's client or library works with today's code.

The programs assert the values that the manual states. Other values, such as estimates and seeded
actions, may change, but every field must still be there with the same type.
"""

import pytest

from tests.promises.conftest import since_0_2_0
from tests.promises.releases import TODAY

LIST_METHODS = """
import sys
package = __import__(sys.argv[1])
for kind in {"Client", "Problem", "Agent", "Episode"} & set(package.__all__):
    names = set(dir(getattr(package, kind))) - {"close"}
    print(*(f"{kind}.{name}" for name in names if not name.startswith("_")))
"""


def calls_made(release, installed, *arguments, cwd):
    """Run the release's program, and return the name and result of each call, by interface."""
    program = f"calls_{release.version.replace('.', '_')}"
    return installed.run_program(program, *arguments, cwd=cwd)


def assert_every_method_was_called(release, package, calls, cwd):
    methods = release.run("python", "-c", LIST_METHODS, package, cwd=cwd).split()
    assert {name for name, _ in calls} == set(methods)


def lost_fields(today, released, path=""):
    """Yield the places where a result lacks a field of the release's, or has another type."""
    kinds = {type(today), type(released)}
    if kinds == {dict}:
        for key, value in released.items():
            if key in today:
                yield from lost_fields(today[key], value, f"{path}/{key}")
            else:
                yield f"{path}/{key}"
    elif kinds == {list}:
        for pair in zip(today, released, strict=False):
            yield from lost_fields(*pair, f"{path}[]")
    elif len(kinds - {type(None)}) > 1 and kinds != {int, float}:
        yield path


def assert_same_fields(today, released):
    assert [name for name, _ in today] == [name for name, _ in released]
    pairs = zip(today, released, strict=True)
    assert {
        path for (name, new), (_, old) in pairs for path in lost_fields(new, old, name)
    } == set()


def test_a_lost_field_would_be_noticed():
    released = {"items": [{"lower": 0, "upper": 1, "action": "a"}], "gamma": None}
    today = {"items": [{"lower": 0.5, "action": 0, "added": 1}], "gamma": 2}
    assert [*lost_fields(today, released)] == ["/items[]/upper", "/items[]/action"]


@pytest.mark.slow
def test_every_call_of_the_client_works(release, installed, service_url, name, tmp_path):
    for calls in calls_made(release, installed, service_url, name, cwd=tmp_path).values():
        assert_every_method_was_called(release, "ctpsrl_client", calls, tmp_path)


@pytest.mark.slow
@since_0_2_0
def test_the_client_gets_the_same_fields(release, released_server, service_url, name, tmp_path):
    def results(installed, url):
        calls = calls_made(release, installed, url, name, cwd=tmp_path)["sync"]
        return [call for call in calls if call[0] != "Client.problems"]

    expected = results(release, released_server.url)
    assert_same_fields(results(TODAY, service_url), expected)


@pytest.mark.slow
@since_0_2_0
def test_every_call_of_the_library_gets_the_same_fields(release, tmp_path):
    expected = calls_made(release, release, cwd=tmp_path)["library"]
    assert_every_method_was_called(release, "ctpsrl", expected, tmp_path)
    assert_same_fields(calls_made(release, TODAY, cwd=tmp_path)["library"], expected)
