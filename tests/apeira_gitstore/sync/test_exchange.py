"""Push, pull, sync and status, through the `git` program."""

import asyncio
import shutil

import pytest

from apeira import create_session
from apeira_gitstore import BranchReport, SyncError, clone_store, git_storage
from support import (
    assert_healthy,
    file_of,
    git,
    hook,
    raises,
    said,
    say,
    subjects,
)

pytestmark = pytest.mark.both_transports


async def converge(*machines):
    for each in (*machines, *machines):
        await each.store.sync()
    assert len({each.git("rev-parse", "main") for each in machines}) == 1
    for each in machines:
        assert_healthy(each.path)
    [text] = {await each.said("main") for each in machines}
    return text


def edit(machine, each, old, new):
    file = file_of(machine.path, each)
    file.write_text(file.read_text().replace(f'"{old}"', f'"{new}"'))
    machine.git("commit", "-am", f"Say {new}")


async def test_every_branch_travels_and_is_reported(pair):
    here, there = pair
    await here.say("c")
    await here.session.fork("side")
    await here.say("s")
    assert (await here.store.status()).branches == {
        "main": BranchReport("none", "ahead", ahead=1),
        "side": BranchReport("none", "ahead", ahead=4),
    }
    assert (await here.store.push()).branches == {
        "main": BranchReport("pushed", "in_step", sent=1),
        "side": BranchReport("pushed", "in_step", sent=4),
    }
    assert (await there.store.push()).branches["main"] == BranchReport("none", "behind", behind=1)
    assert (await there.store.pull()).branches == {
        "main": BranchReport("pulled", "in_step", received=1),
        "side": BranchReport("pulled", "in_step", received=4),
    }
    assert (await there.said(), await there.said("side")) == ("a b c", "a b c s")
    assert_healthy(there.path)
    assert "Already up to date" in there.git("pull")


@pytest.mark.parametrize("method", ["push", "pull", "sync"])
async def test_local_entries_go_after_the_remotes(pair, method):
    here, there = pair
    await here.say("h1 h2")
    await there.say("t1 t2 t3")
    await here.store.push()
    before = there.git("rev-parse", "main")
    assert (await there.store.status()).branches["main"] == BranchReport(
        "none", "diverged", ahead=3, behind=2
    )
    report = (await getattr(there.store, method)()).branches["main"]
    assert (report.received, report.sent) == (2, 0 if method == "pull" else 3)
    assert await there.said() == await converge(here, there) == "a b h1 h2 t1 t2 t3"
    assert subjects(there.path) == [f"user: {word}" for word in (await there.said()).split()]
    assert before in there.git("for-each-ref", "refs/apeira")
    assert await there.session.kept() == []


async def test_an_entry_that_both_sides_have_in_different_places_counts_once(pair):
    here, there = pair
    [shared] = await here.say("both")
    await there.say("t")
    await there.session.storage.append(shared)
    assert await converge(here, there) == "a b both t"
    assert subjects(there.path).count("user: both") == 1


@pytest.mark.parametrize("reverter_is_first", [True, False])
async def test_a_reverted_entry_stays_removed_until_it_is_restored(pair, reverter_is_first):
    here, there = pair
    order = pair if reverter_is_first else pair[::-1]
    here.git("revert", "HEAD")
    await here.say("h")
    await there.say("t")
    text = await converge(*order)
    assert text == ("a h t" if reverter_is_first else "a t h")
    here.git("revert", ":/Revert")
    await there.say("u")
    assert await converge(*order) == text.replace("a", "a b") + " u"


async def test_a_revert_finds_its_entry_in_a_history_that_was_rewritten(pair, machine):
    here, there = pair
    third = await machine("third")
    await there.say("t")
    third.git("pull", there.path, "main")
    await here.say("h")
    await converge(here, there)
    third.git("revert", "HEAD")
    assert await converge(third, here, there) == "a b h"


async def test_an_entry_that_came_and_went_here_is_not_brought_back_by_a_copy(pair, machine):
    here, there = pair
    third = await machine("third")
    await there.say("t")
    third.git("pull", there.path, "main")
    there.git("revert", "HEAD")
    await here.say("h")
    assert await converge(here, there, third) == "a b h"


async def test_edits_and_other_files_are_carried_with_their_commits(pair):
    here, there = pair
    edit(here, here.entries[0], "a", "A")
    edit(there, here.entries[1], "b", "B")
    (there.path / "README.md").write_text("Notes")
    there.git("add", ".")
    there.git("commit", "-m", "Add notes", "--author", "Other Author <other@example.com>")
    assert await converge(here, there) == "A B"
    assert (here.path / "README.md").read_text() == "Notes"
    assert here.git("log", "-1", "--format=%an: %s") == "Other Author: Add notes"


