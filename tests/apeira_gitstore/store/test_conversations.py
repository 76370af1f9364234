"""Naming, describing, listing and purging conversations in one store."""

import asyncio
import json
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeira import create_agent, create_session, entry, run, tool, user
from apeira.backend import fold_case, is_valid_name
from apeira.testing import scripted, tool_call
from apeira_gitstore import audit, git_storage
from apeira_gitstore.history.conversation_names import SHORTENED, escape, name_of
from apeira_gitstore.openai_agents import GitSession
from support import assert_healthy, code_repository, git, holders, python, raises, said, say

DAY = timedelta(days=1)
NAMES = [
    *("google:1", "Ab", "ab", "%41b", "ab/main", "main", "HEAD", "a b/../c.lock", "/", "ab//"),
    *("-x", "@", "é", "e\u0301", "ß", "ss", "日本語", "\0\n\x1b", "x" * 300, "🙂" * 300 + "/a"),
]


@pytest.fixture
def store(repo):
    return git_storage(repo)


def session_on(store, name):
    return create_session(store.conversation(name), "main")


async def said_long_ago(store, name, text, days=100):
    old = replace(entry("input", user(text)), timestamp=int((time.time() - days * 86400) * 1000))
    await session_on(store, name).storage.append(old)


async def names_in(store, **options):
    return [each.name for each in await store.conversations(**options)]


@given(st.text(), st.text(alphabet="aA.%41/@-main"))
def test_no_two_parts_share_a_folder_on_any_file_system(one, other):
    for part in (one, other):
        assert is_valid_name(escape(part))
        assert SHORTENED in escape(part) or name_of(escape(part)) == part
    for twin in {other, one.upper(), one.casefold()} - {one}:
        assert fold_case(escape(one)) != fold_case(escape(twin))


async def test_any_text_is_a_name(store, repo):
    for number, name in enumerate(NAMES):
        await say(session_on(store, name), f"in {number}")
    again = git_storage(repo)
    assert sorted(await names_in(again)) == sorted(NAMES)
    for number, name in enumerate(NAMES):
        info = await again.conversation(name).info()
        assert (info.name, info.title) == (name, f"in {number}")
    assert_healthy(repo, only_namespaces=True)
    await store.purge("Ab", "x" * 300)
    assert set(NAMES) - set(await names_in(store)) == {"Ab", "x" * 300}
    await store.purge("%41b")
    with raises("invalid_ref", "too many long parts"):
        store.conversation("A/" * 100)
    with raises("invalid_ref"):
        await store.purge("")


async def test_what_was_stored_by_other_means_is_a_conversation(store, repo, on_git):
    await say(on_git(repo), "its own")
    await say(on_git(repo, namespace="Users/Bob"), "a namespace")
    await GitSession("Not plain", repo).add_items([user("the SDK")])
    await say(session_on(store, "Users/New"), "beside it")
    found = await store.conversations()
    assert [each.title for each in found] == ["beside it", "the SDK", "a namespace", "its own"]
    assert [await store.conversation(each.name).info() for each in found] == found
    assert await names_in(store, prefix="Users/B") == ["Users/Bob"]
    assert await names_in(git_storage(repo, namespace="Users")) == ["New", "Bob"]
    await store.purge("Users")
    assert len(await store.conversations()) == 2


async def test_reading_creates_nothing_even_after_a_purge(store, repo):
    for _ in range(2):
        assert await said(session_on(store, "user-7")) == []
        assert await store.conversation("user-7").info() is None
        assert await store.conversations() == []
        assert holders(repo, "user-7") == []
        await say(session_on(store, "user-7"), "hello")
        await store.purge("user-7")


