"""A conversation stays whole through a rename, here and in other clones."""

import asyncio

import pytest

from apeira import create_agent, create_session, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import clone_store
from support import git, holders, raises, said, say, sync
from support.killing import is_killed
from support.session_files import exchanges, write_lines


def chat(machine, name):
    return create_session(machine.store.conversation(name), "main")


async def titles(store):
    return {each.name: each.title for each in await store.conversations() if each.name}


@pytest.fixture
async def both(pair):
    """Both machines have `old`, which is on its branch `edit`, and `old/inner`."""
    here, _ = pair
    await say(session := chat(here, "old"), "PRIVATE words")
    await session.fork("draft")
    await say(session, "abandoned")
    await session.fork("edit", "main")
    await session.delete("draft")
    await here.store.conversation("old").update_info(title="PRIVATE title", meta={"plan": "pro"})
    await here.store.conversation("old/inner").update_info(title="Inner", meta={"parent": "old"})
    await sync(*pair)
    return pair


@pytest.mark.parametrize("name", ["New: one", "Long " * 60])
async def test_all_that_it_has_moves(both, hub, tmp_path, name):
    here, there = both
    assert here.cli("rename", "old", name).stdout == f"Renamed old to {name}.\n"
    assert await said(chat(here, "old")) == []
    [kept] = await chat(here, name).kept()
    assert await said(chat(here, name), kept) == ["PRIVATE words", "abandoned"]
    await sync(here, there)
    for store in (here.store, there.store, await clone_store(hub, tmp_path / "late")):
        assert await titles(store) == {name: "PRIVATE title", f"{name}/inner": "Inner"}
        info = await (conversation := store.conversation(name)).info()
        assert (info.active_branch, info.meta) == ("edit", {"plan": "pro"})
        inner = await store.conversation(f"{name}/inner").info()
        assert inner.meta == {"parent": conversation.namespace}
    assert "info/old/" not in git(hub, "for-each-ref") + there.git("for-each-ref")


@pytest.mark.parametrize("is_pushed_first", [True, False])
@pytest.mark.parametrize("is_reused", [True, False])
async def test_what_another_clone_did_meanwhile_follows(both, is_pushed_first, is_reused):
    here, there = both
    await here.store.rename("old", "new")
    expected = {"new": "Theirs", "new/inner": "Inner"}
    if is_reused:
        await say(chat(here, "old"), expected.setdefault("old", "Another chat"))
    await (session := chat(there, "old")).fork("theirs")
    await say(session, "more")
    await there.store.conversation("old").update_info(title="Theirs")
    await sync(*((there, here) if is_pushed_first else (here, there)) * 2)
    for each in both:
        assert await titles(each.store) == expected
        assert await said(chat(each, "new")) == ["PRIVATE words", "more"]
        assert list(await chat(each, "new").refs()) == ["edit", "main", "theirs"]


async def test_of_two_renames_the_first_to_sync_holds(both):
    here, there = both
    await here.store.rename("old", "first")
    await there.store.rename("old", "second")
    await sync(here, there, here)
    for each in both:
        assert await titles(each.store) == {"first": "PRIVATE title", "first/inner": "Inner"}


async def test_two_conversations_can_swap_names(both):
    here, there = both
    await say(chat(here, "other"), "Other")
    await sync(here, there)
    for names in (("old", "spare"), ("other", "old"), ("spare", "other")):
        await here.store.rename(*names)
    await sync(here, there, here)
    for each in both:
        expected = {"other": "PRIVATE title", "other/inner": "Inner", "old": "Other"}
        assert await titles(each.store) == expected


