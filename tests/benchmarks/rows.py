"""What is measured. Each function yields rows of the table."""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

from bench import (
    Row,
    alternating,
    command,
    files_in,
    in_new_process,
    megabytes,
    p99,
    peak_megabytes,
    timed,
)
from contestants import (
    AdvancedSQLiteSession,
    Apeira,
    ApeiraWorktree,
    SqliteSaver,
    SQLiteSession,
    messages,
    write_chatgpt_export,
    write_claude_session,
)

APEIRA = Path(sys.executable).with_name("apeira")
SQLITE = "`SQLiteSession`"


def append(store):
    return timed(store.add(messages(2)))


def turn(store):
    async def work(items):
        await store.read()
        await store.add(items)

    return timed(work(messages(2)))


async def warm(measure, rounds, **stores):
    measures = {name: partial(measure, store) for name, store in stores.items()}
    await alternating(2, **measures)
    samples = await alternating(rounds, **measures)
    for store in stores.values():
        await store.close()
    return samples


async def checkpoints(bench):
    took = await warm(
        turn,
        20,
        ours=Apeira(await bench.history(Apeira, 10_000)),
        saver=SqliteSaver(await bench.history(SqliteSaver, 10_000, grown=False)),
    )
    yield Row("Read and append at 10,000", took["ours"], "`SqliteSaver`", took["saver"], 1 / 20)


async def appends(bench):
    took = await warm(
        append,
        200,
        short=Apeira(await bench.history(Apeira, 100)),
        sqlite=SQLiteSession(await bench.history(SQLiteSession, 100)),
        long=Apeira(await bench.history(Apeira, 100_000)),
    )
    yield Row("Append at 100", took["short"], SQLITE, took["sqlite"], 6)
    yield Row("Append at 100,000", took["long"], "at 100", took["short"], 1.5)
    for size in (1000, 10_000):
        took = await warm(
            append,
            200,
            bare=Apeira(await bench.history(Apeira, size)),
            worktree=ApeiraWorktree(await bench.history(ApeiraWorktree, size)),
        )
        yield Row(f"Append at {size:,}, working tree", took["worktree"], "bare", took["bare"], 2)


async def cold_reads(bench):
    for size, grown in ((10_000, True), (10_000, False), (100_000, True), (100_000, False)):
        runs = await alternating(
            7,
            **{
                name: partial(in_new_process, kind, await bench.history(kind, size, grown=grown))
                for name, kind in (("ours", Apeira), ("sqlite", SQLiteSession))
            },
        )
        assert {run["entries"] for each in runs.values() for run in each} == {size}
        ours, sqlite = ([run["seconds"] * 1000 for run in each] for each in runs.values())
        yield Row(
            f"New process reads {size:,}{'' if grown else ', imported'}", ours, SQLITE, sqlite, 1
        )
        if grown:
            ours, sqlite = ([run["descriptors"] for run in each] for each in runs.values())
            yield Row(f"Open files after reading {size:,}", ours, SQLITE, sqlite, unit="files")
        if grown and size == 100_000:
            ours, sqlite = ([run["memory"] / 1e6 for run in each] for each in runs.values())
            yield Row("Peak memory reading 100,000", ours, SQLITE, sqlite, 2, "MB")


async def fresh_clones(bench):
    async def uncached(clone):
        shutil.rmtree(clone / "apeira", ignore_errors=True)
        return (await in_new_process(Apeira, clone))["seconds"] * 1000

    for size, rounds in ((10_000, 5), (100_000, 3)):
        clone = bench.place()
        await command(
            "git", "clone", "-q", "--bare", "--no-local", await bench.history(Apeira, size), clone
        )
        took = await alternating(
            rounds,
            ours=partial(uncached, clone),
            git=lambda clone=clone: timed(command("git", "-C", clone, "log", "--raw")),
        )
        yield Row(
            f"First read of a clone, {size:,}", took["ours"], "`git log --raw`", took["git"], 3
        )


async def pulls(bench):
    async def after_a_pull(far, near):
        await far.add(messages(10))
        await command("git", "-C", near.store.path, "fetch", "-q", far.store.path, "main:main")
        return await timed(near.session.head())

    measures = {}
    for name, size in (("short", 100), ("long", 100_000)):
        far, near = [Apeira(await bench.history(Apeira, size)) for _ in range(2)]
        await near.read()
        measures[name] = partial(after_a_pull, far, near)
    took = await alternating(20, **measures)
    yield Row("Take in 10 pulled entries at 100,000", took["long"], "at 100", took["short"], 1.5)


