"""Opening stores, namespaces and the working tree."""

import asyncio
import os
import shutil
import stat
import time

import pytest

from apeira import create_agent
from apeira.testing import scripted
from apeira_gitstore import git_storage
from support import assert_healthy, code_repository, git, python, raises, said, say


def files_in(folder, but=()):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if not set(but) & set(p.relative_to(folder).parts)}


@pytest.mark.parametrize("bare", [False, True])
async def test_a_new_store_is_private(repo, on_git, bare):
    await say(on_git(repo, bare=bare), "a")
    assert stat.S_IMODE(repo.stat().st_mode) == 0o700
    assert git(repo, "rev-parse", "--is-bare-repository") == str(bare).lower()


def test_a_store_is_not_an_agents_storage(repo):
    with raises("storage", "create_session"):
        create_agent(runner=scripted(), storage=git_storage(repo))


@pytest.mark.parametrize("work", ["files", "untracked", "commits"])
async def test_other_work_is_refused_without_a_namespace(repo, on_git, work):
    if work == "commits":
        code_repository(repo)
    else:
        repo.mkdir()
        (repo / "config").write_text("mine")
    if work == "untracked":
        git(repo, "init")
    before = files_in(repo)
    with raises("conflict", "namespace"):
        await say(on_git(repo), "a")
    assert files_in(repo) == before


async def test_an_empty_repository_is_taken_up(repo, on_git):
    git(repo.parent, "init", "-b", "master", repo)
    await say(on_git(repo), "a")
    assert git(repo, "branch", "--show-current") == "main"
    assert_healthy(repo)


async def test_a_namespace_leaves_the_code_untouched(repo, on_git):
    code_repository(repo)
    git(repo, "branch", "chat/code")
    (repo / "app.py").write_text("uncommitted")
    ours = ("objects", "apeira", "chat")
    before = files_in(repo, but=ours)
    session = on_git(repo, namespace="chat")
    await say(session, "a")
    await session.fork("side")
    await session.checkout()
    await say(session, "b")
    await session.delete("side")
    await session.fork("code")
    assert list(await session.refs()) == ["code", "main"]
    assert files_in(repo, but=ours) == before
    assert git(repo, "rev-parse", "chat/code") == git(repo, "rev-parse", "trunk")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("namespace", ["chat/main", "CHAT"])
async def test_a_namespace_may_not_clash_with_a_branch(repo, on_git, namespace, packed):
    await say(on_git(code_repository(repo), namespace="chat"), "a")
    if packed:
        git(repo, "pack-refs", "--all")
    with raises("exists"):
        await say(on_git(repo, namespace=namespace), "b")
    with raises("invalid_ref", "namespace"):
        git_storage(repo, namespace="../x")


async def test_a_deleted_branch_frees_its_name_and_its_folder(repo, on_git):
    session = on_git(repo)
    await session.fork("team/a", checkout=False)
    await session.delete("team/a")
    await session.fork("team")
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["main", "team"]


async def test_a_namespace_updates_the_files_of_a_branch_that_is_checked_out(repo, on_git):
    session = on_git(repo, namespace="chat")
    await say(session, "a")
    git(repo, "switch", "chat/main")
    await say(session, "b")
    assert len(list(repo.glob("entries/*/*/*"))) == 2
    assert_healthy(repo)


@pytest.mark.parametrize("staged", [False, True])
async def test_uncommitted_changes_are_never_overwritten(repo, on_git, staged):
    session = on_git(repo)
    await say(session, "a")
    [file] = repo.glob("entries/*/*/*")
    file.write_text("my edit")
    (repo / "notes.txt").write_text("mine")
    if staged:
        git(repo, "add", ".")
    status = git(repo, "status", "--porcelain")
    await say(session, "b")
    with raises("conflict", file.name):
        await session.checkout()
    assert (file.read_text(), git(repo, "status", "--porcelain")) == ("my edit", status)
    assert await said(session) == ["a", "b"]


async def test_no_file_is_written_through_a_symbolic_link(repo, tmp_path, on_git):
    session = on_git(repo)
    await session.head()
    outside = tmp_path / "outside"
    outside.mkdir()
    (repo / "entries").symlink_to(outside)
    with raises("conflict"):
        await say(session, "a")
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize(
    ("setting", "value"), [("objectFormat", "sha256"), ("refStorage", "reftable")]
)
async def test_a_repository_that_cannot_be_written_safely_is_refused(repo, on_git, setting, value):
    git(repo.parent, "init", repo)
    with (repo / ".git" / "config").open("a") as config:
        config.write(f"[core]\nrepositoryformatversion = 1\n[extensions]\n{setting} = {value}\n")
    with raises("storage", value):
        await say(on_git(repo), "a")


async def test_a_store_made_anew_on_the_same_path_is_a_new_store(repo, on_git):
    old = on_git(repo)
    await say(old, "old")
    shutil.rmtree(repo)
    await say(on_git(repo), "new")
    assert await said(on_git(repo)) == ["new"]
    assert_healthy(repo)


# How appends fall into groups depends on timing, so each of two tiers may end with its 11 packs.
@pytest.mark.parametrize(("largest_group", "most_packs"), [(1, 17), (64, 22)])
async def test_packs_and_open_files_stay_few(repo, on_git, monkeypatch, largest_group, most_packs):
    monkeypatch.setattr("apeira_gitstore.history.group_commit._LARGEST_GROUP", largest_group)
    before = len(os.listdir("/dev/fd"))
    sessions = [on_git(repo, namespace=f"chat-{number}") for number in range(100)]
    await asyncio.gather(*(say(session, "a") for session in sessions))
    assert [await said(on_git(repo, namespace=f"chat-{n}")) for n in range(100)] == [["a"]] * 100
    assert len(list(repo.glob(".git/objects/pack/*.pack"))) <= most_packs
    assert len(os.listdir("/dev/fd")) - before < 100
    assert git(repo, "fsck", "--strict", "--no-dangling", "--no-progress").count("error") == 0


FORGETFUL = """
import asyncio, sys
from apeira import *
from apeira_gitstore import git_storage
session = create_session(git_storage(sys.argv[1]), "main")
asyncio.run(session.storage.append(entry("input", user("a"))))
"""


async def test_a_script_that_forgets_to_close_loses_nothing_and_exits_quietly(
    repo, on_git, monkeypatch
):
    monkeypatch.setenv("PYTHONDEVMODE", "1")
    for _ in range(2):
        assert python(FORGETFUL, repo).communicate()[1] == b""
    assert await said(on_git(repo)) == ["a", "a"]


async def test_a_write_does_not_hide_an_edit_from_git(repo, on_git):
    session = on_git(repo)
    await say(session, "a")
    [file] = repo.glob("entries/*/*/*")
    time.sleep(0.02)  # Most often still the same second, which is all that Git compares.
    file.write_text(file.read_text().replace('"a"', '"b"'))
    time.sleep(1)
    await say(session, "c")
    assert git(repo, "status", "--porcelain").endswith(file.name)
