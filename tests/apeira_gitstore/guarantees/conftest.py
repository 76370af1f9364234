import pytest

from apeira import create_session
from apeira_gitstore import git_storage


@pytest.fixture(params=["chats", "chats.git"], ids=["worktree", "bare"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def open_session(path):
    return lambda: create_session(git_storage(path, bare=path.suffix == ".git"), "main")