async def forks(bench):
    names = iter(range(1000))
    path = await bench.history(Apeira, 10_000)
    before, rounds = megabytes(path), 5
    took = await warm(
        lambda store: timed(store.fork(f"fork-{next(names)}")),
        rounds,
        ours=Apeira(path),
        peer=AdvancedSQLiteSession(await bench.history(AdvancedSQLiteSession, 10_000, grown=False)),
    )
    yield Row("Fork at 10,000", took["ours"], "`AdvancedSQLiteSession`", took["peer"], 1 / 20)
    each = (megabytes(path) - before) * 1000 / (rounds + 2)
    yield Row("Size of that fork", [each], "the target", [10], 1, "KB")


async def crowds(bench):
    async def open_and_append(path):
        return (await in_new_process(Apeira, path, "chat-0"))["seconds"] * 1000

    paths = {"one": await bench.crowd(1), "many": await bench.crowd(10_000)}
    for words in ("", ", after `git gc`"):
        took = await alternating(15, **{k: partial(open_and_append, v) for k, v in paths.items()})
        yield Row(
            f"Open and append among 10,000 conversations{words}",
            took["many"],
            "one",
            took["one"],
            2,
        )
        for path in paths.values():
            await command("git", "-C", path, "gc", "-q")


async def bulk(bench):
    async def add_all(kind):
        store = kind(bench.place())
        await store.read()
        took = await timed(store.add(messages(10_000)))
        await store.close()
        return took

    kinds = {"bare": Apeira, "worktree": ApeiraWorktree, "sqlite": SQLiteSession}
    took = await alternating(7, **{name: partial(add_all, kind) for name, kind in kinds.items()})
    yield Row("Bulk append of 10,000", took["bare"], SQLITE, took["sqlite"], 6)
    yield Row("Bulk append of 10,000, working tree", took["worktree"], SQLITE, took["sqlite"], 6)


async def long_run(bench):
    path, file = bench.place(), bench.place()
    took = (await warm(append, 10_000, ours=Apeira(path), sqlite=SQLiteSession(file)))["ours"]
    median, sqlite = [statistics.median(took)], [megabytes(file)]
    yield Row("p99 of 10,000 appends", [p99(took)], "their median", median, 10)
    yield Row("Slowest of 10,000 appends", [max(took)], "their median", median)
    yield Row(
        "Objects after 10,000 appends",
        [megabytes(path / "objects")],
        "SQLite file",
        sqlite,
        3,
        "MB",
    )
    yield Row(
        "Files that hold them", [len(files_in(path / "objects"))], "the target", [1000], 1, "files"
    )
    yield Row(
        "The cache beside them", [megabytes(path / "apeira")], "SQLite file", sqlite, unit="MB"
    )
    await command("git", "clone", "-q", path, clone := bench.place())
    files = [megabytes(clone / "entries")]
    yield Row("A working tree of them", files, "SQLite file", sqlite, unit="MB")
    await command(APEIRA, "-C", path, "gc")
    yield Row(
        "Objects after `apeira gc`", [megabytes(path / "objects")], "SQLite file", sqlite, 2, "MB"
    )


async def searches(bench):
    async def grep(*, cached):
        if not cached:
            shutil.rmtree(path / "apeira/cache", ignore_errors=True)
            (path / "apeira/catalog.sqlite").unlink(missing_ok=True)
        return await timed(command(APEIRA, "-C", path, "grep", "needle"))

    path = bench.place()
    for number in range(1000):
        store = Apeira(path, f"chat-{number}")
        for turn in range(5):
            await store.add(
                [{"role": "user", "content": "A needle."}] * (number == turn) + messages(2)
            )
    took = await alternating(
        7,
        cached=partial(grep, cached=True),
        first=partial(grep, cached=False),
        git=lambda: timed(command("git", "-C", path, "log", "--all", "--grep=needle")),
    )
    for name, words in (("cached", ""), ("first", ", no cache")):
        yield Row(
            f"`grep` of 1,000 conversations{words}",
            took[name],
            "`git log --all --grep`",
            took["git"],
            3,
        )


