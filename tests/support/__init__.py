"""Helpers that several test modules share."""

import asyncio
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from apeira import SessionError, entry, user
from apeira.agent.plugins import call
from apeira.core.inputs import kind_of, text_of
from apeira_gitstore.cli import main

PROJECT = Path(__file__).parents[2]
FIXTURES = PROJECT / "fixtures"
SAMPLES = PROJECT.parent / "shared" / "transcripts"
MCP_SERVER = Path(__file__).with_name("mcp_server.py")
APEIRA = str(Path(sys.executable).with_name("apeira"))
UNBORN = "notice: HEAD points to an unborn branch (main)"


def sample(name):
    """Other people's transcripts are not part of the project."""
    path = SAMPLES / name
    if not path.exists():
        pytest.skip("needs the sample transcripts")
    return path


def git(folder, *args, check=True, **options):
    if not shutil.which("git"):
        pytest.skip("needs git")
    done = subprocess.run(["git", "-C", folder, *args], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return (done.stdout + done.stderr).rstrip("\n")


def assert_healthy(folder, *options, only_namespaces=False):
    report = git(folder, "fsck", "--strict", *options)
    assert report == "" or (only_namespaces and report == UNBORN)
    if (Path(folder) / ".git").exists():
        assert git(folder, "status", "--porcelain") == ""


def subjects(folder, ref="HEAD"):
    return git(folder, "log", "--reverse", "--format=%s", ref).split("\n")[1:]


def code_repository(folder):
    folder.mkdir()
    git(folder, "init", "-b", "trunk")
    (folder / "app.py").write_text("print('hi')\n")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Add the app")
    return folder


def apeira(*args, stdin="", check=True, cwd=".", env=None):
    """Run a command in this process, on a thread that has no event loop yet."""
    words = list(map(str, args))
    with chdir(cwd), ThreadPoolExecutor(1) as thread:
        result = thread.submit(
            CliRunner().invoke, main, words, stdin, env, catch_exceptions=False, prog_name="apeira"
        ).result()
    assert not check or result.exit_code == 0, result.output
    return subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)


def apeira_process(*args, stdin="", check=True, **options):
    command = [APEIRA, *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def holders(path, *traces):
    """Where any of these texts is in a repository: in its objects, or in which files."""
    command = ["git", "-C", path, "cat-file", "--batch-all-objects", "--batch"]
    places = {"objects": subprocess.check_output(command)}
    for each in path.rglob("*"):
        if each.is_file() and "objects" not in each.parts and each.name != "index":
            name = str(each.relative_to(path))
            places[name] = name.encode() + each.read_bytes()
    return [name for name, content in places.items() if any(t.encode() in content for t in traces)]


async def sync(*machines, **options):
    for each in machines:
        await each.store.sync(**options)


def python(script, *args):
    return subprocess.Popen([sys.executable, "-c", script, *map(str, args)], stderr=subprocess.PIPE)


async def say(session, *texts):
    entries = [entry("input", user(text)) for text in texts]
    await session.storage.append(*entries)
    return entries


async def said(session, target=None):
    return [text_of(item.get("content")) for item in await session.build_input(target)]


def outline(items):
    """Inputs as `kind: text` lines."""
    texts = (text_of(i.get("content") or i.get("output") or i.get("name")) for i in items)
    return [f"{kind_of(item)}: {text}" for item, text in zip(items, texts, strict=True)]


def event_types(entries):
    return [each.data["type"] for each in entries if each.type == "event"]


@contextmanager
def raises(code, match=None):
    with pytest.raises(SessionError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


class ListStorage:
    """A user's own storage, with a switch that makes appends fail."""

    def __init__(self):
        self.entries = []
        self.fails = lambda entries: False

    async def append(self, *entries):
        if self.fails(entries):
            raise OSError("the disk is full")
        self.entries += entries

    async def read(self):
        return self.entries

    async def clear(self):
        self.entries = []


def file_of(repo, each):
    [file] = repo.glob(f"entries/*/*/*-{each.id[:8]}.json")
    return file


def hook(git_dir, name, script):
    path = git_dir / "hooks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


async def eventually(check):
    """Wait until an async or plain function gives something true. The limit is no speed test."""
    async with asyncio.timeout(30):
        while not await call(check):
            await asyncio.sleep(0.02)


def worker(*args):
    """Start `worker.py`."""
    command = [sys.executable, Path(__file__).with_name("worker.py"), *map(str, args)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


async def steps(session, target=None):
    """The names of a worker's two-entry appends, none of which may be split or doubled."""
    texts = await said(session, target)
    names = [text.removesuffix(" asks") for text in texts[::2]]
    assert texts == [f"{name} {verb}" for name in names for verb in ("asks", "answers")]
    assert len(set(names)) == len(names)
    return names


async def step(session, name):
    await say(session, f"{name} asks", f"{name} answers")


async def together(store, *writes):
    """Run writes so that all are waiting when the store's thread comes to the first."""
    history, go = await store.backend.open(), threading.Event()
    history.repository.thread.submit(go.wait)
    outcomes = asyncio.gather(*writes, return_exceptions=True)
    for _ in range(10):  # Enough turns of the loop for each to reach the queue.
        await asyncio.sleep(0)
    go.set()
    return await outcomes
