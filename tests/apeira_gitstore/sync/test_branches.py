"""What the user did to a branch on purpose holds on every machine."""

import os
import shutil
from functools import partial

import pytest

from apeira import create_session
from apeira_gitstore import BranchReport, clone_store, git_storage
from support import assert_healthy, git, hook, raises, said, say, sync


def on_remote(hub):
    return git(hub, "branch", "--format=%(refname:short)").split()


@pytest.fixture
async def both(pair):
    """Both machines have `main` and `side`, which adds `s`."""
    here, there = pair
    await here.branch_off("side", "s")
    await sync(here, there)
    return pair


async def add_to(machine, branch, words):
    await machine.session.checkout(branch)
    await machine.say(words)
    await machine.session.checkout("main")


@pytest.mark.both_transports
async def test_a_deletion_goes_everywhere_and_can_be_undone_anywhere(both, hub):
    here, there = both
    await here.session.delete("side")
    report = (await here.store.sync()).branches["side"]
    assert report == BranchReport("pushed", "deleted", change="deleted")
    assert there.cli("sync").stdout == "side  deleted\n"
    await sync(here, there)
    assert on_remote(hub) == await here.branches() == await there.branches() == ["main"]
    assert "user: s" in git(hub, "log", "--glob=refs/apeira/trash", "--format=%s")
    for each in both:
        assert await each.said(*await each.session.kept()) == "a b s"
    await there.session.fork("side", *await there.session.kept())
    await sync(there, here)
    assert await here.said("side") == "a b s"


@pytest.mark.parametrize("is_pushed_first", [True, False])
async def test_a_clone_that_added_to_a_deleted_branch_keeps_it(both, is_pushed_first):
    here, there = both
    await here.session.delete("side")
    await add_to(there, "side", "more")
    first, second = (there, here) if is_pushed_first else (here, there)
    await sync(first)
    assert "kept, since the other added to it" in second.cli("sync").stdout
    await sync(first)
    assert await here.said("side") == await there.said("side") == "a b s more"


async def test_a_deletion_loses_a_race_with_an_append(both, hub):
    here, there = both
    await here.session.delete("side")
    await add_to(there, "side", "more")
    hook(here.path / ".git", "pre-push", f"unset GIT_DIR; git -C {there.path} push -q origin side")
    await sync(here)
    assert git(hub, "log", "-1", "--format=%s", "side") == "user: more"


async def test_a_head_on_a_deleted_branch_stays_in_its_conversation(both, caplog):
    here, there = both
    await there.session.checkout("side")
    await here.session.delete("side")
    await sync(here, there)
    assert "on no branch now" in caplog.text
    await say(later := create_session(git_storage(there.path), "main"), "more")
    assert (await said(later), await said(later, "main")) == (["a", "b", "s", "more"], ["a", "b"])
    assert_healthy(there.path)


async def test_a_branch_that_git_deleted_stays_away_here_until_someone_adds_to_it(both, hub):
    here, there = both
    here.git("branch", "-D", "side")
    await sync(here, there, here)
    assert (await here.branches(), on_remote(hub)) == (["main"], ["main", "side"])
    await add_to(there, "side", "more")
    await sync(there, here)
    assert await here.branches() == ["main", "side"]


@pytest.mark.parametrize("then", ["asked", "added to"])
async def test_a_branch_that_the_host_deleted_is_gone_until(both, hub, then):
    here, _ = both
    git(hub, "branch", "-D", "side")
    assert (await here.store.sync()).branches["side"].state == "gone"
    assert "gone from the remote" in here.cli("status").stdout
    assert (await here.said("side"), on_remote(hub)) == ("a b s", ["main"])
    if then == "added to":
        await add_to(here, "side", "more")
    await here.store.push(gone=then == "asked")
    assert on_remote(hub) == ["main", "side"]


async def test_a_wiped_remote_is_restored(both, hub):
    shutil.rmtree(hub)
    git(hub.parent, "init", "--bare", hub)
    await sync(both[1])
    assert on_remote(hub) == ["main", "side"]


