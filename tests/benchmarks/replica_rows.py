"""`remote_storage` over HTTP, with 20 ms of delay for each request."""

import asyncio
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import apeira
from apeira.testing import scripted
from apeira_gitstore import remote_storage
from bench import Row, alternating, command, timed
from contestants import text

sys.path.append(str(Path(__file__).parents[1]))
from support.git_server import PASSWORD, USER, GitServer


async def turn(store, name):
    """One request of a server, with a session and an agent of its own."""
    session = apeira.create_session(store.conversation(name), "main")
    storage, plugins = session.storage, [session.plugin]
    agent = apeira.create_agent(runner=scripted(text()), storage=storage, plugins=plugins)
    await apeira.run(agent, apeira.user(text()))


class Host:
    def __init__(self, bench):
        (folder := bench.place()).mkdir()
        self.folder, self._server = folder, GitServer(folder, delay=0.02)

    def url(self, name):
        return f"{self._server.url}/{name}".replace("://", f"://{USER}:{PASSWORD}@")

    async def repository(self, name, conversations=0):
        """Make one with so many conversations, which all have the same two refs' commits."""
        await command("git", "init", "-q", "--bare", path := self.folder / name)
        await command("git", "-C", path, "config", "receive.autogc", "false")
        async with remote_storage(self.url(name), cache=self.folder / "cache") as store:
            await turn(store, f"{name}/chat")
        refs = subprocess.check_output(["git", "-C", path, "show-ref"], text=True).splitlines()
        copies = (
            e.replace("chat", f"c{n}") for n in range(conversations) for e in refs if "chat" in e
        )
        (path / "packed-refs").write_text("".join(f"{each}\n" for each in copies))
        await command("git", "-C", path, "pack-refs", "--all")
        return self.url(name)

    def close(self):
        self._server.close()


async def plain_git(bench, url):
    """Return a measure of one `git fetch`, and two `git push`es of a new commit."""
    await command("git", "init", "-q", clone := bench.place())
    git, numbers = (
        ["git", "-C", clone, "-c", "user.name=t", "-c", "user.email=t@t.invalid"],
        count(),
    )

    async def measure():
        took = await timed(command(*git, "fetch", "-q", url, "+refs/heads/plain*:refs/r/plain*"))
        for _ in range(2):
            (clone / str(next(numbers))).write_text(text())
            await command(*git, "add", ".")
            await command(*git, "commit", "-qm", "A message")
            took += await timed(command(*git, "push", "-q", url, "HEAD:refs/heads/plain"))
        return took

    return measure


async def replicas(bench):
    async def turns_a_second(conversations):
        async def converse(number):
            for _ in range(4):
                await turn(store, f"c{number}")

        start = time.perf_counter()
        await asyncio.gather(*map(converse, range(conversations)))
        return 4 * conversations / (time.perf_counter() - start)

    with closing(Host(bench)) as host:
        store = remote_storage(url := await host.repository("one"), cache=bench.place())
        ours, git = lambda: timed(turn(store, "one/chat")), await plain_git(bench, url)
        took = await alternating(15, ours=ours, git=git)
        against = "A `git fetch` and two `git push`es"
        yield Row("A turn on a remote", took["ours"], against, took["git"], 1.3)

        await turns_a_second(50)
        rates = await alternating(3, many=lambda: turns_a_second(50), one=lambda: turns_a_second(1))
        work = "Turns a second, 50 conversations at once"
        yield Row(work, rates["many"], "one", rates["one"], 10, "", more_is_better=True)

        for size in (5000, 50_000):
            crowded = remote_storage(await host.repository(f"r{size}", size), cache=bench.place())
            measure = lambda s=crowded, n=size: timed(turn(s, f"r{n}/chat"))  # noqa: E731
            took = await alternating(7, many=measure, few=ours)
            yield Row(
                f"A turn among {size:,} in one repository", took["many"], "among 50", took["few"]
            )


async def tenants(bench):
    def in_rotation(store, size):
        numbers = count()
        return lambda: timed(turn(store, f"t{next(numbers) % size}/chat"))

    with closing(Host(bench)) as host:
        await host.repository("t", 50)
        for number in range(1000):
            await command("cp", "-r", host.folder / "t", host.folder / f"t{number}")
        stores = [
            remote_storage(lambda name: host.url(name.split("/")[0]), cache=bench.place())
            for _ in range(2)
        ]
        many, few = in_rotation(stores[0], 100), in_rotation(stores[1], 1)
        await alternating(100, many=many)  # A first turn also creates the conversation.
        took = await alternating(40, many=many, few=few)
    work = "A turn among 50,000, in 1,000 repositories, not in the cache"
    yield Row(work, took["many"], "among 50, in the cache", took["few"], 1.1)


GROUPS = [replicas, tenants]