@pytest.mark.parametrize("how", ["conversation", "branch", "git"])
@pytest.mark.parametrize("is_synced", [True, False])
async def test_a_purge_of_the_new_name_leaves_nothing_under_the_old(pair, hub, how, is_synced):
    here, there = pair
    await say(chat(here, "old"), "PRIVATE words")
    await here.store.conversation("old").update_info(title="PRIVATE title")
    await sync(here, there)
    if how == "conversation":
        await here.store.rename("old", "new")
    elif how == "branch":
        await here.session.rename("old/main", "new/main")
    else:
        here.git("branch", "-m", "old/main", "new/main")
    if is_synced:
        await sync(here)
        assert await titles(here.store) == {"new": "PRIVATE title"}
    erased = await here.store.purge("new")
    await here.store.push(redacted=True)
    await sync(there)
    assert await titles(there.store) == {}
    await there.store.accept_erasure(erased.id)
    git(hub, "gc", "--prune=now")
    assert [holders(each, "PRIVATE") for each in (here.path, there.path, hub)] == [[]] * 3


@pytest.mark.parametrize("importer", ["here", "there", "apart"])
async def test_an_import_goes_on_in_the_renamed_conversation(pair, tmp_path, importer):
    here, there = pair
    file = write_lines(tmp_path / "files/s.jsonl", exchanges("one"))
    here.cli("import", file)
    if importer == "apart":
        there.cli("import", file)
    here.cli("rename", "claude-", "mine")
    if importer == "there":
        await sync(here, there)
    write_lines(file, exchanges("one", "two"))
    subagent = exchanges("task", isSidechain=True, agentId="1")
    write_lines(tmp_path / "files/s/subagents/agent-1.jsonl", subagent)
    (here if importer == "here" else there).cli("import", file.parent)
    await sync(there, here, there)
    for each in pair:
        assert await said(chat(each, "mine")) == ["one", "one!", "two", "two!"]
        names = await each.store.names()
        assert [name.partition("/agent-")[0] for name in names] == ["", "mine", "mine"]
        assert (await each.store.conversation(names[2]).info()).meta["parent"] == "mine"


async def test_a_rename_that_cannot_be_done_changes_nothing(both):
    here, _ = both
    await say(chat(here, "taken/inner"), "hi")
    before = here.git("for-each-ref")
    for code, names in (
        ("not_found", ("missing", "new")),
        ("exists", ("old", "taken")),
        ("invalid_ref", ("old", "old/deeper")),
        ("invalid_ref", ("old", "")),
        ("invalid_ref", ("old", "A/" * 100)),
    ):
        with raises(code):
            await here.store.rename(*names)
    assert here.git("for-each-ref") == before

    @tool
    async def rename():
        with raises("busy", "A turn is running"):
            await asyncio.wait_for(here.store.rename("old", "new"), 30)
        return "refused"

    runner = scripted(tool_call("rename"), "done")
    await run(
        create_agent(runner=runner, storage=chat(here, "old").storage, tools=[rename]), user("go")
    )
    assert runner.requests[-1].input[-1]["output"] == "refused"


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["rename", "its push", "its pull"])
async def test_a_kill_leaves_it_whole_under_one_name(both, counts, killed):
    here, there = both
    name = "old"
    for step in range(0, 1000, counts(quick=19, full=1)):
        if killed == "rename":
            was_killed = is_killed(step, here.path, "rename", name, f"new{step}")
        else:
            await here.store.rename(name, f"new{step}")
            if killed == "its pull":
                await sync(here)
            was_killed = is_killed(step, (there if killed == "its pull" else here).path, "sync")
        await sync(there, here, there)
        name = min(await titles(here.store))
        for each in both:
            assert await titles(each.store) == {name: "PRIVATE title", f"{name}/inner": "Inner"}
            assert (await chat(each, name).head()).ref == "edit"
        if not was_killed:
            break
    assert step > 0


async def test_a_sync_of_the_old_name_alone_leaves_the_rename_to_a_whole_one(both, hub):
    here, there = both
    await here.store.rename("old", "new")
    await sync(here)
    with raises("conflict", "Sync the whole store"):
        await there.store.conversation("old").pull()
    await (session := chat(there, "old")).fork("theirs")
    await say(session, "more")
    with raises("conflict", "Sync the whole store"):
        await there.store.conversation("old").sync()
    assert "heads/old/" not in git(hub, "for-each-ref")
    await sync(there, here)
    for each in both:
        assert await titles(each.store) == {"new": "PRIVATE title", "new/inner": "Inner"}
        assert await said(chat(each, "new")) == ["PRIVATE words", "more"]