@pytest.mark.parametrize("how", ["session", "command", "git"])
async def test_a_rename_leaves_one_name_with_all_that_was_added(both, hub, how):
    here, there = both
    await there.session.checkout("side")
    await there.say("t")
    if how == "session":
        await here.session.rename("side", "final")
    else:
        here.git("branch", "-m", "side", "final") if how == "git" else here.cli(
            "rename", "side", "final"
        )
    await sync(here)
    assert "renamed to final" in there.cli("sync").stdout
    await there.say("u")
    await sync(there, here)
    assert on_remote(hub) == await here.branches() == await there.branches() == ["final", "main"]
    assert await here.said("final") == "a b s t u"


async def test_a_clone_follows_two_renames_at_once(both):
    here, there = both
    for old, new in (("side", "second"), ("second", "third")):
        await here.session.rename(old, new)
        await sync(here)
    await sync(there)
    assert await there.branches() == ["main", "third"]


@pytest.mark.parametrize("is_pushed_first", [True, False])
async def test_a_rebase_holds_and_new_entries_go_after_it(both, is_pushed_first):
    here, there = both
    await here.say("m")
    await here.session.rebase("side", "main")
    await add_to(there, "side", "t")
    await sync(*((there, here) if is_pushed_first else (here, there)) * 2)
    assert await here.said("side") == await there.said("side") == "a b m s t"


async def test_the_active_branch_travels_and_a_live_session_stays(pair, hub, tmp_path):
    here, there = pair

    def chat_in(path):
        return create_session(git_storage(path, namespace="chat"), "main")

    [first, _] = await say(chat := chat_in(here.path), "question", "typo")
    await sync(here, there)
    assert await said(live := chat_in(there.path)) == ["question", "typo"]
    await chat.fork("edit", from_=first.id)
    await say(chat, "mended")
    for each in pair:
        assert "now the conversation's active branch" in each.cli("sync").stdout
    await clone_store(hub, tmp_path / "restored")
    for path in (there.path, tmp_path / "restored"):
        assert await said(chat_in(path)) == ["question", "mended"]
    assert await said(live) == ["question", "typo"]


@pytest.mark.parametrize("namespace", [None, "chat"])
async def test_a_clone_checks_out_the_active_branch_and_git_can_pull(
    machine, hub, tmp_path, namespace
):
    git(hub, "symbolic-ref", "HEAD", "refs/heads/master")
    here = await machine("here", namespace=namespace)
    await here.say("a")
    await here.session.fork("abandoned")
    await here.session.fork("current")
    await sync(here)
    copy = (await clone_store(hub, tmp_path / "copy")).path
    await here.say("b")
    await sync(here)
    git(copy, "pull")
    assert git(copy, "branch", "--show-current").removeprefix("chat/") == "current"
    assert git(copy, "log", "-1", "--format=%s") == "user: b"


@pytest.mark.both_transports
async def test_a_branch_that_the_host_refuses_holds_up_no_other(pair, hub):
    here, _ = pair
    hook(hub, "pre-receive", "if grep -q frozen; then echo It is frozen >&2; exit 1; fi")
    for name in ("early", "frozen", "late"):
        await here.branch_off(name, name)
    with raises("conflict", "^frozen: .*It is frozen"):
        await here.store.push()
    assert on_remote(hub) == ["early", "late", "main"]


@pytest.mark.parametrize("history", ["renamed and forked anew", "pushed"])
async def test_an_append_to_a_branch_that_another_session_deleted_fails(pair, history):
    here, _ = pair
    await here.session.fork("draft")
    await here.say("one")
    other = create_session(git_storage(here.path))
    if history == "pushed":
        await here.store.push()
        await here.say("two")
    else:
        here.git("branch", "-m", "draft", "final")
        await other.fork("draft", from_="main")
    await other.checkout("main")
    await other.delete("draft")
    with raises("not_found"):
        await here.say("three")
    assert "three" not in here.git("log", "--all", "--format=%s")


