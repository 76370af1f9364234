"""Conversations in a repository of code."""

import json

import pytest

from apeira import create_session
from apeira_gitstore import clone_store, git_storage
from support import apeira, apeira_process, code_repository, git, raises, said, say, sync


@pytest.fixture
async def project(machine, hub, url, tmp_path):
    git(code_repository(tmp_path / "project"), "push", url, "trunk")
    git(hub, "symbolic-ref", "HEAD", "refs/heads/trunk")
    project = await machine("project", namespace="chat")
    await project.say("private")
    return project


def untouchable(path):
    """Every file of the repository but the objects and Apeira's own."""
    files = {str(each.relative_to(path)): each for each in path.rglob("*") if each.is_file()}
    ours = (".git/objects/", "/apeira/")
    return {name: f.read_bytes() for name, f in files.items() if not any(p in name for p in ours)}


async def test_plain_git_neither_carries_nor_shows_them_but_can_read_them(project, hub):
    project.git("push", "--all", "origin")
    assert git(hub, "for-each-ref", "--format=%(refname)") == "refs/heads/trunk"
    assert "chat" not in project.git("branch", "-a")
    [row] = json.loads(project.cli("ls", "--json").stdout)
    assert row["ref"] in project.cli("ls").stdout
    assert project.git("log", "-1", "--format=%s", row["ref"]) == "user: private"


async def test_they_go_only_to_a_remote_that_was_chosen(project, hub, tmp_path):
    with raises("conflict", "config --add apeira.remote origin"):
        await project.store.sync()
    git(tmp_path, "init", "--bare", "private.git")
    project.git("remote", "add", "private", tmp_path / "private.git")
    project.git("config", "apeira.remote", "private")
    assert (await project.store.sync()).remote == "private"
    with raises("conflict", "Nothing was pushed.* They go to 'private'"):
        await project.store.push("origin")
    assert "chat" not in git(hub, "for-each-ref")

    copy = await clone_store(tmp_path / "private.git", tmp_path / "copy", namespace="chat")
    await say(create_session(copy), "reply")
    await copy.sync()
    await sync(project)
    assert await project.said() == "private reply"


async def test_a_fresh_clone_says_how_to_get_them(project, hub, tmp_path):
    project.git("config", "apeira.remote", "origin")
    await sync(project)
    git(tmp_path, "clone", hub, mate := tmp_path / "mate")
    assert "chat" not in git(mate, "for-each-ref")
    assert f"apeira -C {mate} pull" in apeira("ls", cwd=mate, check=False).stderr
    apeira("-C", mate, "pull")
    assert "private" in apeira("--namespace", "chat", "log", cwd=mate).stdout
    assert "chat" not in git(mate, "branch", "-a")


async def test_a_namespace_below_one_that_it_holds_is_its_own(project, server):
    apeira_process(
        "--namespace", "chat/new", "chat", "--base-url", server.url, "hi", cwd=project.path
    )
    assert await project.branches() == ["main", "new/main"]


@pytest.mark.both_transports
async def test_a_sync_touches_nothing_else(project, machine, hub, url, tmp_path):
    with raises("conflict", "holds code"):
        await clone_store(url, tmp_path / "copy")
    await clone_store(url, tmp_path / "copy", namespace="chat")
    here, there = project, await machine("copy", namespace="chat")
    for each in (here, there):
        each.git("config", "apeira.remote", "origin")
    git(hub, "tag", "v1", "trunk")
    git(hub, "branch", "feature", "trunk")
    here.git("commit", "--allow-empty", "-m", "Unpushed")
    here.git("tag", "-a", "-m", "Private", "private")
    here.git("config", "push.followTags", "true")
    here.git("config", "fetch.pruneTags", "true")
    (here.path / "app.py").write_text("staged")
    here.git("add", ".")
    (here.path / "app.py").write_text("unstaged")
    await say(create_session(git_storage(here.path, namespace="other"), "main"), "other")
    before, at_the_hub = untouchable(here.path), git(hub, "for-each-ref")

    await there.say("t")
    await there.store.push()
    await here.store.status()
    await here.store.pull()
    await here.session.storage.clear()
    await here.say("loose")
    await here.store.push()
    await here.store.sync(kept=True)
    assert await said(here.session, "main") == ["t", "private"]
    assert untouchable(here.path) == before
    new = set(git(hub, "for-each-ref").split("\n")) - set(at_the_hub.split("\n"))
    assert all("refs/apeira/" in line and "/chat/" in line for line in new)


async def test_a_store_as_their_remote_leaves_no_branch_to_check_out(project, tmp_path):
    git(tmp_path, "init", "--bare", "store.git")
    project.git("remote", "add", "store", tmp_path / "store.git")
    project.git("config", "remote.store.apeiraBranches", "refs/heads/")
    project.git("config", "apeira.remote", "store")
    await sync(project)
    assert git(tmp_path / "store.git", "branch", "--format=%(refname:short)") == "chat/main"
    assert "chat" not in project.git("branch", "-a")
    project.git("remote", "rename", "store", "other")
    with raises("not_found", "apeira.remote names 'store'"):
        await sync(project)
