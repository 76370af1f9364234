import gc
import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from apeira import chat, create_session, jsonl, mem, messages, responses
from apeira_gitstore import git_storage
from support import APEIRA, ListStorage, code_repository
from support.strict_server import StrictServer

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GIT_CONFIG = """
[user]
name = Test User
email = test@example.com
[maintenance]
auto = false  # It would repack in the background, under `git fsck`.
"""
STORAGES = ["mem", "jsonl", "own", "bare", "worktree", "namespace"]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the tests that are marked slow too.")
    parser.addoption("--full", action="store_true", help="Those too, at their full counts.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        return
    left_out = ["full"] if config.getoption("--slow") else ["full", "slow"]
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the frameworks that the tests import.


@pytest.fixture
def counts(request):
    return lambda *, quick, full: full if request.config.getoption("--full") else quick


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, pytestconfig):
    """No test sees the developer's keys, stores or Git settings."""
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text(GIT_CONFIG)
    for name in list(os.environ):
        if (
            name.startswith(
                (
                    "GIT_",
                    "OPENAI_",
                    "ANTHROPIC_",
                    "CLAUDE_",
                    "CODEX_",
                    "COPILOT_",
                    "OPENCODE_",
                    "QWEN_",
                    "GEMINI_",
                    "LANGCHAIN_",
                    "LANGSMITH_",
                    "PI_",
                    "XDG_",
                    "APEIRA_",
                )
            )
            and "_TEST_" not in name
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", os.path.dirname(APEIRA), prepend=os.pathsep)
    # Or each new home would compile the credential scanner's rules again.
    monkeypatch.setenv("KF_RULE_CACHE_DIR", str(pytestconfig.cache.mkdir("scanner-rules")))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_EDITOR", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def opener(tmp_path):
    """`opener(kind)` makes a new place, and gives a function that opens it as after a restart."""
    numbers = count()

    def make(kind):
        path = tmp_path / f"{kind}-{next(numbers)}"
        if kind in ("mem", "own"):
            storage = mem() if kind == "mem" else ListStorage()
            return lambda: storage
        if kind == "jsonl":
            return lambda: jsonl(path)
        if kind == "namespace":
            code_repository(path)
            return lambda: git_storage(path, namespace="chats/42")
        return lambda: git_storage(path, bare=kind == "bare")

    return make


@pytest.fixture(params=STORAGES)
def kind(request):
    return request.param


@pytest.fixture
def reopen(opener, kind):
    open_storage = opener(kind)
    return lambda: create_session(default_ref="main", session_storage=open_storage())


@pytest.fixture
def session(reopen):
    return reopen()


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "chats"


@pytest.fixture
def on_git():
    return lambda path, **options: create_session(git_storage(path, **options), default_ref="main")


@pytest.fixture
def server():
    server = StrictServer()
    yield server
    server.close()


@pytest.fixture(params=[responses, chat], ids=lambda api: api.__name__)
def api(request):
    return request.param


@pytest.fixture(params=[responses, chat, messages], ids=lambda api: api.__name__)
def any_api(request):
    return request.param
