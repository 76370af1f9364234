"""Who spoke, and when, stays with an entry wherever it goes."""

import json

import pytest

from apeira import AgentEntry, create_session, user
from apeira_gitstore import git_storage
from support import apeira, git, sync

AUTHOR = "Other Author <other@example.com>"
NOON = 1_600_000_000 - 1_600_000_000 % 86_400 + 43_200  # 2020-09-13


@pytest.fixture
async def here(pair, monkeypatch):
    """Its branch `side` has a prompt that someone else made long ago."""
    here, there = pair
    there.git("config", "user.name", "Other Author")
    there.git("config", "user.email", "other@example.com")
    session = create_session(git_storage(there.path))
    await session.fork("side")
    await session.storage.append(AgentEntry("theirs", "input", user("theirs"), NOON * 1000))
    await sync(there, here)
    await here.say("mine")
    return here


def who_said_it(path, ref):
    return git(path, "log", "--grep=theirs", "--format=%an <%ae> %at", ref)


@pytest.mark.parametrize("way", ["merge", "rebase", "clone", "export"])
async def test_the_author_survives(here, tmp_path, way):
    path, ref = here.path, "side"
    if way in ("merge", "rebase"):
        here.cli(*(("merge", "side") if way == "merge" else ("rebase", "side", "main")))
        ref = "main" if way == "merge" else "side"
    elif way == "clone":
        here.cli("clone", "--all", path := tmp_path / "copy")
    else:
        here.cli("export", "--format=apeira", "-o", tmp_path / "all.jsonl")
        apeira("-C", path := tmp_path / "copy", "import", tmp_path / "all.jsonl")
    assert who_said_it(path, ref) == f"{AUTHOR} {NOON}"


async def test_show_names_the_person_and_log_finds_them(here):
    here.git("merge", "side")
    assert AUTHOR in here.cli("show", "theirs").stdout
    found = json.loads(here.cli("log", "--author", "OTHER@", "--json").stdout)
    assert [each["text"] for each in found] == ["theirs"]


def test_git_log_finds_an_imported_message_on_its_own_day(repo, tmp_path, cli):
    line = {"id": "old", "type": "input", "timestamp": NOON * 1000, "data": user("Long ago")}
    file = tmp_path / "old.jsonl"
    file.write_text(json.dumps(line))
    cli("import", file)
    that_day = ("--since=2020-09-12 12:00", "--until=2020-09-14 12:00")
    assert git(repo, "log", "--branches", *that_day, "--format=%s") == "user: Long ago"
