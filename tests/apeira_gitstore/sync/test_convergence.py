"""Three clones act at random, with our commands and Git's, and end the same."""

import random
from collections import defaultdict
from itertools import count

import pytest

from support import assert_healthy, git, sync


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(25 if metafunc.config.getoption("--full") else 1))


class Run:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.turns = 0
        self.said = {"main": set()}
        self.reverted = set()

    async def append(self, machine, branch):
        self.turns += 1
        await machine.say(f"q{self.turns} r{self.turns}")
        self.said[branch].add(str(self.turns))

    async def fork(self, machine, branch):
        name = f"b{len(self.said)}"
        self.said[name] = {word[1:] for word in (await machine.said()).split()}
        await machine.session.fork(name)

    async def switch(self, machine, branch):
        await machine.session.checkout(self.random.choice(list(await machine.session.refs())))

    async def remove_a_turn(self, machine, branch):
        if words := (await machine.said()).split():
            turn = self.random.choice(words)[1:]
            files = machine.git("grep", "-lE", f'"[qr]{turn}"').split()
            machine.git("rm", *files)
            machine.git("commit", "-m", "Remove a turn")
            self.reverted.add((branch, turn))

    async def ours(self, machine, branch):
        await getattr(machine.store, self.random.choice(["push", "pull", "sync"]))()

    async def stock(self, machine, branch):
        how = self.random.choice(["--rebase", "--no-rebase"])
        if machine.git("ls-remote", "origin", branch):
            machine.git("pull", how, "-Xfind-renames=100%", "origin", branch)
        if machine.git("branch", "--list", branch):
            machine.git("push", "origin", branch)
        else:  # A new clone has no branch until it writes or pulls.
            assert not await machine.said()

    async def gc(self, machine, branch):
        machine.git("gc", "--quiet")


@pytest.mark.both_transports
@pytest.mark.slow
async def test_three_clones_converge(machine, url, seed):
    run = Run(f"{seed} {url.startswith('http')}")
    machines = [await machine(name) for name in "xyz"]
    actions = {run.append: 10, run.ours: 5, run.stock: 5, run.switch: 2}
    actions |= {run.fork: 1, run.remove_a_turn: 1, run.gc: 0.5}
    for action in run.random.choices(list(actions), list(actions.values()), k=70):
        each = run.random.choice(machines)
        await action(each, (await each.session.head()).ref)
    for each in machines * 2:
        await each.store.sync()

    for branch, turns in run.said.items():
        [text] = {await each.said(branch) for each in machines}
        order = [word[1:] for word in text.split()[::2]]
        assert text == " ".join(f"q{turn} r{turn}" for turn in order)
        assert sorted(order) == sorted(t for t in turns if (branch, t) not in run.reverted)
    for each in machines:
        assert_healthy(each.path, "--no-dangling")


class BranchRun:
    """Each entry is one word, which no other entry has."""

    def __init__(self, seed, hub):
        self.random, self.hub = random.Random(seed), hub
        self.words, self.names = set(), count()
        self.removed = set()  # Words that were on a branch when someone deleted it.

    async def append(self, machine, branch):
        await machine.session.checkout(branch)
        await machine.say(word := f"w{len(self.words)}")
        await machine.session.checkout("main")
        self.words.add(word)

    async def fork(self, machine, branch):
        await machine.session.fork(name := f"b{next(self.names)}", branch, checkout=False)
        await self.append(machine, name)

    async def delete(self, machine, branch):
        self.removed |= {*(await machine.said(branch)).split()}
        await machine.session.delete(branch)

    async def delete_with_git(self, machine, branch):
        await machine.store.sync()
        if branch in await machine.branches():
            self.removed |= {*(await machine.said(branch)).split()}
            machine.git("branch", "-D", branch)

    async def delete_on_the_host(self, machine, branch):
        await machine.store.sync()
        git(self.hub, "update-ref", "-d", f"refs/heads/{branch}")

    async def rename(self, machine, branch):
        await machine.session.rename(branch, f"b{next(self.names)}")

    async def rebase(self, machine, branch):
        await machine.session.rebase(branch, "main")

    async def exchange(self, machine, branch):
        await getattr(machine.store, self.random.choice(["push", "pull", "sync"]))()


@pytest.mark.slow
async def test_deletions_renames_and_rebases_converge(pair, machine, hub, seed):
    run, machines = BranchRun(seed, hub), [*pair, await machine("third")]
    await machines[2].store.pull()
    anywhere = {run.append: 8, run.fork: 3, run.exchange: 12}
    off_main = {run.delete: 1.5, run.rename: 2, run.rebase: 2}
    off_main |= {run.delete_with_git: 0.7, run.delete_on_the_host: 0.7}
    actions = anywhere | off_main
    for action in run.random.choices(list(actions), list(actions.values()), k=70):
        each = run.random.choice(machines)
        if names := [n for n in await each.branches() if n != "main" or action in anywhere]:
            await action(each, run.random.choice(names))
    await sync(*machines * 3)

    before, texts = git(hub, "for-each-ref"), defaultdict(set)
    for each in machines:
        for name, report in (await each.store.sync()).branches.items():
            assert (report.action, report.state in ("in_step", "gone", "deleted")) == ("none", True)
            if report.state == "in_step":
                texts[name].add(await each.said(name))
    assert git(hub, "for-each-ref") == before
    for [text] in texts.values():
        assert len(set(text.split())) == len(text.split())
    visible = [await each.said(name) for each in machines for name in await each.branches()]
    assert run.words - run.removed <= set(" ".join(visible).split())