async def imports(bench):
    seconds = {}
    for size in (500, 2000):
        write_chatgpt_export(export := bench.place(), size)
        began = time.perf_counter()
        child = subprocess.Popen(
            [APEIRA, "-C", bench.place(), "import", export], stdout=-3, stderr=-3
        )
        await asyncio.sleep(0.5)  # Until it has left this process's memory behind.
        peak = 0
        while child.poll() is None:
            peak = max(peak, peak_megabytes(child.pid))
            await asyncio.sleep(0.05)
        assert child.returncode == 0
        seconds[size] = [time.perf_counter() - began]
    file = [export.stat().st_size / 1e6]
    yield Row(
        "Import of 2,000 ChatGPT conversations",
        seconds[2000],
        "500 of them",
        seconds[500],
        4.4,
        "s",
    )
    yield Row("Its peak memory", [peak], "the file", file, 5, "MB")


async def unchanged_files(bench):
    folder = bench.place()
    for number in range(1000):
        write_claude_session(folder / f"{number}.jsonl", number, turns=15)
    importing = partial(command, APEIRA, "-C", bench.place(), "import", folder)
    first = [await timed(importing())]
    again = [await timed(importing()) for _ in range(5)]
    yield Row("Import of 1,000 unchanged session files", again, "their first import", first, 0.1)


async def coding_agents(bench):
    home, project = bench.place(), bench.place()
    project.mkdir()
    # Or the hooks would go into the developer's own agents. No other group shares this process.
    for name in list(os.environ):
        if name.startswith(("APEIRA_", "CLAUDE_", "CODEX_", "GEMINI_", "PI_", "XDG_")):
            del os.environ[name]
    os.environ["HOME"] = str(home)
    sessions, store = home / ".claude/projects/p", bench.place()
    await command(APEIRA, "-C", store, "capture", "install")
    [hook] = json.loads((home / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"]

    async def held():
        took = await timed(command("sh", "-c", f"echo | {hook['command']}"))
        await asyncio.sleep(1)  # For the process that it has started.
        return took

    took = await alternating(15, hook=held, bare=lambda: timed(command(sys.executable, "-c", "")))
    yield Row("A hook holds the agent", took["hook"], "a bare Python", took["bare"], 2)
    await asyncio.sleep(12)

    async def one_more_turn(session, turns):
        write_claude_session(sessions / f"{session}.jsonl", session, 1, next(turns), project)
        return await timed(command(APEIRA, "capture"))

    sizes = {"large": 12_500, "small": 5}
    for name, turns in sizes.items():
        write_claude_session(sessions / f"{name}.jsonl", name, turns, 0, project)
    await command(APEIRA, "capture")
    size = (sessions / "large.jsonl").stat().st_size / 1e6
    took = await alternating(
        7, **{k: partial(one_more_turn, k, count(n)) for k, n in sizes.items()}
    )
    yield Row(
        f"Capture one more turn of {size:.0f} MB", took["large"], "of 5 turns", took["small"], 3
    )

    shutil.rmtree(sessions)
    for number in range(1000):
        write_claude_session(sessions / f"{number}.jsonl", number, 15, 0, project)
    await command(APEIRA, "-C", store := bench.place(), "capture")
    (file := project / "7_3.py").write_text("value_7_3_0 = compute(0)\n")
    assert b"claude-" in subprocess.check_output([APEIRA, "-C", store, "blame", file])
    took = await alternating(
        3,
        blame=lambda: timed(command(APEIRA, "-C", store, "blame", file)),
        grep=lambda: timed(command(APEIRA, "-C", store, "grep", "value_7_3_0")),
    )
    yield Row("`blame` among 1,000 sessions", took["blame"], "`grep`", took["grep"], 3)


async def start_up(bench):
    commands = {
        "asyncio": (sys.executable, "-c", "import asyncio"),
        "`import apeira`": (sys.executable, "-c", "import apeira"),
        "`apeira --help`": (APEIRA, "--help"),
    }
    took = await alternating(
        30, **{name: lambda args=args: timed(command(*args)) for name, args in commands.items()}
    )
    for name in list(commands)[1:]:
        yield Row(name, took[name], "`import asyncio`", took["asyncio"], 2)


GROUPS = [
    checkpoints,
    appends,
    cold_reads,
    fresh_clones,
    pulls,
    forks,
    crowds,
    bulk,
    long_run,
    searches,
    imports,
    unchanged_files,
    coding_agents,
    start_up,
]
