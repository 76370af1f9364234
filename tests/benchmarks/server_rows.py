"""What a server with many conversations does. Each function yields rows of the table."""

import asyncio
import shutil
import subprocess
import time
from functools import partial

import apeira
from apeira_gitstore import audit, git_storage
from bench import Row, alternating, command, in_new_process, timed
from contestants import (
    Apeira,
    ApeiraFirstPage,
    ApeiraLastPage,
    ApeiraWorktree,
    SQLiteSession,
    messages,
)

SDK = "`Runner.run` on `SQLiteSession`"


async def whole_turns(bench):
    from agent_turns import ApeiraAgent, ApeiraRequest, SdkAgent, counting_syncs

    for size, limit in ((20, 1.5), (200, 0.9), (1000, 0.35), (10_000, 0.07)):
        ours = partial(bench.history, ApeiraWorktree, size)
        samples = {}
        for _ in range(5 if size <= 200 else 1):  # Afresh, since each turn makes it longer.
            agents = {"": ApeiraAgent(await ours())}
            if size >= 1000:
                agents[", a new agent each time"] = ApeiraRequest(await ours())
            if size == 10_000:
                agents[", with `compact()`"] = ApeiraAgent(await ours(), [apeira.compact()])
            agents["sdk"] = SdkAgent(await bench.history(SQLiteSession, size))
            measures = {name: lambda a=agent: timed(a.turn()) for name, agent in agents.items()}
            await alternating(2, **measures)
            for name, took in (await alternating(6 if size <= 200 else 30, **measures)).items():
                samples.setdefault(name, []).extend(took)
            for agent in agents.values():
                await agent.close()
        sdk = samples.pop("sdk")
        for words, took in samples.items():
            target = {10_000: 0.15}.get(size) if "new" in words else limit
            yield Row(f"`run()` at {size:,}{words}", took, SDK, sdk, target)
    await (agent := ApeiraAgent(bench.place())).turn()
    with counting_syncs() as syncs:
        await agent.turn()
    yield Row("Syncs in that turn", [len(syncs)], "its appends", [2], unit="")


async def at_once(bench):
    from agent_turns import converse, counting_syncs, sdk_sessions

    async def turns_a_second(kind):
        sessions, start = sdk_sessions(kind, bench.place(), 50), time.perf_counter()
        with counting_syncs() as calls:
            await asyncio.gather(*(converse(each, 20) for each in sessions))
        syncs[kind] = [len(calls) / 1000]
        return 1000 / (time.perf_counter() - start)

    syncs = {}
    rates = await alternating(5, **{k: partial(turns_a_second, k) for k in ("git", "sqlite")})
    work = "Turns a second, 50 `GitSession`s at once"
    yield Row(work, rates["git"], "`SQLiteSession`", rates["sqlite"], 1, "", more_is_better=True)
    yield Row("Syncs in each of those turns", syncs["git"], "its appends", [2], unit="")


async def appender(store):
    session = apeira.create_session(store.conversation("chat-0"), "main")

    def append():
        return timed(session.storage.append(*[apeira.entry("input", each) for each in messages(2)]))

    await append()
    return append


async def add_remote(bench, path, name="origin"):
    await command("git", "init", "-q", "--bare", hub := bench.place())
    await command("git", "-C", path, "remote", "add", name, hub)


async def beside_long_work(bench):
    store = git_storage(path := await bench.crowd(3000))
    await add_remote(bench, path)
    append = await appender(store)
    idle = [await append() for _ in range(200)]
    jobs = {
        "`verify`": store.verify,
        "`grep`": partial(audit.search, store, "needle"),
        "a first sync": store.sync,
        "a purge": partial(store.purge, "chat-7"),
    }
    for name, job in jobs.items():
        running, took = asyncio.ensure_future(job()), []
        while not running.done():
            took.append(await append())
            await asyncio.sleep(0.01)
        running.result()
        yield Row(
            f"Longest append during {name}, among 3,000", [max(took)], "an idle one", idle, 30
        )


async def pages(bench):
    async def last_page(path):
        cost = await in_new_process(ApeiraLastPage, path)
        assert cost["entries"] == 20
        return cost["seconds"] * 1000

    paths = {str(size): await bench.history(Apeira, size) for size in (100_000, 100)}
    long, short = (
        await alternating(15, **{k: partial(last_page, v) for k, v in paths.items()})
    ).values()
    yield Row("New process reads the last 20 of 100,000", long, "of 100", short, 2)

    async def first_page(store, append):
        await append()
        return await timed(store.conversations(limit=20))

    async def first_page_in_new_process(path):
        return (await in_new_process(ApeiraFirstPage, path))["seconds"] * 1000

    measures, first, new_processes = {}, {}, {}
    for size in (10_000, 100):
        store = git_storage(path := await bench.crowd(size))
        first[size] = [await timed(store.conversations(limit=20))]
        new_processes[str(size)] = partial(first_page_in_new_process, path)
        measures[str(size)] = partial(first_page, store, await appender(store))
    many, few = (await alternating(600, **measures)).values()
    yield Row("First page of `conversations()` among 10,000", many, "among 100", few, 3)
    yield Row("The slowest of those", [max(many)], "among 100", [max(few)])
    many, few = (await alternating(15, **new_processes)).values()
    yield Row("The first one in a process", many, "among 100", few, 2)
    yield Row("The first one ever, with no catalog", first[10_000], "among 100", first[100])


