import pytest

from tests.promises.releases import TODAY, check_out


@pytest.fixture(scope="session", params=["0.1.0"])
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
    """What a user who follows the release's documentation may have installed."""
    return release if request.param == "released" else TODAY
