"""Titles and metadata across machines."""

from dataclasses import replace
from datetime import timedelta

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import SyncError, clone_store
from apeira_gitstore.sync import remote_steps
from support import git, holders, hook, raises, say, sync

NAME = "users/42/Trip: Oslo"
SECRET = "Zq7-hunter2"


@pytest.fixture
async def chats(pair):
    here, there = (each.store.conversation(NAME) for each in pair)
    await say(create_session(here, "main"), "Hello")
    await here.update_info(title=f"Oslo {SECRET}", meta={"plan": "free", "old": 1})
    await sync(*pair)
    return here, there


async def test_changes_merge_by_key(pair, chats, hub, tmp_path):
    here, there = chats
    await here.update_info(title="Here", meta={"plan": "pro", "old": None})
    await there.update_info(title="There", meta={"plan": "free", "pinned": True})
    assert (await pair[0].store.status()).info[NAME].state == "ahead"
    assert f"{NAME} (title, meta)  sent changes" in pair[0].cli("sync").stdout
    await there.sync()
    assert (await pair[0].store.pull()).info[NAME].action == "pulled"
    clone = await clone_store(hub, tmp_path / "third")
    for each in (here, there, clone.conversation(NAME)):
        info = await each.info()
        assert (info.title, info.meta) == ("There", {"plan": "pro", "pinned": True})
    assert (await pair[0].store.sync()).info == {}


async def test_a_long_name_travels(pair):
    await say(create_session(pair[0].store.conversation("Long " * 100), "main"), "Hello")
    await sync(*pair)
    assert (await pair[1].store.conversations())[0].name == "Long " * 100


async def test_a_credential_in_metadata_stays_here(pair, chats, hub):
    await chats[0].update_info(meta={"url": "postgres://app:Xk29fLq81zPw@db.internal/app"})
    with raises("conflict", "Not pushed: it holds a password"):
        await pair[0].store.sync()
    assert holders(hub, "Xk29fLq81zPw") == []


@pytest.mark.parametrize("how", ["redact", "purge", "expire"])
@pytest.mark.parametrize("has_changed_it", [False, True, "and pushed"])
async def test_an_erased_title_goes_everywhere_and_stays_away(
    pair, chats, hub, how, has_changed_it
):
    here, there = pair
    if has_changed_it:
        await chats[1].update_info(meta={"pinned": True})
    if has_changed_it == "and pushed":
        await there.store.push()
    target = {"redact": SECRET, "purge": "users/42", "expire": timedelta()}[how]
    erased = await getattr(here.store, how)(target)
    await here.store.push(redacted=True)
    await sync(there, here)
    await there.store.accept_erasure(erased.id)
    git(hub, "gc", "--prune=now")
    for path in (here.path, there.path, hub):
        assert holders(path, SECRET, *["%54rip"] * (how != "redact")) == []
    for chat in chats:
        info = await chat.info()
        if how == "redact":
            assert (info.title, "pinned" in info.meta) == (
                f"Oslo {erased.mark}",
                bool(has_changed_it),
            )
        else:
            assert info is None


async def test_a_restored_conversation_has_its_title_and_active_branch(pair, chats):
    here, there = pair
    await create_session(chats[0]).fork("edit")
    await sync(*pair)
    erased = await here.store.purge(NAME)
    await here.store.push(redacted=True)
    await there.store.pull()
    assert await chats[1].info() is None
    await there.store.restore_erasure(erased.id)
    await sync(there, here)
    for info in [await chat.info() for chat in chats]:
        assert (info.title, info.active_branch) == (f"Oslo {SECRET}", "edit")


async def test_expire_counts_what_another_machine_has_added(pair):
    here, there = (create_session(each.store.conversation("old"), "main") for each in pair)
    await here.storage.append(replace(entry("input", user("Long ago")), timestamp=1000))
    await sync(*pair)
    await say(there, "Still here")
    await pair[1].store.push()
    assert (await pair[0].store.expire(timedelta(days=1), dry_run=True)).conversations == ["old"]
    await pair[0].store.status()
    assert (await pair[0].store.expire(timedelta(days=1))).is_empty


async def test_a_bulk_push_sends_what_was_checked_and_leaves_no_ref(pair, hub, monkeypatch):
    monkeypatch.setattr(remote_steps, "MANY_REFS", 2)
    here, there = pair
    for name in ("one", "two", "refused", "three"):
        await here.store.conversation(name).update_info(title=name)
    await say(create_session(here.store.conversation("leak"), "main"), "ftp://a:Xk29fLq81zPw@b.c")
    hook(hub, "pre-receive", "! grep refused")
    with pytest.raises(SyncError) as caught:
        await here.store.push()
    failed = {name for name, each in caught.value.report.branches.items() if each.error}
    assert failed == {"leak/main", "refused/main"}
    await there.store.pull()
    assert {each.title for each in await there.store.conversations()} == {
        "a",
        "one",
        "two",
        "three",
    }
    assert "outgoing" not in here.git("for-each-ref")