@pytest.mark.parametrize("is_rename_first", [True, False])
async def test_it_stays_apart_from_a_conversation_begun_under_its_new_name(both, is_rename_first):
    here, there = both
    await here.store.rename("old", "new")
    await say(chat(there, "new"), "Other")
    await sync(*((here, there) if is_rename_first else (there, here)) * 2)
    renamed, other = ("new", "new-2") if is_rename_first else ("new-2", "new")
    for each in both:
        expected = {renamed: "PRIVATE title", f"{renamed}/inner": "Inner", other: "Other"}
        assert await titles(each.store) == expected


async def test_the_remote_keeps_the_title_until_it_takes_the_new_name(both, hub, tmp_path):
    here, _ = both
    (hook := hub / "hooks/update").write_text("#!/bin/sh\ncase $1 in */new/*) exit 1;; esac\n")
    hook.chmod(0o755)
    await here.store.rename("old", "new")
    with raises("conflict"):
        await here.store.sync()
    late = await clone_store(hub, tmp_path / "late")
    assert await titles(late) == {"old": "PRIVATE title", "old/inner": "Inner"}


async def test_a_new_conversation_under_the_old_name_shares_nothing_with_it(both):
    here, _ = both
    await (opened := chat(here, "old")).checkout("main")
    await said(opened)
    here.git("config", "branch.old/main.remote", "origin")
    await here.store.rename("old", "new")
    await say(chat(here, "old"), "Another chat")
    with raises("not_found", "was renamed"):
        await say(opened, "meant for the first")
    with raises("not_found"):
        await said(chat(here, "old"), "origin/main")
    assert "old/main" not in here.git("config", "--list")


async def test_the_command_takes_a_name_with_a_slash_as_whole(pair):
    here, _ = pair
    for name in ("users/42/trip", "users/431/trip"):
        await say(chat(here, name), "hi")
    here.cli("rename", "users/42", "users/44")
    assert "There is no conversation" in here.cli("rename", "users/43", "x", check=False).stderr
    assert await here.store.names() == ["", "users/431/trip", "users/44/trip"]


async def test_a_conversations_whole_log_leaves_out_those_inside_it(both):
    here, _ = both
    await say(chat(here, "old/inner"), "nested words")
    assert "nested words" in str(await here.store.within("old").read())
    assert "nested words" not in str(await here.store.conversation("old").read())


@pytest.mark.parametrize("is_rename_first", [True, False])
@pytest.mark.parametrize("change", ["delete", "rename", "rebase"])
async def test_what_another_clone_did_to_a_branch_holds(both, change, is_rename_first):
    here, there = both
    await (session := chat(there, "old")).fork("side", "main")
    await say(session, "side")
    await session.checkout("main")
    await say(session, "main")
    await sync(there, here)
    await here.store.rename("old", "new")
    arguments = {"delete": ["side"], "rename": ["side", "other"], "rebase": ["side", "main"]}
    await getattr(session, change)(*arguments[change])
    await sync(*((here, there) if is_rename_first else (there, here)) * 2)
    left = {"delete": [], "rename": ["other"], "rebase": ["side"]}[change]
    for each in both:
        assert list(await chat(each, "new").refs()) == ["edit", "main", *left]
        if change == "rebase":
            assert await said(chat(each, "new"), "side") == ["PRIVATE words", "main", "side"]


async def test_status_tells_a_rename_from_a_deletion(both):
    here, there = both
    await here.store.rename("old", "new")
    await sync(here)
    shown = there.cli("status").stdout
    assert "renamed to new/main on the remote" in shown
    assert "old (title" not in shown


async def test_a_rename_that_plain_git_has_pushed_is_not_mixed_with_a_stranger(both):
    here, there = both
    await here.store.rename("old", "new")
    here.git("push", "origin", "new/main")
    await say(chat(there, "new"), "Other")
    await sync(there, here, there)
    for each in both:
        assert await said(chat(each, "new")) == ["PRIVATE words"]
        assert await said(chat(each, "new-2")) == ["Other"]
