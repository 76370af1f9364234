import os
import re
import shlex

import platformdirs
import pytest

from apeira import create_session, jsonl
from apeira_gitstore.cli import COMMANDS, main
from support import (
    FIXTURES,
    apeira,
    apeira_process,
    assert_healthy,
    code_repository,
    git,
    said,
    say,
)


@pytest.fixture
async def cli(repo, on_git):
    """main: a, m. side: a, s. On main."""
    session = on_git(repo)
    await say(session, "a")
    await session.fork("side")
    await say(session, "s")
    await session.checkout("main")
    await say(session, "m")
    return lambda *args, **options: apeira("-C", repo, *args, **options)


def without_ids(done):
    return re.sub(r"\b[0-9a-f]{8}  ", "", done.stdout).splitlines()


async def test_the_log_is_readable_and_cannot_steer_the_terminal(repo, on_git):
    await say(on_git(repo), "[bold]one\r\n\ntwo \x1b]0;title\x07")
    _, *lines = without_ids(apeira("-C", repo, "log"))
    assert lines == ["user       [bold]one", "", " " * 21 + r"two \x1b]0;title\x07"]


def test_the_graph_draws_every_branch(cli):
    assert without_ids(cli("log", "--graph", "--all")) == [
        "* start",
        "* user       a",
        "|\\",
        "| * user       s  (side)",
        "* user       m  (HEAD -> main)",
    ]


async def test_branches_are_made_moved_and_listed(cli, repo, on_git):
    cli("fork", "copy", "--from", "side", "--no-checkout")
    assert cli("rebase", "side", "main").stdout == "side now follows main: 1 entry moved.\n"
    assert cli("rebase", "side", "main").stdout == "Nothing to do.\n"
    cli("checkout", "copy")
    assert cli("merge", "main").stdout == "Added 1 entry from main.\n"
    listed = ["* copy  user       m", "  main  user       m", "  side  user       s"]
    assert without_ids(cli("branch")) == listed
    assert await said(on_git(repo), "side") == ["a", "m", "s"]
    assert_healthy(repo)


async def test_work_on_no_branch_is_shown_with_the_command_that_names_it(cli, repo, on_git):
    cli("delete", "side")
    git(repo, "gc", "--prune=now")
    command = cli("branch").stdout.splitlines()[-1].strip()
    assert command in cli("log", "--all").stdout
    apeira(*shlex.split(command)[1:])
    assert await said(on_git(repo), "NAME") == ["a", "s"]
    assert "no branch" not in cli("branch").stdout


async def test_clone_copies_to_a_store_or_a_file(cli, tmp_path, on_git):
    cli("clone", tmp_path / "copy")
    cli("clone", tmp_path / "all.jsonl", "--all")
    assert list(await on_git(tmp_path / "copy").refs()) == ["main"]
    assert await said(create_session(jsonl(tmp_path / "all.jsonl")), "side") == ["a", "s"]
    assert "empty" in cli("clone", tmp_path / "copy", check=False).stderr


def test_a_mistake_is_one_line_and_reading_writes_nothing(cli, repo, tmp_path):
    before = git(repo, "for-each-ref")
    done = cli("checkout", "missing", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "main, side" in done.stderr
    assert "no conversation" in cli("--namespace", "nobody", "log", check=False).stderr
    assert git(repo, "for-each-ref") == before
    assert "no store" in apeira("-C", tmp_path / "typo", "log", check=False).stderr
    assert not (tmp_path / "typo").exists()


def test_the_store_is_found_by_variable_then_folder_then_default(cli, repo, tmp_path, monkeypatch):
    code = code_repository(tmp_path / "code")
    created = apeira("import", FIXTURES / "weather.jsonl", cwd=code).stderr
    assert str(platformdirs.user_data_path("apeira")) in created
    assert "Lisbon" in apeira("log", cwd=code).stdout
    assert "side" in apeira("branch", cwd=repo / "entries").stdout

    apeira("-C", code, "--namespace", "chats", "fork", "beside")
    assert "beside" in apeira("--namespace", "chats", "branch", cwd=code).stdout
    monkeypatch.setenv("APEIRA_REPO", str(repo))
    assert "side" in apeira("branch", cwd=tmp_path).stdout


def test_help_lists_each_command_by_its_own_first_line_and_loads_no_library():
    for name, (_, summary) in COMMANDS.items():
        assert main.get_command(None, name).help.split("\n")[0] == summary
    imports = apeira_process("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imports
    assert not re.search(r"\b(asyncio|dulwich|rich)\b", imports)