async def test_info_changes_by_key_and_is_on_no_branch(store, repo):
    chat, session = store.conversation("trip"), session_on(store, "trip")
    await chat.update_info(meta={"plan": "pro", "seats": 1})
    entries = await say(session, "<context>\n/home\n</context>", "  Oslo\nin May?")
    info = await chat.info()
    assert (info.title, info.active_branch) == ("Oslo in May?", "main")
    assert info.created <= info.updated == entries[-1].timestamp

    await session.fork("edit", before=entries[0].id)
    await chat.update_info(title="Oslo", meta={"plan": None, "seats": True})
    await chat.update_info(title="Oslo")
    info = await chat.info()
    assert (info.title, info.active_branch, json.dumps(info.meta)) == (
        "Oslo",
        "edit",
        '{"seats": true}',
    )
    assert git(repo, "rev-list", "--count", "refs/apeira/info/trip/HEAD") == "4"
    assert await session.path() == []
    await chat.update_info(title=None)
    assert (await chat.info()).title == ""
    for wrong in ({"title": 3}, {"meta": [1]}, {"meta": {"x": float("nan")}}):
        with raises("invalid_entry"):
            await store.conversation("other").update_info(**wrong)
    assert await names_in(store) == ["trip"]


async def test_pages_cover_a_prefix_once_even_where_times_are_equal(store):
    for number in range(7):
        same = replace(entry("input", user("hi")), timestamp=1000 + number // 3)
        await session_on(store, f"users/4/{number}").storage.append(same)
    await say(session_on(store, "users/42/other"), "hi")
    names, before = [], None
    while page := await store.conversations(prefix="users/4/", limit=2, before=before):
        names, before = names + [each.name[-1] for each in page], page[-1].cursor
        page[0].meta["mine"] = True
    assert "".join(names) == "6345012"
    assert [each.meta for each in await store.conversations(prefix="users/4")] == [{}] * 8
    with raises("invalid_ref", "cursor"):
        await store.conversations(before="users/4/1")


ELSEWHERE = """
import asyncio, sys
from apeira_gitstore import git_storage
asyncio.run(git_storage(sys.argv[1]).conversation("b").update_info(title="From afar"))
"""


async def test_the_list_follows_other_processes_and_git_at_once(store, repo):
    await say(session_on(store, "a"), "first")
    assert await names_in(store) == ["a"]
    assert python(ELSEWHERE, repo).communicate()[1] == b""
    assert await names_in(store) == ["b", "a"]
    await say(session_on(store, "a"), "again")
    assert await names_in(store) == ["a", "b"]
    await store.purge("b")
    assert await names_in(store) == ["a"]
    git(repo, "branch", "c/main", "a/main")
    assert await names_in(store) == ["a", "c"]


async def test_a_broken_conversation_does_not_hide_the_others(store, repo, caplog):
    for name in "ab":
        await say(session_on(store, name), "hi")
    (repo / ".git/refs/heads/a/main").write_text("garbage")
    assert await names_in(store) == ["b"]
    assert "a/main is left out" in caplog.text


async def test_conversations_beside_code(tmp_path):
    store = git_storage(code := code_repository(tmp_path / "code"))
    await store.conversation("Ann").update_info(title="Hello")
    assert await names_in(store) == ["Ann"]
    assert git(code, "branch") == "* trunk"
    await store.expire(timedelta())
    assert holders(code, "Hello", "%41nn") == []


async def test_a_purge_of_several_is_all_or_nothing(store, repo):
    for name in ("users/42/a", "users/42/b", "users/43/a", "users/420/a"):
        await say(session_on(store, name), f"said in {name}")
        await store.conversation(name).update_info(title=f"title of {name}")
    with raises("not_found", "'users/44'"):
        await store.purge("users/42", "users/44")
    with raises("invalid_ref", "last '/'"):
        await store.purge("users/42/", missing_ok=True)
    assert len(await store.conversations()) == 4
    await store.purge("users/42", "users/43", "users/44", missing_ok=True)
    assert await names_in(store) == ["users/420/a"]
    assert holders(repo, "users/42/", "users/43") == []
    assert (await store.purge("users/45", missing_ok=True)).is_empty
    assert len(await store.erasures()) == 1


@pytest.mark.parametrize("how", ["fork", "merge"])
async def test_a_purge_spares_what_a_distant_conversation_shares(store, repo, how):
    await say(session_on(store, "a"), "shared")
    await say(session_on(store, "b"), "its own")
    whole = create_session(store)
    await whole.checkout("b/main")
    await (whole.fork("c/main", "a/main") if how == "fork" else whole.merge("a/main"))
    await say(session_on(store, "a"), "private")
    erased = await store.purge("a")
    assert len(erased.entries) == 1
    assert "shared" in await said(create_session(git_storage(repo)))
    assert holders(repo, "private") == []


async def test_expire_takes_only_old_conversations(store, repo):
    for name in ("old", "outer", "forked", "renamed", "reset"):
        await said_long_ago(store, name, f"{name} words")
    await say(session_on(store, "outer/inner"), "fresh")
    await (forked := session_on(store, "forked")).fork("side")
    await say(forked, "fresh")
    await forked.checkout("main")
    await store.conversation("renamed").update_info(title="fresh")
    await (reset := session_on(store, "reset")).checkout()
    await say(reset, "fresh")
    await reset.checkout("main")

    preview = await store.expire(90 * DAY, dry_run=True)
    assert (preview.conversations, len(await store.conversations())) == (["old", "outer"], 6)
    await said_long_ago(store, "late", "not previewed")
    await store.expire(90 * DAY, previewed=preview)
    assert set(await names_in(store)) == {"outer/inner", "forked", "renamed", "reset", "late"}
    assert holders(repo, "old words", "outer words", "ns/outer/") == []
    assert_healthy(repo, "--no-dangling", only_namespaces=True)


async def test_expire_skips_what_is_in_use(store, repo, on_git):
    await say(on_git(repo), "the store's own")
    await say(session_on(store, "idle"), "idle")
    results = []

    @tool
    async def expire():
        await asyncio.sleep(0.002)  # So that even this turn's entries are in the past.
        results.append(await store.expire(timedelta()))

    storage, runner = session_on(store, "busy").storage, scripted(tool_call("expire"), "done")
    await run(create_agent(runner=runner, storage=storage, tools=[expire]), user("go"))
    assert (results[0].conversations, results[0].skipped) == (["idle"], ["busy"])
    assert await names_in(store) == ["busy", ""]


async def test_the_expire_command_previews_and_asks(store, cli, as_json):
    await said_long_ago(store, "Trip: Oslo", "old")
    await said_long_ago(store, "recent", "newer", days=80)
    assert "Conversations (1): Trip: Oslo" in cli("expire", "--older-than=90d", "--dry-run").stdout
    assert "hours, days or weeks" in cli("expire", "--older-than=3m", check=False).stderr
    assert len(await store.conversations()) == 2
    assert as_json("expire", "--older-than", "12 weeks", "--yes")["conversations"] == ["Trip: Oslo"]
    assert "nothing to expire" in cli("expire", "--older-than=90d").stdout
    assert await names_in(store) == ["recent"]


async def test_an_old_chat_expires_whatever_its_name_and_even_if_deleted(store, repo):
    for name in ("Long " * 50, "deleted"):
        await said_long_ago(store, name, "old words")
    await create_session(store).delete("deleted/main")
    assert (await store.expire(DAY)).conversations == ["Long " * 50, "deleted"]
    assert holders(repo, "old words", "deleted/", "Long") == []


async def test_a_branch_with_a_slash_is_a_conversation_that_ages_with_the_one_around_it(
    store, repo, on_git
):
    for name in ("", "live", "old"):
        await said_long_ago(store, name, "first")
        session = on_git(repo, namespace=name or None)
        await session.fork("edit/1", checkout=False)
        if name != "old":
            await say(session, "fresh")
    with raises("invalid_ref", "Use '-' for '/'"):
        await session_on(store, "live").fork("edit/2")
    assert await store.names() == ["", "edit", "live", "live/edit", "old", "old/edit"]
    assert (await store.expire(DAY)).conversations == ["old", "old/edit"]
    left = {"main", "edit/1", "live/main", "live/edit/1"}
    assert set(await create_session(store).refs()) == left


@pytest.mark.parametrize("name", ["users/bob", "users", ""])
async def test_a_conversation_resolves_no_target_of_another(store, repo, hub, name):
    [secret] = await say(session_on(store, "users/alice"), "Alice's address")
    await store.conversation("users/alice").update_info(title="Alice's title")
    [own] = await say(session := session_on(store, name), "Hi.")
    git(repo, "remote", "add", "origin", hub)
    await store.push()
    git(repo, "tag", "hers", "users/alice/main")
    git(repo, "tag", "ours", f"{name}/main".lstrip("/"))
    commit, info = git(repo, "rev-parse", "hers", "refs/apeira/info/users/alice/HEAD").split()
    branches = ("users/alice/main", "alice/main")
    for target in (
        *(commit, commit[:6], info, secret.id, secret.id[:8], "hers", "../alice/main"),
        *(*branches, *(f"origin/{each}" for each in branches)),
    ):
        for call in (session.checkout, session.path, session.merge, partial(session.fork, "x")):
            with raises("not_found") as caught:
                await call(target)
            assert str(caught.value).endswith("Branches: main.")
        with raises("not_found"):
            await session.path(target, limit=1)
        with raises("not_found"):
            await session.delete(target)
    for target in ("ours", "origin/main", git(repo, "rev-parse", "--short=6", "ours"), own.id):
        assert await said(session, target) == ["Hi."]


async def test_the_three_lists_agree(store, repo, hub, tmp_path):
    for name in ("x", "x/y", "x/" + "Long " * 60, "x/dropped", "z"):
        await say(session_on(store, name), name)
    await say(create_session(store.conversation("x/detached")), "on no branch")
    git(repo, "remote", "add", "origin", hub)
    await store.push()
    git(repo, "branch", "-D", "x/dropped/main")
    git(tmp_path, "clone", hub, "fetched")

    for path, own in ((repo, "detached"), (tmp_path / "fetched", "dropped")):
        x = git_storage(path).conversation("x")
        names = await x.names()
        assert (len(names), {"", "y", own} - set(names)) == (4, set())
        assert sorted(await names_in(x)) == names
        summaries = await audit.list_conversations(x)
        assert sorted(each.name if each.namespace else "" for each in summaries) == names


async def test_a_name_that_could_be_a_branch_means_the_conversation(store):
    for name in ("a", "a/main"):
        await say(session_on(store, name), "hi")
    await store.purge("a/main")
    with raises("ambiguous", "a branch of one"):
        await store.purge("a/main", missing_ok=True)
    assert await names_in(store) == ["a"]


async def test_a_purge_finds_a_title_without_a_branch_and_names_that_gc_listed(store, repo):
    await store.conversation("user-7").update_info(title="Private")
    git(repo, "gc")
    git(repo, "branch", "-m", "user-7/main", "other/main")
    await store.purge("user-7", "other")
    assert holders(repo, "Private", "user-7") == []


async def test_one_name_in_two_spellings_is_not_guessed_at(store, repo, on_git):
    for name in ("Users/1", "Users/both"):
        await say(session_on(store, name), "hi")
    for name in ("Users/2", "Users/both"):
        await say(on_git(repo, namespace=name), "hi")
    assert sorted(await names_in(store, prefix="Users/")) == [
        f"Users/{n}" for n in (1, 2, "both", "both")
    ]
    assert await store.conversation("Users/2").info()
    with raises("ambiguous", "apeira rename"):
        await store.conversation("Users/both").info()
