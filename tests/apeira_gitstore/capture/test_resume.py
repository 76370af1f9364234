"""Resuming, with made-up continuations. `test_real_agents.py` runs the programs."""

import json
import os
import re
from pathlib import Path

import pytest

from apeira import assistant, create_session, entry, user
from apeira_gitstore import git_storage
from support import apeira_process, git, holders, said, sync
from support.coding_agents import what_apeira_sends
from support.session_files import answer, exchanges, header, item, line, turns, use, write_lines

PROGRAMS = pytest.mark.parametrize("program", ["claude-code", "codex"])


@pytest.fixture
def resume(here):
    """Resumes, and returns the file. Given words, the session goes on with them."""

    def resume(store, name, program, *words, at=()):
        id = here("-C", store, "resume", name, "--in", program, "--print", *at).stdout.split()[-1]
        [file] = Path.home().rglob(f"*{id}.jsonl")
        go_on(file, *words)
        return file

    return resume


def lines_of(file):
    return [json.loads(each) for each in file.read_text().splitlines()]


def go_on(file, *words):
    last = [each for each in lines_of(file) if "uuid" in each][-1:]
    more = exchanges(*words, parent=last[0]["uuid"]) if last else turns(*words)
    with file.open("a") as appending:
        appending.writelines(json.dumps(each) + "\n" for each in more)


@PROGRAMS
async def test_what_is_said_next_joins_the_same_branch_once(trip, repo, here, resume, program):
    before = await trip.path("rainy")
    file = resume(repo, "rainy", program, "a")
    here("-C", repo, "import", file)
    go_on(file, "b")
    here("-C", repo, "import", file)
    assert list(await trip.refs()) == ["main", "rainy"]
    assert (await trip.path("rainy"))[: len(before)] == before
    assert (await said(trip, "rainy"))[-5:] == ["Visit a museum.", "a", "a!", "b", "b!"]


@PROGRAMS
async def test_turns_that_the_store_lacks_are_captured_first_and_no_others(
    here, claude_session, resume, repo, program
):
    here("-C", repo, "import", claude_session("a"))
    original, _ = claude_session("a", "b"), claude_session("private")
    content = original.read_bytes()
    resume(repo, "claude", program, "c")
    file = resume(repo, "claude", program)
    assert (original.read_bytes(), holders(repo, "private")) == (content, [])
    assert all(f'"{word}!"' in file.read_text() for word in "abc")


@PROGRAMS
async def test_at_makes_a_branch(trip, repo, here, resume, program):
    main, first = await trip.path("main"), next(e for e in await trip.path() if e.type == "input")
    here("-C", repo, "import", resume(repo, "main", program, "a", at=("--at", first.id[:8])))
    [new] = (await trip.refs()).keys() - {"main", "rainy"}
    assert (await said(trip, new), await trip.path("main")) == (
        ["What is the weather?", "a", "a!"],
        main,
    )


@PROGRAMS
async def test_redacted_text_is_not_written_and_a_purge_holds(
    here, claude_session, resume, repo, program
):
    file = claude_session("a")
    await create_session(git_storage(repo)).head()  # So that the import checks nothing out.
    file.write_text(file.read_text().replace('"content": "a"', '"content": "Use hunter2."'))
    here("-C", repo, "import", file)
    await (store := git_storage(repo)).redact("hunter2")
    written = resume(repo, "claude", program, "b")
    assert "hunter2" not in written.read_text()
    await store.purge((await store.conversations())[0].name)
    here("-C", repo, "import", written)
    assert await store.conversations() == []


async def test_two_machines_that_both_carry_on_lose_nothing(here, claude_session, resume, machine):
    one, two = await machine("one"), await machine("two")
    here("-C", one.path, "import", file := claude_session("a"))
    await sync(one, two)
    resumed = resume(two.path, "claude", "codex", "two")
    for words in (["one"], ["one", "more"]):
        here("-C", one.path, "import", claude_session("a", *words))
        here("-C", two.path, "import", resumed)
        await sync(two, one, two)
    ways = [
        {name: await each.said(name) for name in await each.branches() if "/" in name}
        for each in (one, two)
    ]
    assert ways[0] == ways[1]
    assert sorted(ways[0].values()) == ["a a! one one! more more!", "a a! two two!"]
    assert file.exists()


async def test_a_later_compaction_covers_what_the_file_left_out(here, resume, repo):
    store = git_storage(repo).conversation("chat")
    reasoning = {"type": "reasoning", "summary": []}
    orphan = {"type": "function_call_output", "call_id": "x", "output": "?"}
    items = (user("a"), reasoning, assistant("a!"), orphan)
    await create_session(store, "main").storage.append(*(entry("input", each) for each in items))
    file = resume(repo, "chat", "claude-code", "b")
    with file.open("a") as appending:
        print(json.dumps(line("s", "b!", "user", "So far.", isCompactSummary=True)), file=appending)
    here("-C", repo, "import", file)
    assert await what_apeira_sends(store, "?") == [("user", "So far."), ("user", "?")]
    assert list(await create_session(store).refs()) == ["main"]