async def test_two_edits_of_one_entry_fail_that_branch_alone(pair):
    here, there = pair
    edit(here, here.entries[0], "a", "mine")
    edit(there, here.entries[0], "a", "yours")
    await here.store.push()
    await there.session.fork("side", checkout=False)
    with raises("conflict", "main: .* different versions of 'entries/.*git merge") as caught:
        await there.store.sync()
    actions = {name: each.action for name, each in caught.value.report.branches.items()}
    assert actions == {"main": "failed", "side": "pushed"}
    assert await there.said() == "yours b"
    there.git("pull", "--no-rebase", "-Xours")
    assert await converge(there, here) == "yours b"


async def test_a_local_merge_keeps_its_order_through_a_pull(pair):
    here, there = pair
    await there.session.fork("side")
    await there.say("s1 s2")
    await there.session.checkout("main")
    await there.say("t")
    there.git("merge", "side")
    await here.say("h")
    assert await converge(here, there) == "a b h t s1 s2"


@pytest.mark.parametrize("damage", ["reset", "reset and grown", "deleted", "wiped"])
async def test_a_remote_that_lost_entries_erases_none_here(pair, hub, machine, damage):
    here, _ = pair
    if damage == "wiped":
        shutil.rmtree(hub)
        git(hub.parent, "init", "--bare", "-b", "main", hub)
    elif damage == "deleted":
        git(hub, "update-ref", "-d", "refs/heads/main")
    else:
        git(hub, "update-ref", "refs/heads/main", "main~1")
    if damage == "reset and grown":
        await say(create_session(git_storage(hub)), "x")
    expected = "a x b" if damage == "reset and grown" else "a b"
    await here.store.pull()
    assert await here.said() == expected
    assert await converge(here, await machine("new")) == expected


async def test_a_remote_branch_that_cannot_be_read_is_not_taken(pair):
    here, there = pair
    file_of(here.path, here.entries[0]).write_text("{")
    here.git("commit", "-am", "Break")
    here.git("push")
    with raises("corrupt", "is not an entry"):
        await there.store.pull()
    assert await there.said() == "a b"


async def test_a_push_that_loses_a_race_tries_again(pair):
    here, there = pair
    await here.say("h")
    await there.say("t")
    hook(there.path / ".git", "pre-push", f"unset GIT_DIR; git -C {here.path} push -q origin main")
    assert (await there.store.push()).branches["main"].action == "synced"
    assert await converge(here, there) == "a b h t"


async def test_many_machines_and_stores_sync_at_once(machine):
    machines = [await machine(f"m{number}") for number in range(4)]
    for number, each in enumerate(machines):
        await each.say(f"q{number} r{number}")
    stores = [each.store for each in machines] + [git_storage(machines[0].path)]
    await asyncio.gather(*(store.sync() for store in stores))
    words = (await converge(*machines)).split()
    assert sorted(zip(words[::2], words[1::2], strict=True)) == [
        (f"q{n}", f"r{n}") for n in range(4)
    ]


@pytest.mark.parametrize("where", ["pre-receive", "pre-push"])
async def test_a_rejected_push_is_an_error(pair, hub, where):
    here, _ = pair
    await here.say("c")
    hook(hub if where == "pre-receive" else here.path / ".git", where, "echo Frozen >&2; exit 1")
    with raises("conflict" if where == "pre-receive" else "storage", "Frozen"):
        await here.store.push()
    assert (await here.store.status()).branches["main"].ahead == 1


