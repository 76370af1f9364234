"""Damage is `corrupt`, and never another conversation."""

import random
import re
import shutil
import subprocess
import sys

import pytest

from apeira import SessionError, create_session
from apeira_gitstore import git_storage
from support import assert_healthy, file_of, git, python, raises, said, say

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
@pytest.mark.slow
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


@pytest.mark.parametrize("command", ["ls", "grep fine", "log --all", "stats"])
async def test_one_broken_file_does_not_hide_the_other_branches(repo, on_git, cli, command):
    await say(on_git(repo, namespace="healthy"), "fine")
    [entry] = await say(on_git(repo), "doomed")
    file_of(repo, entry).write_text("{")
    git(repo, "commit", "-am", "Break")
    done = cli(*command.split(), check=False)
    assert (done.returncode, file_of(repo, entry).name in done.stderr) == (1, True)
    assert ("Total" if command == "stats" else "fine") in done.stdout


async def test_a_partial_clone_is_not_called_corrupt(repo, on_git, tmp_path):
    await say(on_git(repo), "a")
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--bare", "--filter=blob:none", repo.as_uri(), "partial.git")
    with raises("storage", "partial clone") as caught:
        await said(on_git(tmp_path / "partial.git"))
    for command in re.findall("`(git .*?)`", str(caught.value)):
        subprocess.run(command, shell=True, check=True, cwd=tmp_path / "partial.git")
    assert await said(on_git(tmp_path / "partial.git")) == ["a"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.parametrize("spare", [10, 40, 80])
async def test_running_out_of_memory_is_not_called_corrupt(repo, on_git, spare):
    await say(on_git(repo, bare=True), "word " * 5_000_000)
    assert python(SHORT_OF_MEMORY, repo, spare).communicate()[1] == b""


SHORT_OF_MEMORY = """
import asyncio, resource, sys
from apeira import *
from apeira_gitstore import git_storage

async def main():
    async with git_storage(sys.argv[1]) as store:
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]) * 2**20, -1))
        try:
            await create_session(store).path()
        except SessionError as error:
            assert error.code == "storage" and "memory" in str(error), error

asyncio.run(main())
"""
