"""Damage is `corrupt`, and never another conversation."""

import random
import shutil

import pytest

from apeira import SessionError, create_session
from apeira_gitstore import git_storage
from support import assert_healthy, file_of, git, raises, said, say

WORDS = [f"word {number}" for number in range(12)]


async def read_anew(path):
    async with git_storage(path) as store:
        return await said(create_session(store))


@pytest.fixture
async def written(repo):
    async with git_storage(repo, bare=True) as store:
        for word in WORDS:
            await say(create_session(store, "main"), word)
    return repo


def unpack(repo):
    packs = shutil.move(repo / "objects/pack", repo.with_name("packs"))
    for pack in packs.glob("*.pack"):
        with pack.open("rb") as file:
            git(repo, "unpack-objects", "-q", stdin=file)


@pytest.mark.parametrize("form", ["as written", "after git gc", "loose"])
async def test_a_flipped_byte(written, counts, form):
    if form == "after git gc":
        git(written, "gc", "--aggressive")
    elif form == "loose":
        unpack(written)
    tip = git(written, "rev-parse", "main")
    files = sorted(each for each in (written / "objects").rglob("*") if each.is_file())
    choices, errors = random.Random(form), 0
    for _ in range(counts(quick=60, full=1000)):
        file = choices.choice(files)
        whole = file.read_bytes()
        damaged = bytearray(whole)
        damaged[choices.randrange(len(whole))] ^= 1 << choices.randrange(8)
        file.chmod(0o600)
        file.write_bytes(damaged)
        try:
            outcome = await read_anew(written)
        except SessionError as error:
            outcome = error.code, tip in str(error)
        assert outcome in (WORDS, ("corrupt", True)), file
        errors += outcome != WORDS
        file.write_bytes(whole)
    assert errors >= 3


async def test_any_missing_object(written):
    unpack(written)
    tip = git(written, "rev-parse", "main")
    needed = git(written, "rev-list", "--objects", "--no-object-names", "main", "^main~2").split()
    for oid in needed:
        file = written / "objects" / oid[:2] / oid[2:]
        aside = file.rename(written / "aside")
        with raises("corrupt", f"{tip}.*{oid} is missing"):
            await read_anew(written)
        aside.rename(file)
    assert len(needed) == 12


@pytest.mark.parametrize("content", [b"", b"DIRC" + b"\1" * 500, bytes(500)])
async def test_a_damaged_index_is_rebuilt_with_the_files_that_lost_their_content(
    repo, on_git, content
):
    [first] = await say(on_git(repo), "a")
    file_of(repo, first).write_bytes(b"")
    (repo / ".git/index").write_bytes(content)
    await (say(on_git(repo), "b") if content.startswith(b"DIRC") else said(on_git(repo)))
    assert_healthy(repo)
