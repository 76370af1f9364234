"""Odd values come back equal, and nobody's text or tree reaches a path or an argument."""

import base64
import random
import subprocess
from dataclasses import replace

import pytest

from apeira import SessionError, create_agent, entry, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import git_storage
from support import apeira, assert_healthy, file_of, git, raises, said, say

POSING = ["--option", "../x", ".git", "a/.git/b", "\x1b[2J", "x\nEntry: forged", "a\0b", "@{-1}"]


async def test_a_20_mb_image_and_odd_text_come_back_equal(path, open_session):
    image = base64.b64encode(random.Random(0).randbytes(15 * 2**20)).decode()
    values = ["\0", "\u2028", "a\r\nb", "👩‍🔬", "\u202eمرحبى", "", 2**64 - 1, -(2**63), 0.1, None]
    entries = [entry("value", value) for value in values]
    entries.append(entry("input", user([{"type": "input_image", "image_url": f"data:,{image}"}])))
    await open_session().storage.append(*entries)
    assert [each.data for each in await open_session().storage.read()] == [e.data for e in entries]
    assert_healthy(path)


async def test_true_is_not_the_entry_that_holds_1(open_session):
    session, one = open_session(), entry("value", {"n": 1})
    await session.storage.append(one)
    with raises("invalid_entry", "Another entry has the id"):
        await session.storage.append(replace(one, data={"n": True}))


async def test_an_oversize_tool_result_becomes_an_error_result(repo, on_git):
    def dump():
        return "x" * (32 * 2**20 + 1)

    runner = scripted(tool_call("dump"), "Too much.")
    await run(
        create_agent(runner=runner, storage=on_git(repo).storage, tools=[tool(dump)]), user("go")
    )
    assert "32 MiB" in (await on_git(repo).build_input())[2]["output"]


@pytest.mark.parametrize("text", POSING)
async def test_text_that_poses_as_something_else(repo, on_git, text):
    session = on_git(repo)
    await session.storage.append(replace(entry(text, text), id=text), entry("input", user(text)))
    with raises("invalid_ref"):
        await session.fork(text)
    with raises("invalid_ref"):
        git_storage(repo, namespace=text)
    assert await said(session, text) == []
    assert git(repo, "log", "--format=%(trailers:key=Entry)").count("\nEntry: ") == 1
    assert "\x1b" not in apeira("-C", repo, "log").stdout + git(repo, "log")
    assert [each.name for each in repo.parent.iterdir()] == [repo.name]
    assert_healthy(repo)


class Forger:
    """Writes trees that Git's own commands would refuse to."""

    def __init__(self, repo):
        self.repo = repo

    def add(self, kind, content):
        command = [
            "git",
            "-C",
            self.repo,
            "hash-object",
            "-w",
            "--literally",
            "-t",
            kind,
            "--stdin",
        ]
        return bytes.fromhex(subprocess.check_output(command, input=content).decode())

    def file(self, name, content=b"forged", mode=b"100644"):
        return mode + b" " + name + b"\0" + self.add("blob", content)

    def link(self, name, target):
        return self.file(name, bytes(target), b"120000")

    def folder(self, name, *items):
        return b"40000 " + name + b"\0" + self.add("tree", b"".join(items))

    def commit(self, *items):
        version = self.file(b".apeira-format", b"1\n")
        tree = self.add("tree", version + b"".join(items)).hex()
        commit = git(self.repo, "commit-tree", "-p", "main", "-m", "Forged", tree)
        git(self.repo, "update-ref", "refs/heads/main", commit)


def bomb(forge):
    item = forge.file(b"f")
    for _ in range(8):
        inner = forge.add("tree", item)
        item = b"".join(b"40000 %d\0" % number + inner for number in range(10, 40))
    return [[forge.folder(b"entries", item)]]


TREES = {
    "parent folder": lambda f, out: [[f.folder(b"..", f.folder(b"outside", f.file(b"x")))]],
    "slashes in a name": lambda f, out: [[f.file(b"../outside/x")]],
    "absolute name": lambda f, out: [[f.file(bytes(out / "x"))]],
    "git folder": lambda f, out: [[f.folder(b".git", f.file(b"forged"))]],
    "git folder in capitals": lambda f, out: [[f.folder(b".GIT", f.file(b"forged"))]],
    "link and a path through it": lambda f, out: [[f.link(b"a", out), f.file(b"a/x")]],
    "link and a folder of its name": lambda f, out: [
        [f.link(b"a", out), f.folder(b"a", f.file(b"x"))]
    ],
    "link, later a folder": lambda f, out: [[f.link(b"a", out)], [f.folder(b"a", f.file(b"x"))]],
    "link, later a file": lambda f, out: [[f.link(b"a", out / "x")], [f.file(b"a")]],
    "entries as a link": lambda f, out: [[f.link(b"entries", out)]],
    "link at our scratch name": lambda f, out: [
        [f.link(b".apeira-partial", out / "x"), f.file(b"z")]
    ],
    "empty link": lambda f, out: [[f.link(b"a", b"")]],
    "long name": lambda f, out: [[f.folder(b"a", f.file(b"x" * 300))]],
    "garbage": lambda f, out: [[b"not a tree item"]],
    "bomb": lambda f, out: bomb(f),
}


@pytest.mark.parametrize("tree", TREES)
async def test_a_forged_tree_writes_nothing_outside_and_blocks_nothing(
    repo, tmp_path, on_git, tree
):
    outside = tmp_path / "outside"
    outside.mkdir()
    hub, session = tmp_path / "hub.git", on_git(repo)
    await on_git(hub, bare=True).checkout("main")
    await session.checkout("main")
    git(repo, "remote", "add", "origin", hub)
    forge = Forger(hub)
    for items in TREES[tree](forge, outside):
        forge.commit(*items)
        try:
            await session.session_storage.pull()
        except SessionError as error:
            assert error.code in ("corrupt", "storage")  # noqa: PT017
    await say(session, "next")
    assert await said(on_git(repo)) == ["next"]
    assert list(outside.iterdir()) == list(repo.glob(".git/forged")) == []


async def test_a_deep_value_of_many_parts_does_not_swell_on_disk(repo, on_git):
    value = [0] * 200_000
    for _ in range(199):
        value = [value]
    await on_git(repo).storage.append(deep := entry("value", value))
    assert file_of(repo, deep).stat().st_size < 500_000
