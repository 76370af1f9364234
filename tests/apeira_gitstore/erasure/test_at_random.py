"""Three clones erase, sync and are killed at random. None loses what it did not agree to."""

import random
import re
from collections import defaultdict

import pytest

from apeira_gitstore import SyncError
from support import git
from support.killing import is_killed


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(60 if metafunc.config.getoption("--full") else 1))


def words_in(path, *refs):
    """Each entry is one word, which no other entry has."""
    return set(re.findall(r"word\d+x", git(path, "log", "--patch", *refs)))


class Run:
    def __init__(self, seed, hub):
        self.random, self.hub = random.Random(seed), hub
        self.words = {}  # By entry id.
        self.had, self.agreed = defaultdict(set), defaultdict(set)
        self.published, self.gone = set(), set()
        self.forks = 0

    async def append(self, machine):
        [entry] = await machine.say(word := f"word{len(self.words)}x")
        self.words[entry.id] = word
        print(machine.path.name, word, "on", (await machine.session.head()).ref)

    async def fork(self, machine):
        self.forks += 1
        print(machine.path.name, "forks", self.forks, "from", (await machine.session.head()).ref)
        await machine.session.fork(f"b{self.forks}")
        await self.append(machine)

    async def switch(self, machine):
        await machine.session.checkout(self.random.choice(await machine.branches()))

    async def merge(self, machine):
        await machine.session.merge(name := self.random.choice(await machine.branches()))
        print(machine.path.name, "merges", name, "into", (await machine.session.head()).ref)

    async def redact(self, machine):
        if words := sorted(words_in(machine.path, "HEAD")):
            await self.erase(machine, "redact", self.random.choice(words))

    async def purge(self, machine):
        await machine.session.checkout("main")
        if names := [name for name in await machine.branches() if name != "main"]:
            await self.erase(machine, "purge", self.random.choice(names))

    async def accept(self, machine):
        for each in await machine.store.erasures():
            if each.state != "incoming":
                await self.erase(machine, "accept_erasure", each.id)

    async def erase(self, machine, method, argument):
        preview = await getattr(machine.store, method)(argument, dry_run=True)
        self.agreed[machine] |= {self.words[id] for id in preview.entries}
        await self.perhaps_killed(machine, method, argument)

    async def sync(self, machine):
        await self.perhaps_killed(machine, self.random.choice(["sync", "sync", "push", "pull"]))

    async def publish(self, machine):
        await self.perhaps_killed(machine, "push", redacted=True)

    async def perhaps_killed(self, machine, method, *args, **options):
        print(machine.path.name, method, args, options)  # The story of a run that fails.
        if self.random.random() < 0.15:
            print("killed")
            is_killed(self.random.randrange(30), machine.path, method, *args, **options)
            self.check(machine)
        try:
            await getattr(machine.store, method)(*args, **options)
        except SyncError as error:
            if not re.search("push --redacted|erasures accept|text that the erasure", str(error)):
                raise

    def check(self, machine):
        self.had[machine] |= words_in(machine.path, "--branches")
        assert self.had[machine] - words_in(machine.path, "--all") <= self.agreed[machine]
        on_remote = words_in(self.hub, "--all")
        assert not on_remote & self.gone
        self.gone |= self.published - on_remote
        self.published |= on_remote
        assert self.gone <= set().union(*self.agreed.values())


@pytest.mark.slow
async def test_no_clone_loses_an_entry_and_none_returns_to_the_remote(pair, machine, hub, seed):
    run, machines = Run(seed, hub), [*pair, await machine("third")]
    await machines[2].store.pull()
    actions = {run.append: 6, run.fork: 3, run.switch: 2, run.merge: 2, run.sync: 10}
    actions |= {run.redact: 1.5, run.purge: 1.5, run.publish: 3, run.accept: 1}
    for action in run.random.choices(list(actions), list(actions.values()), k=60):
        each = run.random.choice(machines)
        await each.session.checkout(
            each.git("branch", "--show-current") or "main"
        )  # Off a purged one.
        await action(each)
        run.check(each)

    for each in machines * 3:
        for action in (run.publish, run.accept, run.publish):
            await action(each)
            run.check(each)
    for each in machines * 2:
        await each.store.sync()
        run.check(each)
    assert len({each.git("for-each-ref", "refs/heads") for each in machines}) == 1
    for each in machines:
        # What others had added under a purged name waits for a purge of its own.
        is_waiting = any(e.remaining for e in (await each.store.push(redacted=True)).erasures)
        left = [e for e in await each.store.erasures() if e.state != "done"]
        left = [
            e for e in left if not (is_waiting and {x.place for x in e.leftovers} == {"remote"})
        ]
        assert left == [], (each.path.name, left)
