"""Importing files again: as they grow, after a crash, and into what others have changed."""

import json
import os

import pytest

from apeira import create_session
from apeira_gitstore import audit
from apeira_gitstore.sources.common import json_files
from support import apeira, git, holders
from support.session_files import PARALLEL, ROLLOUT, exchanges, header, line, turns


async def test_a_file_that_is_imported_as_it_grows_ends_the_same(new_store, write):
    for lines, start in ((PARALLEL, 2), (ROLLOUT, 3)):
        growing, whole = new_store(), new_store()
        for length in range(start, len(lines) + 1):
            await growing.take(write(lines[:length]))
        await whole.take(write(lines))
        ids = [
            [e.id for path in (await each.entries()).values() for e in path]
            for each in (growing, whole)
        ]
        assert ids[0] == ids[1]
        assert (await audit.stats(growing.store)).total == (await audit.stats(whole.store)).total
        git(growing.path, "remote", "add", "origin", whole.path)
        await growing.store.sync()
        assert await growing.entries() == await whole.entries()


@pytest.mark.parametrize(
    "lines", [list(exchanges("a", "b", "c")), [header("t"), *turns("a", "a", "a")]]
)
async def test_only_the_end_of_a_file_that_has_grown_is_read(store, write, lines, monkeypatch):
    offsets, read = [], json_files.lines
    await store.take(file := write(lines[:-2]))
    monkeypatch.setattr(json_files, "lines", lambda *args: offsets.append(args[1]) or read(*args))
    await store.take(write(lines))
    assert (max(offsets) > file.stat().st_size / 4, len(await store.active())) == (True, 6)


async def test_a_file_is_read_whole_again_if_the_store_has_lost_its_end(store, write):
    await store.take(write(exchanges("a", "b")))
    [branch] = await store.session.refs()
    git(store.path, "branch", "-f", branch, f"{branch}~3")
    await store.take(write(exchanges("a", "b", "c")))
    assert [len(each) for each in (await store.outlines()).values()] == [6]


async def test_after_a_sync_and_a_rewind_both_machines_open_the_live_turn(
    new_store, write, tmp_path
):
    here, there = new_store(), new_store()
    git(tmp_path, "init", "--bare", "hub")
    for each in (here, there):
        await each.session.head()
        git(each.path, "remote", "add", "origin", tmp_path / "hub")
    for lines in ([], [*exchanges("live", parent="a!")]):
        await here.take(write([*exchanges("a", "abandoned"), *lines]))
        await here.store.sync()
    await there.store.sync()
    assert await here.sends() == await there.sends() == ["a", "a!", "live", "live!"]


async def test_a_persons_fork_is_left_alone_and_a_renamed_branch_goes_on(store, write):
    await store.take(write(exchanges("a")))
    session = create_session(await store.conversation())
    await session.fork("mine")
    await store.take(write(exchanges("a", "b")))
    await session.rename("main", "trunk")
    await store.take(write(exchanges("a", "b", "c")))
    assert {name: len(each) for name, each in (await store.outlines()).items()} == {
        "mine": 2,
        "trunk": 6,
    }


async def test_a_redacted_title_and_text_do_not_come_back(store, write):
    lines = [*exchanges("hunter2"), {"type": "ai-title", "aiTitle": "About hunter2"}]
    lines = json.loads(
        json.dumps(lines)
        .replace('Uuid": "hunter2', 'Uuid": "x')
        .replace('id": "hunter2', 'id": "x')
    )
    await store.take(write(lines))
    await store.store.redact("hunter2")
    await store.take(write([*lines, *exchanges("b", parent="x!")]))
    assert (holders(store.path, "hunter2"), len(await store.active())) == ([], 4)


@pytest.mark.parametrize(
    "debris", [b"\0" * 99, b'{"type":"user","message":{"content":"Cut \xc3', b'{"message":']
)
async def test_a_whole_line_next_to_the_debris_of_a_crash(store, write, debris):
    file = write(exchanges("a", "b"))
    first, second, *rest = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([first.strip(), debris, b"\n", debris, second, *rest]))
    report = await store.take(file)
    assert await store.sends() == ["a", "a!", "b", "b!"]
    assert len(report.problems) == (0 if debris[0] == 0 else 2)


async def test_a_last_line_may_be_unfinished_at_any_byte(store, write):
    whole = write(
        [*exchanges("a"), line("b", "a!", "user", "é\n", isMeta=False, n=-1.5)]
    ).read_bytes()
    whole, file = whole.replace(b"\\u00e9", "é".encode()), write([])
    for end in range(whole.rindex(b"\n", 0, -1) + 1, len(whole) + 1):
        file.write_bytes(whole[:end])
        assert (await store.take(file)).problems == [], whole[:end]
    assert await store.sends() == ["a", "a!", "é"]


def test_a_file_that_is_too_large_does_not_keep_the_others_out(repo, write, tmp_path):
    write(exchanges("a"), "p/small.jsonl")
    os.truncate(write(exchanges("b"), "p/large.jsonl"), 2**30 + 1)
    done = apeira("-C", repo, "import", tmp_path / "p", check=False)
    assert (done.returncode, "Imported 1" in done.stdout) == (1, True)
    assert "large.jsonl: The file was skipped: it holds over 1 GiB" in done.stderr


def test_bookkeeping_is_listed_only_on_request(tmp_path, write):
    plain = apeira("-C", tmp_path / "a", "import", write(PARALLEL)).stdout
    verbose = apeira("-C", tmp_path / "b", "import", "--verbose", write(PARALLEL)).stdout
    assert ("progress" in plain, "progress" in verbose) == (False, True)
