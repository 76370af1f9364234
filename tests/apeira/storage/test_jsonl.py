import json
import os
import stat

import pytest

from apeira import create_agent, create_session, entry, jsonl, run, to_agent_input, user
from apeira.testing import scripted
from support import event_types, python, raises, said, sample, say


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "chat.jsonl"


async def written(path, *texts):
    entries = [entry("input", user(text)) for text in texts]
    await jsonl(path).append(*entries)
    return entries


def typescript_path(path, name):
    """Follows `targetId` and `parentId` only, as the TypeScript Apeira does."""
    lines = [json.loads(line) for line in path.read_bytes().split(b"\n") if line]
    by_id = {line["id"]: line for line in lines}
    assert len(by_id) == len(lines)
    refs = {line["data"]["name"]: line["data"] for line in lines if line["type"] == "session/ref"}
    found, at = [], refs[name].get("targetId")
    while at:
        found.insert(0, by_id[at])
        at = by_id[at].get("parentId")
    return [line["data"] for line in found if line["type"] == "input"]


async def test_a_typescript_log_is_read_and_continued(tmp_path):
    expected = json.loads(sample("apeira/trip.expected.json").read_text())
    path = tmp_path / "trip.jsonl"
    path.write_bytes(sample("apeira/trip.jsonl").read_bytes())
    session = create_session(jsonl(path), default_ref="other")
    assert (await session.head()).ref == expected["head"]
    assert {
        name: {"input": await session.build_input(name), "state": await session.build_state(name)}
        for name in await session.refs()
    } == expected["refs"]
    assert event_types(await session.path()) == ["turn.queued", "turn.start", "turn.done"] * 2

    await run(create_agent(runner=scripted("Yes."), storage=session.storage), user("More?"))
    assert (await said(create_session(jsonl(path))))[-3:] == ["Reply 4", "More?", "Yes."]
    assert typescript_path(path, "main") == await session.build_input()


async def test_what_is_written_reads_the_same_by_typescripts_rules(path):
    session = create_session(jsonl(path), "main")
    agent = create_agent(runner=scripted("a1", "a2", "a3"), storage=session.storage)
    await run(agent, user("u1"))
    await session.fork("side")
    await run(agent, user("u2"))
    await session.checkout("main")
    await run(agent, user("u3"))
    await session.rebase("side", "main")
    for name in ("main", "side"):
        assert typescript_path(path, name) == await session.build_input(name)


async def test_an_agents_own_log_opens_as_a_detached_conversation(path):
    await written(path, "a", "b")
    await say(create_session(jsonl(path), "main"), "c")
    assert await said(create_session(jsonl(path), "main")) == ["a", "b", "c"]


@pytest.mark.parametrize("ending", [b"", b"\n\n"])
async def test_a_torn_last_line_costs_only_that_line(path, caplog, ending):
    first, _ = await written(path, "whole", "torn é")
    path.write_bytes(path.read_bytes()[:-5] + ending)
    assert await jsonl(path).read() == [first]
    assert f"Line 2 of {path}" in caplog.text
    later = await written(path, "later")
    assert await jsonl(path).read() == [first, *later]
    assert b"torn" in path.with_suffix(".jsonl.torn").read_bytes()


async def test_a_session_goes_on_after_losing_the_end_of_its_last_append(path):
    session = create_session(jsonl(path), "main")
    await say(session, "a")
    await session.storage.append(entry("event", {"type": "torn"}), entry("input", user("b")))
    path.write_bytes(path.read_bytes()[:-5])
    assert event_types(await session.path()) == []
    await say(session, "c")
    assert await said(session) == await said(create_session(jsonl(path))) == ["a", "c"]


@pytest.mark.parametrize("damage", [b"{oops\n", b'{"id": 1}\n'])
async def test_a_bad_line_elsewhere_is_named_and_nothing_is_written(path, damage):
    await written(path, "a")
    content = path.read_bytes() + damage + path.read_bytes()
    path.write_bytes(content)
    with raises("corrupt", "Line 2 of"):
        await written(path, "b")
    assert path.read_bytes() == content


async def test_a_missing_line_is_reported(path):
    await say(create_session(jsonl(path), "main"), "a", "b")
    path.write_text(
        "".join(line for line in path.read_text().splitlines(True) if '"a"' not in line)
    )
    with raises("corrupt", "lacks"):
        await create_session(jsonl(path)).path()


async def test_a_file_that_is_no_log_is_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("milk")
    for attempt in (written(notes, "a"), jsonl(notes).clear()):
        with raises("corrupt"):
            await attempt
    assert notes.read_text() == "milk"


@pytest.mark.parametrize(
    "resave",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\n" + content.replace(b"\n", b"\n \n"),
        lambda content: content.rstrip(),
    ],
)
async def test_a_file_that_an_editor_saved_reads_and_grows_the_same(path, resave):
    storage = jsonl(path)
    entries = await written(path, "line\u2028separator", "b")
    await storage.read()
    path.write_bytes(resave(path.read_bytes()))
    entries.append(entry("input", user("c")))
    await storage.append(entries[-1])
    assert await storage.read() == await jsonl(path).read() == entries


async def test_an_edit_in_place_is_seen(path):
    storage = jsonl(path)
    await written(path, "old", "last")
    await storage.read()
    path.write_bytes(path.read_bytes().replace(b'"old"', b'"new"'))
    os.utime(path, ns=(1, 1))
    assert to_agent_input(await storage.read())[0] == user("new")


async def test_a_failed_sync_fails_the_append_and_leaves_no_trace(path, monkeypatch):
    def fail(descriptor):
        raise OSError("I/O error")

    first = await written(path, "a")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with raises("storage", "I/O error"):
            await written(path, "b")
    assert await jsonl(path).read() == first


async def test_the_file_is_private_and_reading_does_not_create_it(path):
    assert await jsonl(path).read() == []
    assert not path.exists()
    await written(path, "a")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    await jsonl(path).clear()
    assert await jsonl(path).read() == []


WRITER = """
import asyncio, sys
from apeira import *
async def main():
    session = create_session(jsonl(sys.argv[1]), "main")
    for number in range(30):
        await session.storage.append(entry("input", user(f"{sys.argv[2]} {number}")))
asyncio.run(main())
"""


async def test_processes_share_a_branch_without_losing_entries(path):
    writers = [python(WRITER, path, name) for name in "abc"]
    assert [writer.communicate()[1] for writer in writers] == [b""] * 3
    assert len(set(await said(create_session(jsonl(path))))) == 90


async def test_a_whole_line_with_more_after_it_is_not_taken_for_torn(path):
    await written(path, "a", "b")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with raises("corrupt", "Line 1"):
        await jsonl(path).read()
