"""Hosts that are slow for each ref, or that refuse, and a real Gitea."""

import pytest

from apeira import create_session
from apeira_gitstore import SyncError, clone_store
from apeira_gitstore.repo import git_process
from support import git, hook, raises, said, say


async def add_chats(store, count):
    for number in range(count):
        await say(create_session(store.conversation(f"chat-{number:03}"), "main"), f"Hi {number}")


async def test_a_first_push_finishes_on_a_host_that_is_silent_for_each_ref(
    machine, hub, monkeypatch
):
    here = await machine("here", bare=True)
    await add_chats(here.store, 160)
    hook(hub, "update", "sleep 0.04")
    monkeypatch.setattr(git_process, "SILENCE_SECONDS", 3)
    await here.store.push()
    assert len(git(hub, "branch").split("\n")) == 160


async def test_a_push_that_broke_off_goes_on_from_where_it_stopped(machine, hub, tmp_path):
    here = await machine("here", bare=True)
    await add_chats(here.store, 40)
    hook(here.path, "pre-push", f"mkdir {tmp_path}/pushed-once")
    with raises("storage"):
        await here.store.push()
    arrived = len(git(hub, "branch").split("\n"))
    (tmp_path / "pushed-once").rmdir()
    actions = [each.action for each in (await here.store.push()).branches.values()]
    assert 0 < arrived < 40
    assert (actions.count("none"), actions.count("pushed")) == (arrived, 40 - arrived)


@pytest.mark.parametrize(("refused", "most_pushes"), [("", 4), ("chat-07[05]", 36)])
async def test_a_refusing_host_is_asked_a_few_times(machine, hub, tmp_path, refused, most_pushes):
    here = await machine("here", bare=True)
    await add_chats(here.store, 110)
    await here.store.conversation("chat-001").update_info(title="Titled")
    refuse = f"grep -q '{refused}' && echo Over quota >&2 && exit 1"
    hook(hub, "pre-receive", f"echo push >>{tmp_path}/pushes; {refuse}; exit 0")
    with pytest.raises(SyncError, match="Over quota") as caught:
        await here.store.push()
    failed = [each for each in caught.value.report.branches.values() if each.action == "failed"]
    assert len(failed) == (2 if refused else 110)
    assert len((tmp_path / "pushes").read_text().split()) <= most_pushes


@pytest.mark.slow
async def test_two_clones_through_gitea(machine, gitea, tmp_path, counts):
    url, count = gitea.new_repository(), counts(quick=30, full=600)
    here = await machine("here")
    here.git("remote", "set-url", "origin", url)
    await add_chats(here.store, count)
    await here.store.conversation("chat-009").update_info(title="Nine")
    await here.store.push()
    there = await clone_store(url, tmp_path / "there", bare=True)
    assert len(await there.names()) == count

    await here.store.rename("chat-009", "nine")
    await (session := create_session(there.conversation("chat-009"))).fork("edit")
    await say(session, "More")
    for store in (here.store, there, here.store):
        await store.sync()
    for store in (here.store, there):
        info = await store.conversation("nine").info()
        assert (info.title, info.active_branch) == ("Nine", "edit")
        assert await said(create_session(store.conversation("nine"))) == ["Hi 9", "More"]
        assert {each.action for each in (await store.sync()).branches.values()} == {"none"}
