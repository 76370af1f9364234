"""What earlier releases stored opens whole. `fixtures/releases/make.py` says what each holds."""

import json
import tarfile
from collections import Counter

import pytest

from apeira import create_session
from apeira_gitstore import clone_store, git_storage
from support import FIXTURES, apeira, git, holders, raises, said, say
from support.session_files import exchanges

SECRET = "Zq7-hunter2"


@pytest.fixture
def stored_by(tmp_path):
    def unpack(release, scenario):
        with tarfile.open(FIXTURES / "releases" / f"{release}.tar.xz") as files:
            members = [each for each in files if each.name.split("/")[0] == scenario]
            files.extractall(tmp_path, members, filter="tar")
        return tmp_path / scenario

    return unpack


@pytest.mark.parametrize("kind", ["redact", "purge"])
@pytest.mark.parametrize(
    ("release", "state"),
    [
        *(("0.2", e) for e in ("pushed", "unpushed")),
        *(("0.3", e) for e in ("pushed", "unpushed", "received")),
    ],
)
async def test_their_erasures_follow_todays_rules(stored_by, release, kind, state):
    top = stored_by(release, f"{kind}-{state}")
    here, there, hub = git_storage(top / "here"), git_storage(top / "there"), top / "hub.git"
    if state == "unpushed":
        with raises("conflict", "push --redacted"):
            await here.push()
        await here.push(redacted=True)
    [erasure] = (await there.sync()).erasures
    assert (erasure.state, erasure.branches) == ("received", ["draft"])
    assert SECRET not in git(there.path, "log", "--branches", "--patch")
    assert holders(there.path, SECRET)
    await there.accept_erasure(erasure.id)
    await here.sync()
    await there.sync()
    git(hub, "gc", "--prune=now")
    assert holders(here.path, SECRET) == holders(there.path, SECRET) == holders(hub, SECRET) == []
    assert await said(create_session(here)) == ["a", "t"]
    assert ("draft" in await create_session(there).refs()) == (kind == "redact")
    assert [each.state for each in await here.erasures()] == ["done"]


async def test_a_text_that_they_redacted_is_still_held_back(stored_by):
    store = git_storage(stored_by("0.3", "redact-pushed") / "here")
    await say(create_session(store), f"Again: {SECRET}")
    with raises("conflict", "Not pushed"):
        await store.push()


async def test_conversations_leave_the_branches_of_code_once(stored_by):
    top = stored_by("0.2", "beside-code")
    project, hub = top / "project", top / "hub.git"
    git(project, "fetch")
    store = git_storage(project, namespace="chat")
    session = create_session(store)
    assert await said(session) == ["a", "from a mate", "unpushed"]
    assert await said(session, "side") == ["a", "s"]
    assert git(project, "branch", "--format=%(refname:short)") == "trunk"
    late = await clone_store(hub, top / "late", namespace="chat")
    assert await said(create_session(late)) == ["a", "from a mate"]

    # The changelog's steps.
    git(project, "config", "apeira.remote", "origin")
    apeira("-C", project, "sync")
    git(project, "push", "origin", "--delete", "chat/main", "chat/side")
    await say(session, "later")
    await store.sync()
    mate = git_storage(top / "mate", namespace="chat")
    await mate.pull()
    assert await said(create_session(mate)) == ["a", "from a mate", "unpushed", "later"]
    assert git(hub, "branch", "--format=%(refname:short)") == "trunk"

    git(project, "branch", "chat/look", "refs/apeira/heads/chat/main")
    before = git(project, "for-each-ref")
    apeira("-C", project, "ls")
    assert git(project, "for-each-ref") == before


@pytest.mark.parametrize(
    ("scenario", "folder"),
    [("beside-code", "project"), ("active-branches", "here"), ("purge-received", "there")],
)
def test_reading_what_0_3_stored_moves_none_of_its_refs(stored_by, scenario, folder):
    path = stored_by("0.3", scenario) / folder
    before = git(path, "for-each-ref")
    for command in ("ls", "stats", "erasures"):
        apeira("-C", path, command)
    after = git(path, "for-each-ref").splitlines()
    assert [each for each in after if "erasure-notes" not in each] == before.splitlines()


@pytest.mark.parametrize("order", ["here there", "there here", "late there here"])
async def test_active_branches_hold_and_their_old_refs_go(stored_by, order):
    top = stored_by("0.3", "active-branches")

    async def active(name):
        infos = await git_storage(top / name).conversations()
        assert all(each.title == f"On {each.name}" for each in infos)
        return {each.name: each.active_branch for each in infos}

    assert await active("here") == {"agreed": "first", "unsynced": "first", "stale": "second"}
    assert await active("there") == {"agreed": "first", "unsynced": "main", "stale": "first"}
    await clone_store(top / "hub.git", top / "late")
    assert await active("late") == await active("here")

    for name in [*order.split(), "here", "there", "late"]:
        await git_storage(top / name).sync()
    for name in ("here", "there", "late"):
        assert await active(name) == {"agreed": "first", "unsynced": "main", "stale": "second"}
        session = create_session(git_storage(top / name).conversation("agreed"))
        assert await session.build_state() == {"kept": True}
    for name in ("hub.git", "here", "there", "late"):
        assert "active/" not in git(top / name, "for-each-ref")


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_importing_again_what_they_imported_makes_no_doubles(stored_by, release):
    top = stored_by(release, "imports")

    def contents():
        rows = json.loads(apeira("-C", top / "store", "log", "--all", "--json").stdout)
        kinds = ("user", "assistant", "call", "result")
        texts = Counter(row["text"] for row in rows if row["kind"] in kinds)
        return git(top / "store", "branch"), texts

    branches, before = contents()
    apeira("-C", top / "store", "import", top / "files")
    assert contents() == (branches, before)
    with open(top / "files/s.jsonl", "a") as file:
        file.writelines(f"{json.dumps(each)}\n" for each in exchanges("c", parent="e"))
    apeira("-C", top / "store", "import", top / "files")
    assert contents() == (branches, before + Counter(["c", "c!"]))
