"""Three clones act at random, with our commands and Git's, and end the same."""

import random
from collections import defaultdict
from itertools import count

import pytest

from apeira import create_agent, create_session
from apeira.testing import scripted
from apeira_gitstore import audit, clone_store
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.transcripts.import_plan import recognise
from apeira_gitstore.transcripts.importing import import_files
from support import assert_healthy, git, said, say, sync
from support.session_files import exchanges, write_lines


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


class ConversationRun:
    """Conversations are known by the topic that their first message names, whatever their name."""

    def __init__(self, seed, folder):
        self.random, self.folder, self.numbers = random.Random(seed), folder, count()
        self.words = defaultdict(set)  # By topic, as are the rest.
        self.titles, self.keys = defaultdict(set), defaultdict(set)
        self.state_keys = defaultdict(set)
        self.sources = defaultdict(list)

    def word(self):
        return f"w{next(self.numbers)}"

    async def begin(self, store):
        topic = self.word()
        await say(create_session(store.conversation(f"users/{topic}"), "main"), topic)
        self.words[topic].add(topic)

    async def capture(self, store):
        """Every clone imports the same growing files."""
        topic = self.random.choice(["one", "two"])
        self.sources[topic].append(word := self.word() if self.sources[topic] else topic)
        self.words[topic] |= {word, f"{word}!"}
        lines = exchanges(*self.sources[topic], sessionId=topic)
        await import_files(store, recognise([write_lines(self.folder / f"{topic}.jsonl", lines)]))

    async def append(self, store, name, topic):
        await say(create_session(store.conversation(name)), word := self.word())
        self.words[topic].add(word)

    async def fork(self, store, name, topic):
        await create_session(store.conversation(name)).fork(self.word())

    async def switch(self, store, name, topic):
        session = create_session(store.conversation(name))
        await session.checkout(self.random.choice(list(await session.refs())))

    async def rename_branch(self, store, name, topic):
        session = create_session(store.conversation(name))
        if (branch := (await session.head()).ref) != "main":
            await session.rename(branch, self.word())

    async def describe(self, store, name, topic):
        title, key = self.word(), self.word()
        await store.conversation(name).update_info(title=title, meta={key: True})
        self.titles[topic].add(title)
        self.keys[topic].add(key)

    async def update_state(self, store, name, topic):
        session = create_session(store.conversation(name))
        options = {"storage": session.storage, "initial_state": {"initial": True}}
        async with create_agent(runner=scripted(), **options) as agent:
            agent.state.update({(key := self.word()): True})
        self.state_keys[topic].add(key)

    async def rename(self, store, name, topic):
        await store.rename(name, f"Renamed {self.word()}")

    async def exchange(self, store):
        method = self.random.choice(["push", "pull", "sync", "sync", "status"])
        report = await getattr(store, method)()
        print(" ", method, {n: e.new_name or e.action for n, e in report.branches.items()})


async def contents_of(store):
    found = {}
    for info in await store.conversations():
        session = create_session(store.conversation(info.name))
        assert (await session.head()).ref == info.active_branch
        branches = {
            name: (await said(session, name), await session.build_state(name))
            for name in await session.refs()
        }
        found[info.name] = info.title, info.meta, info.active_branch, branches
    assert sorted(found) == await store.names()
    assert sorted(found) == sorted(each.name for each in await audit.list_conversations(store))
    return found


@pytest.mark.slow
async def test_conversations_converge_whole(machine, hub, tmp_path, seed):
    run = ConversationRun(seed, tmp_path)
    stores = [(await machine(name, bare=name != "x")).store for name in "xyz"]
    on_a_store = {run.begin: 1.5, run.capture: 3, run.exchange: 12}
    actions = on_a_store | {run.append: 4, run.fork: 2, run.switch: 2, run.rename_branch: 1}
    actions |= {run.describe: 3, run.update_state: 3, run.rename: 2}
    for action in run.random.choices(list(actions), list(actions.values()), k=90):
        store = run.random.choice(stores)
        heads = git(store.path, "branch", "--format=%(refname:short)").split()
        if action in on_a_store:
            print(store.path.name, action.__name__)  # The story of a run that fails.
            await action(store)
        elif heads:
            name = name_of(run.random.choice(heads).rpartition("/")[0])
            [topic, *_] = await said(create_session(store.conversation(name)))
            print(store.path.name, action.__name__, name)
            await action(store, name, topic)
    for store in stores * 3:
        await store.sync()

    before = git(hub, "for-each-ref")
    for store in stores:
        report = await store.sync()
        assert {(e.action, e.state) for e in report.branches.values()} == {("none", "in_step")}
        assert report.info == {}
    assert git(hub, "for-each-ref") == before
    stores.append(await clone_store(hub, tmp_path / "late", bare=True))
    contents, *others = [await contents_of(store) for store in stores]
    assert others == [contents] * 3

    topics = [own["main"][0][0] for *_, own in contents.values()]
    assert sorted(topics) == sorted(run.words)
    for topic, (title, meta, _, own) in zip(topics, contents.values(), strict=True):
        assert {word for texts, _ in own.values() for word in texts} == run.words[topic]
        assert all(len(set(texts)) == len(texts) for texts, _ in own.values())
        keys = {key for _, state in own.values() for key in state}
        assert keys - {"initial"} == run.state_keys[topic]
        assert meta.keys() >= run.keys[topic]
        assert title in (run.titles[topic] or {topic})
    infos = git(hub, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/apeira/info").split()
    assert {name_of(each.removesuffix("/HEAD")) for each in infos} <= contents.keys()