async def test_kept_work_travels_only_when_asked(pair, hub):
    for each, word in zip(pair, ["h", "t"], strict=True):
        await each.session.fork("draft")
        await each.say(word)
        await each.session.checkout("main")
        await each.session.delete("draft")
    await converge(*pair)
    assert git(hub, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert "user: h" not in git(hub, "cat-file", "--batch-all-objects", "--batch", errors="replace")
    for each in pair * 2:
        await each.store.sync(kept=True)
    for each in pair:
        assert {await each.said(tip) for tip in await each.session.kept()} == {"a b h", "a b t"}
        assert [e.type for e in await each.store.read()].count("session/delete") == 2
        assert_healthy(each.path)


@pytest.mark.parametrize("namespace", [None, "ticket"])
async def test_detached_work_is_reported_and_sync_gives_it_a_branch(machine, namespace, caplog):
    here, there = await machine("here", namespace=namespace), await machine("there")
    [first, _] = await here.say("a b")
    await here.session.checkout(first.id)
    assert (await here.store.status()).detached == ()
    await here.say("loose")
    another_process = git_storage(here.path)
    [commit] = (await another_process.status()).detached
    assert (await another_process.push()).detached == (commit,)
    assert "detached head was not pushed" in caplog.text

    assert (await another_process.sync()).detached == ()
    await here.say("more")
    name = (await here.session.head()).ref
    assert list(await here.session.refs()) == [name, "main"]
    await here.store.sync()
    await there.store.pull()
    assert await there.said(f"{namespace}/{name}" if namespace else name) == "a loose more"


@pytest.mark.parametrize("option", ["--bare", "--mirror", "--depth=1", "-ccore.autocrlf=true"])
async def test_any_kind_of_clone_syncs(pair, machine, hub, url, tmp_path, option):
    here, _ = pair
    git(tmp_path, "clone", option, hub.as_uri() if url == str(hub) else url, "copy")
    copy = await machine("copy")
    await here.session.fork("side", checkout=False)
    await here.say("h")
    await copy.say("c")
    assert await converge(here, copy) == "a b h c"
    assert {each.state for each in (await copy.store.status()).branches.values()} == {"in_step"}
    assert list(await copy.session.refs()) == ["main", "side"]


async def test_a_mirror_keeps_what_is_appended_during_its_push(pair, machine, url, tmp_path):
    git(tmp_path, "clone", "--mirror", url, "mirror")
    mirror = await machine("mirror")
    await mirror.say("c late")
    late = mirror.git("rev-parse", "main")
    mirror.git("update-ref", "refs/heads/main", "main~1")
    hook(mirror.path, "pre-push", f"git update-ref refs/heads/main {late}")
    await mirror.store.push()
    assert await mirror.said() == "a b c late"


@pytest.mark.parametrize("bare", [False, True])
async def test_clone_store_takes_every_branch_into_a_private_folder(pair, hub, url, tmp_path, bare):
    here, _ = pair
    await here.session.fork("side", checkout=False)
    await here.store.push()
    git(hub, "symbolic-ref", "HEAD", "refs/heads/master")
    store = await clone_store(url, tmp_path / "new" / "copy", bare=bare)
    session = create_session(store)
    assert list(await session.refs()) == ["main", "side"]
    await say(session, "c")
    await store.sync()
    await here.store.pull()
    assert await here.said() == "a b c"
    assert store.path.stat().st_mode & 0o777 == 0o700
    assert list(store.path.parent.iterdir()) == [store.path]
    assert_healthy(store.path)
    with raises("exists", "not empty"):
        await clone_store(url, store.path)


async def test_a_store_can_be_the_remote_of_another(pair):
    here, there = pair
    there.git("remote", "add", "peer", here.path)
    await here.say("h")
    await there.say("t")
    await there.store.sync("peer", kept=True)
    assert await here.said() == await there.said() == "a b h t"
    assert_healthy(here.path)


@pytest.mark.parametrize("fate", ["deleted", "abandoned"])
async def test_looking_at_old_work_does_not_publish_it(pair, hub, fate):
    here, _ = pair
    await (here.session.fork("draft") if fate == "deleted" else here.session.storage.clear())
    await here.say("private")
    await here.session.checkout("main")
    if fate == "deleted":
        await here.session.delete("draft")
    await here.session.checkout(*await here.session.kept())
    assert list((await here.store.sync()).branches) == ["main"]


async def test_a_branch_that_only_the_remote_had_outlives_its_wiping(pair, hub):
    here, there = pair
    await here.session.fork("side")
    await here.say("s")
    await here.store.push()
    await there.store.status()
    git(hub, "branch", "-D", "side")
    await there.store.sync()
    assert await there.said(*await there.session.kept()) == "a b s"


@pytest.mark.parametrize("file", ["an entry", ".apeira-format"])
async def test_a_branch_that_cannot_be_read_holds_up_no_other(pair, url, tmp_path, file):
    here, there = pair
    here.git("switch", "-c", "bad")
    (file_of(here.path, here.entries[0]) if file == "an entry" else here.path / file).write_text(
        "2"
    )
    here.git("commit", "-am", "Break")
    here.git("switch", "main")
    await here.say("c")
    with pytest.raises(SyncError, match=r"^bad: "):
        await here.store.push()
    here.git("push", "origin", "bad")
    with pytest.raises(SyncError, match=r"^bad: "):
        await there.store.pull()
    copy = create_session(await clone_store(url, tmp_path / "copy"))
    assert await said(there.session) == await said(copy) == ["a", "b", "c"]
