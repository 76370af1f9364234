"""`GitSessionStore`, under the SDK's conformance function and the real program."""

import json
import shlex
import shutil
import sys
from itertools import count

import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from apeira_gitstore import audit
from apeira_gitstore.claude_agent_sdk import GitSessionStore
from support import PROJECT, apeira, git, holders, subjects
from support.coding_agents import Computer

KEY = {"project_key": "-home-me-" + "deep-" * 38, "session_id": "s"}


def prompt(uuid, parent, text):
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": {"content": text}}


def reply(uuid, parent, text, id=None):
    usage = {"input_tokens": 10, "output_tokens": 3}
    content = [{"type": "text", "text": text}]
    message = {"id": id or uuid, "model": "m1", "content": content, "usage": usage}
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": message}


def lines_of_work(repo):
    branches = git(repo, "for-each-ref", "--format=%(refname)", "refs/heads/claude-agent-sdk")
    said = (subjects(repo, each) for each in branches.split())
    return sorted([each[6:] for each in line if each.startswith("user: ")] for line in said)


async def test_conformance(tmp_path):
    numbers = count()
    await run_session_store_conformance(lambda: GitSessionStore(tmp_path / str(next(numbers))))


async def test_lines_come_back_equal_and_read_as_a_conversation(repo):
    store = GitSessionStore(repo)
    odd = [
        {"type": "custom-title", "customTitle": "Greetings"},
        {"type": "assistant", "uuid": "x", "message": {"content": [{"type": "tool_use"}, 7]}},
        {"type": "note", "$text": [0], "$literal": 1},
    ]
    first = [{"type": "mode"}, prompt("1", None, "Hello, Zürich."), reply("2", "1", "Hi.", "r")]
    await store.append(KEY, first)
    await store.append(KEY, [first[2], last := reply("3", "2", "More.", "r"), *odd])
    assert await GitSessionStore(repo).load(KEY) == [*first, last, *odd]
    totals = (await audit.stats(store.store)).by_model["m1"]
    assert (totals.turns, totals.input_tokens, totals.output_tokens) == (1, 10, 3)
    assert "Greetings" in apeira("-C", repo, "ls").stdout
    await store.delete(KEY)
    assert holders(repo, "Zürich", "Greetings") == []


@pytest.mark.parametrize("size", [1, 100])
async def test_a_rewind_is_a_branch(repo, size):
    lines = [prompt("1", None, "One."), reply("2", "1", "A."), prompt("3", "2", "Two.")]
    lines += [reply("4", "3", "B."), prompt("5", "2", "Other."), reply("6", "5", "C.")]
    lines += [prompt("7", "4", "Three.")]
    store = GitSessionStore(repo)
    for start in range(0, len(lines), size):
        await store.append(KEY, lines[start : start + size])
    assert lines_of_work(repo) == [["One.", "Other."], ["One.", "Two.", "Three."]]
    assert await store.load(KEY) == lines


async def test_two_machines_keep_both_lines_of_work(repo, tmp_path):
    git(tmp_path, "init", "--bare", remote := tmp_path / "remote.git")
    here, there = GitSessionStore(repo), GitSessionStore(tmp_path / "clone")
    await here.append(KEY, [prompt("1", None, "One."), reply("2", "1", "A.")])
    git(repo, "remote", "add", "origin", remote)
    await here.store.sync()
    git(tmp_path, "clone", remote, tmp_path / "clone")
    await here.append(KEY, [prompt("3", "2", "Here."), reply("4", "3", "B.")])
    await there.append(KEY, [prompt("5", "2", "There."), reply("6", "5", "C.")])
    for each in (here, there, here):
        await each.store.sync()
    assert await here.load(KEY) == await there.load(KEY)
    await there.append(KEY, [prompt("7", "6", "On.")])
    assert lines_of_work(tmp_path / "clone") == [["One.", "Here."], ["One.", "There.", "On."]]


@pytest.mark.slow
async def test_the_real_program_resumes_from_a_clone(tmp_path):
    computer, client = Computer(tmp_path), PROJECT / "tests/support/claude_sdk_client.py"

    def ask(store, text, **options):
        words = [sys.executable, client, tmp_path / store, text, json.dumps(options)]
        session = computer.run(shlex.join(map(str, words))).strip()
        shutil.rmtree(computer.home / ".claude/projects", ignore_errors=True)
        return session

    session = ask("first", "TOOL please")
    git(tmp_path, "clone", "first", "second")
    assert ask("second", "And then?", resume=session) == session
    sent = computer.last_request()
    assert ("result", "hi") in sent
    assert ("user", "And then?") in sent
    assert lines_of_work(tmp_path / "second") == [["TOOL please", "And then?"]]

    ask("second", "In a fork.", resume=session, fork_session=True)
    totals = (await audit.stats(GitSessionStore(tmp_path / "second").store)).total
    assert (totals.turns, totals.tool_calls) == (3, 1)
