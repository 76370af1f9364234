"""What an erasure does to the remote and to other clones."""

import json
import shlex

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import clone_store, git_storage
from support import apeira, assert_healthy, git, holders, raises, said, say, subjects, sync

SECRET = "Zq7-hunter2"


def on_remote(hub, text=SECRET):
    git(hub, "gc", "--prune=now")
    return holders(hub, text)


async def states(machine):
    return [each.state for each in await machine.store.erasures()]


@pytest.fixture
async def leaked(pair):
    """Both machines have `a b key:SECRET c`."""
    here, there = pair
    await here.say(f"key:{SECRET} c")
    await sync(here, there)
    return pair


@pytest.fixture
async def drafted(pair):
    """Both machines have the branch `draft`, which adds SECRET."""
    here, there = pair
    await here.branch_off("draft", SECRET)
    await sync(here, there)
    return pair


async def erase(machine, kind):
    erased = await (
        machine.store.purge("draft") if kind == "purge" else machine.store.redact(SECRET)
    )
    await machine.store.push(redacted=True)
    return erased


@pytest.mark.both_transports
async def test_a_clone_takes_the_redacted_entries_and_destroys_only_when_told(leaked, hub):
    here, there = leaked
    await there.session.fork("unpushed", checkout=False)
    await there.say("t")
    erased = await here.store.redact(SECRET)
    await here.say("h")
    apeira(*shlex.split(erased.leftovers[0].command)[1:])

    assert f"apeira -C {there.path} erasures accept {erased.id}" in there.cli("sync").stdout
    assert f"apeira -C {there.path} erasures restore {erased.id}" in there.cli("status").stdout
    await sync(here)
    for each in leaked:
        assert await each.said() == f"a b key:{erased.mark} c h t"
        assert await each.said("unpushed") == f"a b key:{erased.mark} c"
    await there.store.sync(kept=True)
    assert holders(here.path, SECRET) == on_remote(hub) == []
    assert there.cli("grep", SECRET, check=False).stdout == ""
    assert SECRET in there.git("log", "--glob=refs/apeira/erased", "--format=%s")

    there.cli("erasures", "accept", "--dry-run")
    assert await states(there) == ["received"]
    there.cli("erasures", "accept", "--yes")
    assert (await states(there), holders(there.path, SECRET)) == (["done"], [])
    assert there.cli("erasures", "accept").stdout == "Nothing is left to accept.\n"
    assert there.cli("sync").stdout == "Nothing to sync.\n"
    assert_healthy(there.path)


async def test_a_redaction_stays_here_until_it_is_pushed_on_purpose(leaked, hub):
    here, _ = leaked
    before = git(hub, "for-each-ref")
    await here.store.redact(SECRET)
    await here.session.fork("fork", checkout=False)
    with raises("conflict", "push --redacted.* 1 more failed"):
        await here.store.sync()
    assert "--redacted" in here.git("push", "--force", "origin", "main", check=False)
    assert git(hub, "for-each-ref") == before
    assert (await states(here), holders(here.path, SECRET)) == (["unpushed"], [])


async def test_a_purge_stays_here_until_it_is_pushed_on_purpose(drafted, hub):
    here, _ = drafted
    await here.store.purge("draft")
    await here.say("c")
    with raises("conflict", "draft: .*push --redacted"):
        await here.store.sync()
    assert git(hub, "log", "-1", "--format=%s", "main") == "user: c"
    assert git(hub, "log", "-1", "--format=%s", "draft") == f"user: {SECRET}"
    assert holders(here.path, SECRET) == []


async def test_the_same_text_in_another_entry_is_untouched_and_held_back(leaked, hub):
    here, there = leaked
    private = create_session(git_storage(there.path, namespace="private"), "main")
    await say(private, f"mine {SECRET}")
    id = (await erase(here, "redaction")).id
    await there.say("t")
    with raises("conflict", f"private/main: .*text that the erasure {id} removed"):
        await there.store.sync()
    await there.store.accept_erasure(id)
    assert await there.said("private/main") == f"mine {SECRET}"
    assert git(hub, "log", "-1", "--format=%s") == "user: t"
    assert on_remote(hub) == []


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"out": text})])
@pytest.mark.parametrize("between", [":", "", " and "])
async def test_several_redactions_in_one_entry_arrive_together(pair, wrap, between):
    here, there = pair
    texts = ("Some and Zq7", 'Wv3k"')
    await here.session.storage.append(entry("input", user(wrap(between.join(texts)))))
    await sync(here, there)
    await there.say("unknown")
    marks = [(await here.store.redact(text)).mark for text in texts]
    await here.store.push(redacted=True)
    await sync(there)
    assert await there.said() == f"a b {wrap(between.join(marks))} unknown"


