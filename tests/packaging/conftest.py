import pytest

from tests.packaging.installing import CHECKOUT, git


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as one commit of a new bare repository, without what git ignores."""
    folder = tmp_path_factory.mktemp("origin") / "ctpsrl.git"
    git("init", "--bare", folder)
    snapshot = f"--git-dir={folder}", f"--work-tree={CHECKOUT}"
    git(*snapshot, "add", "--all", cwd=CHECKOUT)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    git(*snapshot, *author, "commit", "--message", "Snapshot", cwd=CHECKOUT)
    return folder


@pytest.fixture(scope="session")
def clone(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    git("clone", repository, folder)
    return folder
