"""The catalog gives the answers of a full read, whatever has happened to the store or to it."""

import random
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import datetime
from itertools import count

import pytest
import zstandard
from genai_prices import Usage as PricedUsage
from genai_prices import calc_price

from apeira import SessionError, Usage, assistant, create_session, entry, user
from apeira_gitstore import audit, git_storage
from apeira_gitstore.catalog import catalog, database, ref_state, section
from apeira_gitstore.catalog.prices import cost_of
from apeira_gitstore.history.conversation_names import relative_name
from support import APEIRA, apeira_process, git, said, say

NAMES = ["a", "b", "a/c", "d"]


def catalog_of(path):
    return path / ".git/apeira/catalog.sqlite"


def stored_text(path):
    """All that the catalog holds, unpacked, and then the bytes of its file."""
    with closing(sqlite3.connect(catalog_of(path))) as connection:
        values = [
            zstandard.decompress(value[4:])
            for table in ("state", "parts", "notes")
            for (value,) in connection.execute(f"SELECT value FROM {table}")
        ]
    return b"".join([*values, catalog_of(path).read_bytes()])


async def answers(store):
    totals = (await audit.stats(store)).total
    hits = await audit.search(store, r"word\d+")
    return {
        "list": await store.conversations(),
        "words": sorted(each.line for each in hits),
        "found": {each.conversation for each in await store.search("word yes", limit=99)},
        "totals": (totals.turns, totals.input_tokens),
    }


async def by_a_full_read(store):
    def describe(history):
        found = filter(None, (each.describe() for each in history.conversation().with_nested()))
        return sorted(found, key=lambda each: (-each.updated, each.name))

    entries = [each.entry for each in await audit.select(store, everything=True)]
    texts = [each.data["content"] for each in entries if each.data.get("role") == "user"]
    tokens = sum(each.meta["usage"]["input_tokens"] for each in entries if "usage" in each.meta)

    def with_messages(history):
        return {
            relative_name(history.ref_names, each.name)
            for each in history.conversation().with_nested()
            if each.exists
            if any(tip.last("input") for tip in [each.active_tip(), *each.branches().values()])
        }

    return {
        "list": await store.backend.run(describe),
        "found": await store.backend.run(with_messages),
        "words": sorted(each for each in texts if each.startswith("word")),
        "totals": (len(texts), tokens),
    }


async def turn(store, number):
    reply = entry("input", assistant("Yes."), meta={"usage": {"input_tokens": number}})
    await create_session(store, "main").storage.append(
        entry("input", user(f"word{number}.")), reply
    )


@pytest.fixture
def built(monkeypatch):
    """The namespaces that have been read from their commits."""
    seen = []

    class NotedContents(section.Contents):
        def __init__(self, history):
            seen.append(history.ref_names.namespace)
            super().__init__(history)

    monkeypatch.setattr(section, "Contents", NotedContents)
    return seen


@pytest.mark.parametrize("seed", range(3))
async def test_its_answers_are_those_of_a_full_read(machine, counts, monkeypatch, seed):
    monkeypatch.setattr(ref_state, "MOST_LOOSE_REFS", 12)
    chance, numbers = random.Random(seed), count(1000)
    here, there = await machine("here"), await machine("there")
    store = here.store

    async def operate(name, other):
        conversation, session = store.conversation(name), create_session(store.conversation(name))
        match chance.choice(range(17)):
            case 0 | 1 | 2:
                await turn(conversation, next(numbers))
            case 3:
                await turn(store, next(numbers))
            case 4:
                await turn(there.store.conversation(name), next(numbers))
                await there.store.sync()
                await store.status()  # It only fetches.
            case 5:
                await store.sync()
            case 6:
                await session.fork(f"f{next(numbers)}")
            case 7:
                await session.delete(chance.choice([*await session.refs(), "none"]))
            case 8:
                await conversation.update_info(title=f"Title {next(numbers)}")
            case 9:
                await store.rename(name, other)
            case 10:
                await store.purge(name)
            case 11:
                await store.redact(f"word{next(numbers) - chance.randrange(1, 6)}.")
            case 12:
                here.git("branch", f"{other}/copy", f"{name}/main", check=False)
            case 13:
                here.git("branch", "-f", f"{name}/main", f"{name}/main~2", check=False)
            case 14:
                here.git(
                    "branch",
                    *chance.choice([["-D"], ["-m", f"{other}/main"]]),
                    f"{name}/main",
                    check=False,
                )
            case 15:
                here.git("pack-refs", "--all")
            case 16:
                damage(catalog_of(here.path), chance)

    for step in range(counts(quick=40, full=400)):
        with suppress(SessionError):
            await operate(*chance.sample(NAMES, 2))
        if chance.random() < 0.7:
            asked = store.within("a") if chance.random() < 0.2 else store
            found, expected = await answers(asked), await by_a_full_read(asked)
            if asked is not store:  # There they are named from the namespace.
                found["list"], expected["list"] = (
                    [e.cursor for e in each["list"]] for each in (found, expected)
                )
            assert found == expected, step


