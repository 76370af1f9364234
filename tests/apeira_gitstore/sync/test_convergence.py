"""Three clones act at random, with our commands and Git's, and end the same."""

import random

import pytest

from support import assert_healthy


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
        machine.git("push", "origin", branch)

    async def gc(self, machine, branch):
        machine.git("gc", "--quiet")


@pytest.mark.both_transports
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
        assert each.git("fsck", "--strict", "--no-dangling") == ""
        each.git("prune")
        assert_healthy(each.path)