@pytest.mark.parametrize("other", ["Zq7", "hunter2"])
async def test_two_clones_redact_in_one_entry(leaked, hub, other):
    here, there = leaked
    await here.store.redact("Zq7-")
    await there.store.redact(other.ljust(4, "-"))
    await there.say("t")
    for each in leaked:
        await each.store.push(redacted=True)
    await sync(here, there)
    assert await here.said() == await there.said()
    assert "Zq7" not in await here.said()
    assert on_remote(hub, "Zq7") == on_remote(hub, other) == []


async def test_a_purge_takes_nothing_from_branches_that_took_its_entries_in(drafted, hub):
    here, there = drafted
    await there.session.fork("mine", from_="draft", checkout=False)
    await there.session.merge("draft")
    id = (await erase(here, "purge")).id
    assert "draft  purged" in there.cli("pull").stdout
    assert await there.branches() == ["main", "mine"]
    assert await there.said() == await there.said("mine") == f"a b {SECRET}"
    with raises("conflict", f"erasures accept {id}"):
        await there.store.push()
    assert on_remote(hub) == []

    preview = await there.store.accept_erasure(id, dry_run=True)
    assert preview.branches == ["draft", "main", "mine"]
    await there.store.accept_erasure(id, previewed=preview)
    await sync(there)
    assert holders(there.path, SECRET) == on_remote(hub) == []


async def test_entries_that_a_remote_branch_has_taken_in_stay_there(drafted, hub):
    here, there = drafted
    await here.store.purge("draft")
    await there.session.fork("theirs", from_="draft", checkout=False)
    await sync(there)
    assert "they remain in theirs" in here.cli("push", "--redacted").stdout
    assert git(hub, "log", "-1", "--format=%s", "theirs") == f"user: {SECRET}"
    assert git(hub, "branch", "--list", "draft") == ""


async def test_a_redaction_changes_no_remote_branch_that_was_not_previewed(leaked, hub):
    here, there = leaked
    id = (await here.store.redact(SECRET)).id
    await there.session.fork("theirs", checkout=False)
    await sync(there)
    assert "they remain in theirs" in here.cli("push", "--redacted").stdout
    assert git(hub, "rev-parse", "theirs") == there.git("rev-parse", "theirs")
    assert "theirs" in here.cli("erasures", "accept", id, "--yes").stdout
    await here.store.push(redacted=True)
    assert on_remote(hub) == []


@pytest.mark.parametrize("kind", ["purge", "redaction"])
async def test_a_backup_survives_a_mistake_and_undoes_it(drafted, machine, kind):
    here, backup = drafted
    id = (await erase(here, kind)).id
    await backup.store.push()
    name = "draft" if kind == "purge" else "draft-restored"
    assert f"Restored {name}." in backup.cli("erasures", "restore", id).stdout
    await sync(backup, here, new := await machine("new"))
    for each in (backup, here, new):
        assert await each.said(name) == f"a b {SECRET}"
        assert await states(each) == ["restored"]


async def test_a_clone_that_has_accepted_cannot_restore(drafted):
    here, there = drafted
    id = (await erase(here, "purge")).id
    await there.store.status()
    with raises("not_found", "Pull first"):
        await there.store.accept_erasure(id)
    await sync(there)
    await there.store.accept_erasure(id)
    with raises("not_found", "a clone that has not accepted"):
        await there.store.restore_erasure(id)


@pytest.mark.parametrize("kind", ["purge", "redaction"])
async def test_a_fleet_can_accept_at_once(drafted, kind):
    here, there = drafted
    there.git("config", "apeira.acceptErasures", "true")
    await erase(here, kind)
    await there.store.pull()
    assert (await states(there), holders(there.path, SECRET)) == (["done"], [])


@pytest.mark.parametrize("kind", ["purge", "redaction"])
@pytest.mark.parametrize("how", ["push", "push --kept --gone", "by namespace", "plain git"])
async def test_no_stale_clone_sends_it_back(drafted, hub, kind, how):
    here, there = drafted
    there.git("branch", "other/main", "draft")
    await erase(here, kind)
    git(hub, "update-ref", "-d", "refs/heads/draft")
    if how == "plain git":
        assert "Not pushed" in there.git("push", "--all", "--force", check=False)
    else:
        words = "--namespace other sync" if how == "by namespace" else how
        there.cli(*words.split(), check=False)
    assert on_remote(hub) == []


async def test_old_history_that_is_forced_past_the_hook_does_not_come_in(leaked):
    here, there = leaked
    mark = (await erase(here, "redaction")).mark
    there.git("push", "--no-verify", "origin", "main:stale")
    await here.store.pull()
    assert await here.said("stale") == f"a b key:{mark} c"
    assert holders(here.path, SECRET) == []