async def test_odd_calls_meet_anthropics_rules(resume, repo, on_git):
    def call(id):
        return {"type": "function_call", "call_id": id, "name": "web.run", "arguments": "[1"}

    items = (user("Go"), call("a.b:0"), call("a.b:0"), assistant(" "), user("And?"), call(""))
    await on_git(repo).storage.append(*(entry("input", each) for each in items))
    messages = [
        each["message"]
        for each in lines_of(resume(repo, "main", "claude-code"))
        if "message" in each
    ]
    blocks = [block for each in messages for block in each["content"]]
    calls = [each for each in blocks if each["type"] == "tool_use"]
    assert [e["id"] for e in calls] == [
        e["tool_use_id"] for e in blocks if e["type"] == "tool_result"
    ]
    assert len({each["id"] for each in calls}) == 3
    assert all(re.fullmatch(r"[\w-]+", e["id"] + e["name"]) and e["input"] == {} for e in calls)
    assert all(each["text"].strip() for each in blocks if each["type"] == "text")


def test_it_offers_this_projects_sessions_and_starts_the_program(
    here, claude_session, project, tmp_path, monkeypatch
):
    claude_session("mine")
    claude_session("elsewhere", folder=tmp_path)
    here("capture")
    (fake := tmp_path / "claude").write_text('#!/bin/sh\necho "$PWD $1"\n')
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    done = apeira_process("resume", stdin="1\n", cwd=project)
    assert (done.stdout, "mine" in done.stderr, "elsewhere" in done.stderr) == (
        f"{project} --resume\n",
        True,
        False,
    )
    assert "no conversation 'nothing'" in here("resume", "nothing", check=False).stderr
    assert git(project, "status", "--porcelain") == ""


def test_it_pulls_first_and_says_so_if_it_cannot(here, claude_session, resume, hub, tmp_path):
    here("-C", one := tmp_path / "one", "capture", "install", "--remote", hub)
    file = claude_session("a")
    here("capture", "--sync")
    here("clone", hub, two := tmp_path / "two")
    claude_session("a", "evening")
    here("-C", one, "capture", "--sync")
    file.unlink()
    assert "evening" in resume(two, "a", "claude-code").read_text()
    hub.rename(tmp_path / "away")
    assert "The pull failed" in here("-C", two, "resume", "a", "--print").stderr


def test_it_says_how_the_code_here_differs(here, project, tmp_path):
    git(tmp_path, "clone", project, other := tmp_path / "other")
    git(project, "switch", "-c", "fix")
    git(project, "commit", "--allow-empty", "-m", "Begin")
    (project / "paint.py").write_text(code := "colour = choose()\n")
    write = {"file_path": str(project / "paint.py"), "content": code}
    where = {"cwd": str(project), "gitBranch": "fix"}
    lines = [
        line("q", None, "user", "Paint.", **where),
        line("c", "q", "assistant", [{**use("w")[0], "input": write}], "m", **where),
        line("r", "c", "user", answer("w"), **where),
    ]
    write_lines(Path.home() / ".claude/projects/p/s.jsonl", lines)
    here("capture")
    assert here("resume", "Paint", "--print").stderr == ""
    said = here("resume", "Paint", "--print", cwd=other).stderr
    assert "the branch fix, and this is on trunk" in said
    assert git(project, "rev-parse", "HEAD")[:12] + ", which this clone lacks" in said
    assert "last edits to paint.py" in said


@pytest.mark.parametrize("made_by", ["openai", "azure"])
@pytest.mark.parametrize("resumed_with", ["openai", "azure"])
def test_sealed_reasoning_goes_only_to_its_provider(
    here, resume, repo, tmp_path, made_by, resumed_with
):
    sealed = item(type="reasoning", summary=[], encrypted_content="gAAAA")
    prompt, *reply = turns("a")
    lines = [header("t", model_provider=made_by), prompt, sealed, *reply]
    here("-C", repo, "import", write_lines(tmp_path / "r.jsonl", lines))
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/config.toml").write_text(f'model_provider = "{resumed_with}"')
    assert ("gAAAA" in resume(repo, "codex", "codex").read_text()) == (made_by == resumed_with)


@pytest.mark.parametrize("model", ["sonnet", "glm-5"])
def test_signed_thinking_goes_only_to_its_makers_models(
    here, resume, repo, tmp_path, monkeypatch, model
):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, *use("w")]
    lines = [line("q", None, "user", "a"), line("c", "q", "assistant", blocks, "m")]
    here("-C", repo, "import", write_lines(tmp_path / "s.jsonl", lines))
    monkeypatch.setenv("ANTHROPIC_MODEL", model)
    assert ("c2ln" in resume(repo, "claude", "claude-code").read_text()) == (model == "sonnet")
