"""What release 0.2 stored opens whole. That release is run from the project's own history."""

import json
import os
import subprocess
import sys
import tarfile
from collections import Counter

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import (
    FIXTURES,
    PROJECT,
    SAMPLES,
    apeira,
    code_repository,
    git,
    holders,
    raises,
    said,
    say,
)
from support.session_files import ROLLOUT, exchanges, header, line, write_lines
from support.session_files import said as codex_said

RELEASE = "0526185"
SECRET = "Zq7-hunter2"

PRELUDE = """
import asyncio
from apeira import *
from apeira_gitstore import *

async def say(path, text, namespace=None, fork=None):
    session = create_session(git_storage(path, namespace=namespace), "main")
    if fork:
        await session.fork(fork)
    await session.storage.append(entry("input", user(text)))
    await session.checkout("main")

async def main():
"""


@pytest.fixture
def released(tmp_path):
    """Runs statements with that release."""
    archive, source = tmp_path / "release.tar", tmp_path / "release"
    if git(PROJECT, "archive", "-o", archive, RELEASE, "apeira", "apeira_gitstore", check=False):
        pytest.skip("needs the project's history")
    with tarfile.open(archive) as files:
        files.extractall(source, filter="data")

    def run(*statements):
        script = PRELUDE + "".join(f"    {each}\n" for each in statements) + "asyncio.run(main())"
        environment = {**os.environ, "PYTHONPATH": str(source)}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)

    return run


@pytest.mark.parametrize("erase", [f"redact({SECRET!r})", "purge('draft')"])
@pytest.mark.parametrize("is_pushed", [True, False])
@pytest.mark.slow
async def test_its_erasures_follow_todays_rules(released, hub, tmp_path, erase, is_pushed):
    released(
        "here = await clone_store('hub.git', 'here')",
        f"await say('here', 'a'); await say('here', {SECRET!r}, fork='draft'); await here.push()",
        "await clone_store('hub.git', 'there'); await say('there', 't')",
        f"await here.{erase}",
        "await here.push(redacted=True)" if is_pushed else "pass",
    )
    here, there = git_storage(tmp_path / "here"), git_storage(tmp_path / "there")
    if not is_pushed:
        with raises("conflict", "push --redacted"):
            await here.push()
        await here.push(redacted=True)
    [erasure] = (await there.sync()).erasures
    assert (erasure.state, erasure.branches) == ("received", ["draft"])
    assert SECRET not in git(there.path, "log", "--branches", "--patch")
    assert holders(there.path, SECRET)
    await there.accept_erasure(erasure.id)
    await here.sync()
    git(hub, "gc", "--prune=now")
    assert holders(here.path, SECRET) == holders(there.path, SECRET) == holders(hub, SECRET) == []
    assert await said(create_session(here)) == ["a", "t"]


@pytest.mark.slow
async def test_conversations_beside_code_leave_the_branches(released, hub, tmp_path):
    project = code_repository(tmp_path / "project")
    git(project, "remote", "add", "origin", hub)
    git(project, "push", "origin", "trunk")
    git(hub, "symbolic-ref", "HEAD", "refs/heads/trunk")
    released(
        "await say('project', 'a', 'chat'); await say('project', 's', 'chat', fork='side')",
        "await git_storage('project', namespace='chat').push()",
        "mate = await clone_store('hub.git', 'mate', namespace='chat')",
        "await say('mate', 'from a mate', 'chat'); await mate.push()",
        "await say('project', 'unpushed', 'chat')",
    )
    store = git_storage(project, namespace="chat")
    session = create_session(store)
    assert (await said(session), await said(session, "side")) == (["a", "unpushed"], ["a", "s"])
    assert git(project, "branch", "--format=%(refname:short)") == "trunk"

    # The changelog's steps.
    git(project, "config", "apeira.remote", "origin")
    git(project, "fetch")
    apeira("-C", project, "sync")
    git(project, "push", "origin", "--delete", "chat/main", "chat/side")
    await say(session, "later")
    await store.sync()
    mate = git_storage(tmp_path / "mate", namespace="chat")
    await mate.pull()
    assert await said(create_session(mate)) == ["a", "from a mate", "unpushed", "later"]
    assert git(hub, "branch", "--format=%(refname:short)") == "trunk"


def test_importing_again_what_it_imported_makes_no_doubles(released, tmp_path):
    reminder = {
        "type": "attachment",
        "uuid": "r",
        "parentUuid": "a",
        "rendered": [{"content": "Hint"}],
    }
    error = line("e", "b", "assistant", "API Error", "m", isApiErrorMessage=True)
    claude = [line("a", None, "user", "a"), reminder, line("b", "r", "user", "b"), error]
    sealed = {"type": "compacted", "payload": {"message": "", "replacement_history": []}}
    files = {
        "s.jsonl": claude,
        "s/subagents/agent-1.jsonl": list(exchanges("task", isSidechain=True, agentId="1")),
        "f.jsonl": [{**each, "sessionId": "f"} for each in [*claude, *exchanges("x", parent="e")]],
        "t.jsonl": [*ROLLOUT, sealed, codex_said("assistant", "Again.")],
        "u.jsonl": [header("u", forked_from_id="s1"), *ROLLOUT],
    }
    for name, lines in files.items():
        write_lines(tmp_path / "files" / name, lines)
    paths = [str(tmp_path / "files"), str(FIXTURES / "weather.jsonl")]
    paths += [str(each) for each in SAMPLES.glob("c[ho]*/*")] + list(
        map(str, SAMPLES.glob("claude_code/*"))
    )
    released(
        "from pathlib import Path",
        "from apeira_gitstore.transcripts.importing import import_files, recognise",
        f"await import_files(git_storage('store'), recognise(map(Path, {paths!r})))",
    )

    def contents():
        rows = json.loads(apeira("-C", tmp_path / "store", "log", "--all", "--json").stdout)
        said = Counter(
            row["text"] for row in rows if row["kind"] in ("user", "assistant", "call", "result")
        )
        return git(tmp_path / "store", "branch"), said

    branches, before = contents()
    apeira("-C", tmp_path / "store", "import", *paths)
    assert contents() == (branches, before)
    write_lines(tmp_path / "files/s.jsonl", [*claude, *exchanges("c", parent="e")])
    apeira("-C", tmp_path / "store", "import", *paths)
    assert contents() == (branches, before + Counter(["c", "c!"]))