@pytest.mark.parametrize("is_pushed_first", [True, False])
@pytest.mark.parametrize("renames", ["x>t y>x t>y", "y>z x>y"])
async def test_names_can_be_swapped_or_passed_on(pair, renames, is_pushed_first):
    here, there = pair
    for name in "xy":
        await here.branch_off(name, f"on-{name}")
    await sync(here, there)
    await add_to(there, "x", "more")
    for rename in renames.split():
        await here.session.rename(*rename.split(">"))
    await sync(*((there, here) if is_pushed_first else (here, there)) * 2)
    for each in pair:
        texts = {name: await each.said(name) for name in await each.branches()}
        other = "z" if "z" in renames else "x"
        assert texts == {"main": "a b", "y": "a b on-x more", other: "a b on-y"}


@pytest.mark.parametrize("is_pushed_first", [True, False])
@pytest.mark.parametrize("clash", ["reused", "both renamed", "renamed and forked"])
async def test_two_branches_that_want_one_name_stay_apart(both, clash, is_pushed_first):
    here, there = both
    await there.branch_off("other", "o")
    await sync(there, here)
    if clash == "reused":
        await here.session.delete("side")
        await here.branch_off("side", "new")
        await add_to(there, "side", "more")
        expected = {"a b o", "a b new", "a b s more"}
    else:
        await here.session.rename("side", "wanted")
        if clash == "both renamed":
            await there.session.rename("other", "wanted")
        else:
            await there.branch_off("wanted", "new")
        expected = {"a b o", "a b s", *(["a b new"] if "forked" in clash else [])}
    first, second = (there, here) if is_pushed_first else (here, there)
    await sync(first)
    assert "another branch took this name" in second.cli("sync").stdout
    await sync(first, second)
    assert await here.branches() == await there.branches()
    for each in both:
        assert {await each.said(name) for name in await each.branches()} == {"a b", *expected}


async def test_a_fork_does_not_take_the_name_of_a_remotes_branch(both):
    here, _ = both
    here.git("branch", "-D", "side")
    with raises("exists", "A remote has a branch 'side'"):
        await here.session.fork("side")


@pytest.mark.parametrize("change", ["set-url", "rename"])
async def test_unsynced_work_survives_a_new_address_or_name_of_the_remote(both, hub, change):
    here, there = both
    await here.branch_off("old", "o")
    await here.say("m")
    await sync(here)
    await here.session.rebase("side", "main")
    await here.session.rename("old", "new")
    here.git("remote", change, "origin", hub.as_uri() if change == "set-url" else "hub")
    await sync(here, there)
    assert (await there.said("side"), on_remote(hub)) == ("a b m s", ["main", "new", "side"])


@pytest.mark.parametrize("is_added_to", [True, False])
async def test_a_fork_can_take_the_place_of_main(both, is_added_to):
    here, there = both
    await here.say("m")
    await sync(here, there)
    if is_added_to:
        await there.say("t")
        await sync(there)
    await here.session.checkout("side")
    await here.session.delete("main")
    await here.session.rename("side", "main")
    await sync(here, there, here)
    expected = {"main": "a b m t", "main-2": "a b s"} if is_added_to else {"main": "a b s"}
    for each in both:
        assert {name: await each.said(name) for name in await each.branches()} == expected


async def test_syncing_one_conversation_reads_no_ref_of_another(pair, monkeypatch):
    here, there = pair
    for name in ("mine", "other", "other/inner"):
        await say(session := create_session(here.store.conversation(name), "main"), name)
        await session.fork("edit")
    await sync(here, there)
    await say(create_session(there.store.conversation("mine")), "theirs")
    await say(session := create_session(chat := here.store.conversation("mine")), "ours")
    await sync(there)

    touched = []

    def spy(real, path, *rest, **options):
        touched.append(path)
        return real(path, *rest, **options)

    for name in ("open", "scandir", "access"):
        monkeypatch.setattr(os, name, partial(spy, getattr(os, name)))
    await chat.sync()
    assert any("/mine/" in str(each) for each in touched)
    assert [each for each in touched if "/other" in str(each)] == []
    assert await said(session) == ["mine", "theirs", "ours"]
