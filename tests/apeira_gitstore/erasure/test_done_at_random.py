"""Erasures run beside an importer, a cold reader and LangGraph. "Done" is checked by searching."""

import asyncio
import json
import random
import re
import shutil
import subprocess
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from apeira import SessionError, create_session
from apeira_gitstore import git_storage
from apeira_gitstore.langgraph import GitSaver
from support import APEIRA, assert_healthy, holders, say
from support.graphs import chat_graph
from support.session_files import exchanges, write_lines

NAMES = ["a", "b", "users/1/c", "users/1/d"]
WORD = re.compile(rb"word\d+x")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(40 if metafunc.config.getoption("--full") else 1))


def words_by_entry(path):
    """Read every entry that a repository has, with Git alone."""
    command = ["git", "-C", path, "cat-file", "--batch-all-objects", "--batch"]
    rest, found = subprocess.check_output(command), defaultdict(set)
    while rest:
        header, _, rest = rest.partition(b"\n")
        size = int(header.split()[2])
        content, rest = rest[:size], rest[size + 1 :]
        if b" blob " in header and content.startswith(b'{\n  "id"'):
            found[json.loads(content)["id"]] |= set(map(bytes.decode, WORD.findall(content)))
    return found


class Run:
    def __init__(self, seed, files):
        self.random, self.files = random.Random(seed), files
        self.words = (f"word{number}x" for number in count())
        self.sessions = defaultdict(list)
        self.redacted = {}  # The word of each redaction.
        self.known = {}  # For each erasure, the words of each entry just before it.

    async def append(self, machine):
        chat = machine.store.conversation(self.random.choice(NAMES))
        await say(create_session(chat, "main"), next(self.words))

    async def set_title(self, machine):
        await machine.store.conversation(self.random.choice(NAMES)).update_info(
            title=next(self.words)
        )

    async def rename(self, machine):
        if names := await self.names(machine):
            with suppress(SessionError):  # The name may be in use.
                await machine.store.rename(self.random.choice(names), self.random.choice(NAMES))

    async def import_files(self, machine):
        session = self.random.choice("st")
        self.sessions[session].append(next(self.words))
        words = self.sessions[session]
        lines = json.dumps(list(exchanges(*words, sessionId=session)))
        # An id must not hold the text.
        lines = re.sub(r'("(?:uuid|parentUuid|id)": ")word', r"\1id", lines)
        write_lines(self.files / f"{session}.jsonl", json.loads(lines))
        await self.command(machine, "import", self.files)

    async def read_cold(self, machine):
        shutil.rmtree(machine.path / machine.git("rev-parse", "--git-path", "apeira/cache"), True)
        await self.command(machine, *self.random.choice([("grep", "word"), ("view", "--no-open")]))

    async def run_graph(self, machine):
        config = {"configurable": {"thread_id": self.random.choice(NAMES)}}
        for word in (next(self.words), next(self.words)):
            with suppress(SessionError):  # The thread may be purged meanwhile.
                await chat_graph(GitSaver(machine.path)).ainvoke({"messages": word}, config)

    async def redact(self, machine):
        if words := sorted(set(WORD.findall(machine.git("log", "-p", "--branches").encode()))):
            await self.erase(machine, machine.store.redact, self.random.choice(words).decode())

    async def purge(self, machine):
        if names := await self.names(machine):
            name = self.random.choice(names)
            await self.erase(machine, machine.store.purge, name.partition("/1/")[0])

    async def expire(self, machine):
        await self.erase(machine, machine.store.expire, timedelta())

    async def erase(self, machine, method, argument):
        print(" ", method.__name__, argument)
        before = words_by_entry(machine.path)

        async def erase_soon(delay):
            await asyncio.sleep(delay)
            return await method(argument)

        beside = (self.import_files, self.read_cold, self.run_graph)
        erased, *_ = await asyncio.gather(
            erase_soon(self.random.uniform(0, 0.5)), *(each(machine) for each in beside)
        )
        self.known[erased.id] = before
        self.redacted[erased.id] = {argument} if method.__name__ == "redact" else None

    async def accept(self, machine):
        for each in await machine.store.erasures():
            if each.state in ("received", "unfinished") or (each.made_here and each.leftovers):
                await machine.store.accept_erasure(each.id)

    async def sync(self, machine):
        await self.exchange(machine.store.sync())

    async def sync_one(self, machine):
        await self.exchange(machine.store.conversation(self.random.choice(NAMES)).sync())

    async def publish(self, machine):
        await self.exchange(machine.store.push(redacted=True))

    async def exchange(self, work):
        try:
            await work
        except SessionError as error:
            print("  held back:", error)
            if error.code != "conflict":
                raise

    async def names(self, machine):
        return [name for name in await machine.store.names() if name]

    async def command(self, machine, *words):
        quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            APEIRA, "-C", machine.path, *words, **quietly
        )
        assert b"Traceback" not in (await process.communicate())[1]

    async def check(self, machine):
        for each in await machine.store.erasures():
            if each.state == "done":
                before = self.known[each.id]
                named = {word for id in each.entries for word in before[id]}
                others = {word for id in before.keys() - {*each.entries} for word in before[id]}
                words = self.redacted[each.id] or named - others
                assert holders(machine.path, *words) == [], (each, words)


@pytest.mark.slow
async def test_a_clone_that_says_done_has_the_text_nowhere(machine, hub, tmp_path, seed):
    run = Run(seed, tmp_path / "files")
    machines = [await machine(name, bare=name != "tree") for name in ("tree", "bare", "other")]
    actions = {
        run.append: 6,
        run.set_title: 1,
        run.rename: 2,
        run.import_files: 2,
        run.run_graph: 2,
    }
    actions |= {run.sync: 9, run.sync_one: 1, run.publish: 4, run.accept: 2}
    actions |= {run.redact: 2, run.purge: 2.5, run.expire: 0.3}
    anchor = None
    for step, action in enumerate(run.random.choices(list(actions), list(actions.values()), k=50)):
        each = run.random.choice(machines)
        print(each.path.name, action.__name__)  # The story of a run that fails.
        await action(each)
        await run.check(each)
        if step == 25:
            anchor = await git_storage(hub).anchor()

    for each in machines * 3:
        for action in (run.publish, run.sync, run.accept, run.publish):
            print(each.path.name, action.__name__)
            await action(each)
            await run.check(each)
    for each in machines:
        await run.sync(each)
        assert (await each.store.verify(anchor)).findings == []
        assert_healthy(each.path, "--no-dangling", only_namespaces=True)
        # What others had added under a purged name waits for a purge of its own.
        is_waiting = any(e.remaining for e in (await each.store.push(redacted=True)).erasures)
        left = [e for e in await each.store.erasures() if e.state != "done"]
        left = [
            e for e in left if not (is_waiting and {x.place for x in e.leftovers} == {"remote"})
        ]
        assert left == [], (each.path.name, left)
