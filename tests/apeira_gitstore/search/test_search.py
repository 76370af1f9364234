import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeira import assistant, create_session, entry, user
from apeira_gitstore import git_storage
from apeira_gitstore.format.words import term_of, terms_in
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.snippets import snippet_of
from support import PROJECT, git

LOCOMO = PROJECT.parent / "shared/recall/locomo.py"


@pytest.fixture
def store(repo):
    return git_storage(repo)


@pytest.fixture
def add(store):
    async def add(name, *items, on=None, meta=None):
        entries = [entry("input", user(e) if isinstance(e, str) else e, meta=meta) for e in items]
        if on:
            time = round(datetime.fromisoformat(on).timestamp() * 1000)
            entries = [replace(each, timestamp=time) for each in entries]
        await create_session(store.conversation(name), "main").storage.append(*entries)
        return entries

    return add


@pytest.fixture
def found(store):
    async def found(query, within=store, **options):
        return [each.conversation for each in await within.search(query, **options)]

    return found


def tool(output, **arguments):
    call = {
        "type": "function_call",
        "call_id": "c",
        "name": "t",
        "arguments": json.dumps(arguments),
    }
    return call, {"type": "function_call_output", "call_id": "c", "output": output}


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        ("__init__.py", "Edit shop/__init__.py.", "init the py file"),
        ("getUserById", "Call api.getUserById(7)", "get the user by id"),
        ("user id", "Call getUserById(7)", "nothing"),
        ("1.10", "Upgrade to v1.10.2", "from 1.1 to 10.1"),
        ("os.path", "os.path.join(a)", "the path of the os"),
        ("retried", "We are retrying it", "a retreat"),
        ("write", "She wrote it", "a wrist"),
        ("cafe STRASSE", "Das Café in der Straße", "a cafeteria"),
        ("café", "cafe\u0301", "cave"),
        ("超时", "修复了数据库连接超时的问题", "时间超过了"),
        ("タイムアウト", "接続ﾀｲﾑｱｳﾄを修正しました", "テスト"),
        ("redis", "用Redis缓存", "缓存"),
        ("ошибка", "Это ОШИБКА", "другое"),
        ("what is it", "What is it?", "Nothing"),
        ('"connection pool"', "the Connection-pool is full", "a pool connection"),
        ('"a b" "c d"', "c d, and a b", "a b d c"),
        ('NOT (x* OR "y', "x marks it", "z"),
    ],
)
async def test_what_matches(add, found, query, text, other):
    await add("wanted", text)
    await add("in a tool", *tool(text))
    await add("other", other)
    assert await found(query) == ["wanted", "in a tool"]


@given(st.text(), st.text(min_size=150))
def test_any_text_is_a_query(query, text):
    assert len(snippet_of(text * 3, Query(query))) <= 202


@given(st.text("aB1é超时._- ", max_size=12))
def test_a_text_has_the_terms_that_it_asks_for(text):
    assert Query(text).words.keys() <= {*terms_in(text.encode())}


async def test_a_hit_has_the_best_passage(add, store):
    filler = "Other things were said. " * 40
    entries = await add(
        "a", "Checkout", assistant(f"{filler}The checkout timeout is fixed. {filler}")
    )
    await store.conversation("a").update_info(title="Payments", meta={"project": "shop"})
    [hit] = await store.search("How did we fix the checkout timeout?")
    assert (hit.entry_id, hit.timestamp) == (entries[1].id, entries[1].timestamp)
    assert (hit.title, hit.project, hit.role) == ("Payments", "shop", "assistant")
    assert "The checkout timeout is fixed." in hit.snippet
    assert len(hit.snippet) < 210


async def test_titles_come_before_messages_tools_and_context(add, store, found):
    await add("context", "zebra zebra zebra", meta={"injected": True})
    await add("tool", *tool("zebra zebra zebra"))
    await add("said", "a zebra")
    await add("titled", "an animal")
    await store.conversation("titled").update_info(title="Zebra")
    assert await found("zebra") == ["titled", "said", "tool", "context"]
    assert await found("zebra", role="tool") == ["tool"]
    assert await found("zebra", role=["user", "context"]) == ["said", "context"]
    assert await found("zebra", limit=1) == ["titled"]


async def test_nearness_and_a_date_in_the_question_count(add, found):
    filler = "and so on " * 100
    await add("near", f"{filler} cache invalid", on="2020-03-03T12:00")
    await add("far", f"cache {filler} invalid", on="2020-06-09T12:00")
    assert await found("invalid cache") == ["near", "far"]
    for date in ("in June", "on 9 June 2020", "June 9th", "2020-06-09"):
        assert await found(f"invalid cache {date}") == ["far", "near"]
    assert await found("cache", since=datetime(2020, 5, 1, tzinfo=UTC)) == ["far"]
    assert await found("cache", until=datetime(2020, 5, 1, tzinfo=UTC)) == ["near"]


async def test_a_prefix_finds_only_what_is_inside_however_many_others_match(add, store, found):
    await add("users/42/chat", "one refund")
    alone = await store.search("refund", prefix="users/42")
    for number in range(35):
        await add(f"users/42{number}/chat", "refund refund")
    assert await store.search("refund", prefix="users/42/") == alone
    assert await found("refund", store.conversation("users/42")) == ["chat"]
    assert await found("refund", store.conversation("users/42/chat")) == [""]
    assert await found("refund", prefix="nobody") == []
    assert len(await found("refund", limit=50)) == 36


async def test_a_file_selects_the_conversations_that_edited_it(add, found):
    for name in ("src/cart.py", "src/mycart.py"):
        await add(name, "retry", *tool("ok", file_path=f"/shop/{name}", content="x"))
    assert await found("retry", file="cart.py") == ["src/cart.py"]


async def test_it_follows_git_and_erasures_and_leaves_no_term_behind(add, store, found, repo):
    def has_term(word):
        with closing(sqlite3.connect(file := repo / ".git/apeira/catalog.sqlite")):
            return term_of(word).to_bytes(4, sys.byteorder) in file.read_bytes()

    await add("a", "kept", "xylophone-secret", "undone")
    await add("b", "marimba")
    await add("c", "deleted")
    assert await found("xylophone") == ["a"]
    git(repo, "branch", "-f", "a/main", "a/main~")
    await create_session(store).delete("c/main")
    assert await found("undone deleted") == []
    assert has_term("xylophone")
    assert has_term("marimba")
    await store.redact("xylophone-secret")
    await store.purge("b")
    assert not has_term("xylophone")
    assert not has_term("marimba")
    await store.rename("a", "new")
    assert await found("kept xylophone marimba") == ["new"]


async def test_the_command(add, cli):
    await add("a", "Use --force on the \x1b[31m checkout timeout")
    shown = cli("search", "--since", "30d", "--role", "user", "checkout", "--force").stdout
    assert "--force on the" in shown
    assert "\x1b" not in shown
    [hit] = json.loads(cli("search", "timeouts", "--json").stdout)
    assert hit["conversation"] == "a"
    assert cli("search", "zebra", check=False).returncode == 1


@pytest.mark.full
@pytest.mark.skipif(not LOCOMO.exists(), reason="needs the LoCoMo data")
def test_locomo():
    assert subprocess.run([sys.executable, LOCOMO]).returncode == 0