async def purges(bench):
    def purging(store, count, numbers):
        return lambda: timed(store.purge(*(f"chat-{next(numbers)}" for _ in range(count))))

    large, small = [git_storage(await bench.crowd(size)) for size in (5000, 500)]
    numbers = iter(range(5000))
    took = await alternating(
        5,
        one=purging(large, 1, numbers),
        hundred=purging(large, 100, numbers),
        small=purging(small, 1, iter(range(500))),
    )
    yield Row("Purge one conversation among 5,000", took["one"], "among 500", took["small"], 3)
    yield Row("Purge 100 of them in one call", took["hundred"], "one", took["one"], 3)


async def first_pushes(bench):
    async def push(is_ours):
        await add_remote(bench, path := await bench.crowd(2500))
        stock = partial(command, "git", "-C", path, "push", "-q", "--no-verify", "--all", "origin")
        return await timed(git_storage(path).push() if is_ours else stock())

    took = await alternating(3, ours=partial(push, True), git=partial(push, False))
    yield Row("First push of 2,500 conversations", took["ours"], "`git push --all`", took["git"], 3)


async def idle_syncs(bench):
    async def synced_store(size, has_titles):
        await add_remote(bench, path := await bench.crowd(size))
        store = git_storage(path)
        if has_titles:
            for number in range(size):
                await store.conversation(f"chat-{number}").update_info(title=f"Chat {number}")
        await store.push()
        return store

    for has_titles, words in ((False, ""), (True, " with titles")):
        store = await synced_store(5000, has_titles)
        fetch = partial(command, "git", "-C", store.path, "fetch", "-q", "--no-auto-maintenance")
        took = await alternating(
            15, ours=lambda s=store: timed(s.sync()), git=lambda f=fetch: timed(f())
        )
        yield Row(
            f"Idle sync of 5,000 conversations{words}", took["ours"], "`git fetch`", took["git"], 3
        )

    purged = await synced_store(500, has_titles=False)
    for number in range(30):
        await purged.purge(f"chat-{number}")
    await purged.push(redacted=True)
    stores = {"purged": purged, "plain": await synced_store(500, has_titles=False)}
    took = await alternating(15, **{k: lambda s=e: timed(s.sync()) for k, e in stores.items()})
    yield Row("Idle sync of 500 after 30 purges", took["purged"], "before them", took["plain"], 1.5)

    chats = {"many": store, "few": await synced_store(50, has_titles=True)}
    syncs = {k: lambda s=each: timed(s.conversation("chat-7").sync()) for k, each in chats.items()}
    took = await alternating(15, **syncs)
    yield Row("Idle sync of one conversation among 5,000", took["many"], "among 50", took["few"])


async def merged_history(bench, merges):
    """A clone of a branch that adds an entry and merges one from a side branch, over and over."""
    store = Apeira(path := bench.place())
    await store.add(messages(1))
    added = {}
    for name in ("own", "side"):
        await store.session.fork(name, "main")
        await store.add(messages(merges))
        log = ["git", "-C", path, "log", "--reverse", "--raw", "--no-abbrev", "--format=%H"]
        words = subprocess.check_output([*log, f"main..{name}"], text=True).split()
        added[name] = zip(words[::7], words[4::7], words[6::7], strict=True)
    start = "commit refs/heads/merged\ncommitter t <t@t.invalid> 1700000000 +0000\ndata 0\n"
    script = "reset refs/heads/merged\nfrom refs/heads/main\n\n" + "".join(
        f"{start}M 100644 {blob} {file}\n\n{start}merge {commit}\nM 100644 {theirs} {its_file}\n\n"
        for (_, blob, file), (commit, theirs, its_file) in zip(*added.values(), strict=True)
    )
    subprocess.run(["git", "-C", path, "fast-import", "--quiet"], input=script.encode(), check=True)
    await command(
        "git", "clone", "-q", "--bare", "--no-local", "-b", "merged", path, clone := bench.place()
    )
    return clone


async def merges(bench):
    async def cold_read(clone, count):
        shutil.rmtree(clone / "apeira", ignore_errors=True)
        cost = await in_new_process(Apeira, clone)
        assert cost["entries"] == 2 * count + 1
        return cost["seconds"] * 1000

    reads = {str(n): partial(cold_read, await merged_history(bench, n), n) for n in (3000, 300)}
    many, few = (await alternating(5, **reads)).values()
    yield Row("Cold read after 3,000 merges", many, "after 300", few, 15)


GROUPS = [whole_turns, at_once, beside_long_work, pages, purges, first_pushes, idle_syncs, merges]