def damage(file, chance):
    content = bytearray(file.read_bytes() if file.exists() else b"")
    used = [at for at, byte in enumerate(content) if byte] or [0]
    match chance.randrange(4):
        case 0:
            del content[chance.choice(used) :]
        case 1:
            content[(at := chance.choice(used)) : at + 200] = chance.randbytes(200)
        case _ if content:
            content[chance.choice(used)] ^= 1 << chance.randrange(8)
    file.write_bytes(content)


async def test_no_damage_changes_an_answer(repo, counts):
    store, chance = git_storage(repo), random.Random(0)
    for number, name in enumerate(NAMES * 2):
        await turn(store.conversation(name), number)
    expected, whole = await answers(store), catalog_of(repo).read_bytes()
    for _ in range(counts(quick=150, full=3000)):
        catalog_of(repo).write_bytes(whole)
        damage(catalog_of(repo), chance)
        assert await answers(store) == expected


async def test_a_question_and_an_erasure_cost_only_what_changed(repo, built):
    store = git_storage(repo)
    for number, name in enumerate(["kept", "edited", "private-name"]):
        await turn(store.conversation(name), number)
    await answers(store)
    assert "kept" in built
    assert b"word2" in stored_text(repo)
    built.clear()
    git(repo, "pack-refs", "--all")
    await answers(store)
    assert built == []
    await store.redact("word1")
    await store.purge("private-name")
    assert [e for e in (b"word1", b"word2", b"private-name") if e in stored_text(repo)] == []
    await answers(store)
    await answers(store.within("private-name"))
    assert "kept" not in built
    assert b"private-name" not in stored_text(repo)


async def test_what_is_erased_while_it_is_read_is_not_kept(repo, monkeypatch):
    store = git_storage(repo)
    await turn(store.conversation("a"), 7)

    def build_then_erase(*args, **options):
        monkeypatch.setattr(catalog, "build_parts", section.build_parts)
        found = section.build_parts(*args, **options)
        apeira_process("-C", repo, "redact", "--yes", stdin="word7")
        return found

    monkeypatch.setattr(catalog, "build_parts", build_then_erase)
    await audit.search(store.within("a"), "word")
    assert "word7" not in git(repo, "log", "--patch", "a/main")
    assert b"word7" not in stored_text(repo)


async def test_a_catalog_that_cannot_be_written_holds_up_nothing(repo, built, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.01)
    store = git_storage(repo)
    for number, name in enumerate("ab"):
        await turn(store.conversation(name), number)
    await answers(store)
    built.clear()
    with closing(sqlite3.connect(catalog_of(repo), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await turn(store.conversation("b"), 2)
        assert await answers(store) == await by_a_full_read(store)
    assert "b" in built
    assert "a" not in built


@pytest.mark.parametrize("has_catalog", [True, False])
async def test_a_store_on_a_read_only_disk_is_read(repo, has_catalog):
    await turn((store := git_storage(repo)).conversation("a"), 1)
    if has_catalog:
        await answers(store)
    await turn(store.conversation("b"), 2)
    script = f"""mount --bind {repo} {repo} && mount -o remount,ro,bind {repo} || exit 77
        {APEIRA} -C {repo} ls && {APEIRA} -C {repo} grep word2 && {APEIRA} -C {repo} stats"""
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True
    )
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("needs the right to mount")
    assert (done.returncode, done.stdout.count("word2"), done.stderr) == (0, 2, "")


async def test_pages_follow_one_another_and_many_refs_get_packed(repo, monkeypatch):
    monkeypatch.setattr(ref_state, "MOST_LOOSE_REFS", 20)
    store = git_storage(repo, bare=True)
    for number in range(70):
        await say(create_session(store.conversation(f"users/{number}"), "main"), "hi")
    listed, page = [], await store.conversations(limit=33)
    while page:
        listed += page
        page = await store.conversations(limit=33, before=page[-1].cursor)
    assert listed == (await by_a_full_read(store))["list"]
    assert not (repo / "refs/heads/users/0").exists()
    with pytest.raises(SessionError, match=r"differ|clash|exists"):
        await create_session(store).fork("Users/x")


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gemini-2.5-pro", "gpt-5", "deepseek-chat"])
def test_a_cost_is_the_price_lists_own(model):
    chance, when = random.Random(0), datetime.fromisoformat("2026-01-05T12:00Z")
    for size in (0, 1, 1000, 199_999, 200_000, 200_001, 900_000, 5, 300_000):
        cached, written, output = (chance.randrange(size // 2 + 1) for _ in range(3))
        tokens = PricedUsage(
            input_tokens=size,
            output_tokens=output,
            cache_read_tokens=cached,
            cache_write_tokens=written,
        )
        theirs = calc_price(tokens, model, genai_request_timestamp=when).total_price
        ours = cost_of(
            model,
            Usage(size, output, cached),
            {"cacheWrites": written},
            int(when.timestamp() * 1000),
        )
        assert ours == pytest.approx(float(theirs), rel=1e-12)


@pytest.mark.parametrize(
    "pattern", ["colou?r", r"a\.?b", "ab{0}", "^ab*", "x|ab", "(?i)AB", r"\bab\b"]
)
async def test_a_search_skips_only_what_cannot_match(repo, pattern):
    await say(create_session(store := git_storage(repo), "main"), "a color", "ab")
    texts = await said(create_session(store))
    assert [e.line for e in await audit.search(store, pattern)] == [
        e for e in texts if re.search(pattern, e)
    ]
