import pytest

from tests.promises.releases import RELEASES, TODAY, check_out


def for_releases(*versions):
    """Mark a test that is about only these releases."""
    return pytest.mark.parametrize("release", versions, indirect=True, scope="session")


# Version 0.1.0 had no library, saved agents, features or launches.
since_0_2_0 = for_releases(*list(RELEASES)[1:])


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    kept_in = cache.mkdir("releases") if cache else tmp_path_factory.mktemp("releases")
    checkout = check_out(request.param, kept_in)
    where = "import ctpsrl, ctpsrl_client; print(ctpsrl.__file__, ctpsrl_client.__file__)"
    loaded = checkout.run("python", "-c", where, cwd=kept_in)
    assert loaded.count(str(checkout.folder)) == 2, "these tests would compare today with today"
    return checkout


@pytest.fixture(params=["released", "today"])
def installed(request, release):
    """The version that a user who follows the release's manual may have installed."""
    return release if request.param == "released" else TODAY


@pytest.fixture(scope="session")
def released_server(release, tmp_path_factory):
    """A server that runs the release's code, shared between tests."""
    database = str(tmp_path_factory.mktemp("released") / "ctpsrl.db")
    with release.start_server(database) as server:
        yield server