async def test_a_purged_conversation_leaves_neither_text_nor_name(pair, hub, tmp_path):
    here, there = pair
    name = "users/someone@example.com"
    chat = create_session(git_storage(here.path, namespace=name), "main")
    await say(chat, SECRET)
    await chat.fork("gone")
    await chat.fork("more")
    await say(chat, f"more {SECRET}")
    await chat.storage.clear()
    await say(chat, f"abandoned {SECRET}")
    await chat.checkout("more")
    await here.session.checkout(f"{name}/main")
    await sync(here, kept=True)
    await chat.delete("gone")
    await sync(here, there, kept=True)

    id = (await here.store.purge(name)).id
    await here.store.push(redacted=True)
    await sync(there, here, kept=True)
    assert await here.branches() == await there.branches() == ["main"]
    await there.store.accept_erasure(id)
    git(hub, "gc", "--prune=now")
    new = await clone_store(hub, tmp_path / "new")
    for path in (here.path, hub, there.path, new.path):
        assert holders(path, SECRET, "someone") == []
        assert_healthy(path, "--no-dangling")


async def test_the_name_of_a_purged_conversation_can_be_used_again(drafted):
    here, there = drafted
    await erase(here, "purge")
    await here.branch_off("draft", "afresh")
    await sync(here, there, here)
    assert await here.said("draft") == await there.said("draft") == "a b afresh"


async def test_what_was_added_after_the_preview_of_a_purge_stays_on_the_remote(drafted, hub):
    here, there = drafted
    await here.store.purge("draft")
    await there.session.checkout("draft")
    await there.say("later")
    await sync(there)
    await here.store.pull()
    assert "they remain" not in here.cli("push", "--redacted").stdout
    assert subjects(hub, "draft") == ["user: a", "user: b", "user: later"]
    assert on_remote(hub) == []


async def test_a_purged_branch_with_no_entry_of_its_own_leaves_every_list(drafted):
    here, there = drafted
    await here.session.fork("copy", from_="draft", checkout=False)
    assert (await erase(here, "purge")).entries == []
    await sync(there)
    assert await there.branches() == ["copy", "main"]


async def test_redacting_a_branch_that_was_only_fetched_does_not_keep_it_away(pair):
    here, there = pair
    await there.branch_off("theirs", SECRET)
    await sync(there)
    await here.store.status()
    await erase(here, "redaction")
    await sync(here)
    assert await here.branches() == ["main", "theirs"]


@pytest.mark.parametrize("kind", ["purge", "redaction"])
async def test_a_pushed_erasure_is_done(drafted, kind):
    here, _ = drafted
    await (here.store.purge("draft") if kind == "purge" else here.store.redact(SECRET))
    assert "Nothing is left to do" in here.cli("push", "--redacted").stdout
    assert here.cli("sync").stdout == "Nothing to sync.\n"


async def test_a_plain_pull_does_not_cancel_a_redaction(leaked, hub):
    here, _ = leaked
    mark = (await here.store.redact(SECRET)).mark
    here.git("pull", "--rebase")
    assert SECRET in await here.said()
    await here.store.push(redacted=True)
    assert await here.said() == f"a b key:{mark} c"
    assert holders(here.path, SECRET) == on_remote(hub) == []


async def test_old_copies_that_only_a_reflog_has_can_be_accepted(leaked):
    here, there = leaked
    await erase(here, "redaction")
    there.git("pull", "--rebase")
    await sync(there)
    there.cli("erasures", "accept", "--yes")
    assert holders(there.path, SECRET) == []


async def test_each_of_two_redactions_can_be_accepted_alone(leaked):
    here, there = leaked
    await here.say("second")
    await sync(here, there)
    ids = [(await here.store.redact(text)).id for text in ("second", SECRET)]
    await here.store.push(redacted=True)
    await sync(there)
    for id, text in zip(ids, ("second", SECRET), strict=True):
        assert holders(there.path, text)
        assert len((await there.store.accept_erasure(id)).entries) == 1
        assert holders(there.path, text) == []


async def test_a_clone_that_never_had_the_entries_cannot_end_an_erasure(drafted, machine):
    id = (await erase(drafted[0], "redaction")).id
    await sync(new := await machine("new"))
    with raises("not_found", "no old copies"):
        await new.store.restore_erasure(id)


async def test_entries_of_its_own_in_a_purged_conversation_wait_for_a_person(drafted):
    here, there = drafted
    there.git("config", "apeira.acceptErasures", "true")
    await there.session.checkout("draft")
    [own] = await there.say("unpushed")
    await erase(here, "purge")
    await sync(there)
    assert await states(there) == ["received"]
    assert f"nowhere else (1): {own.id[:8]}" in there.cli("erasures", "accept", "--yes").stdout
    assert await said(create_session(git_storage(there.path), "main")) == []
