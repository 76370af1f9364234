"""Three server processes on Gitea, which are killed and lose their caches and their remote."""

import asyncio
import json
import random
import shutil
import sys
import time
from collections import Counter, defaultdict
from itertools import count
from subprocess import PIPE

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import PROJECT, git

pytestmark = pytest.mark.slow

ACTIONS = {
    "agent": ["say"] * 4 + ["refund", "refund", "approve", "approve", "edit", "fork", "switch"],
    "graph": ["say"],
}


class Server:
    def __init__(self, *arguments):
        self.cache, self._arguments, self._ids = arguments[1], arguments, count()

    async def start(self):
        script = PROJECT / "tests/support/replica_server.py"
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, script, *self._arguments, stdin=PIPE, stdout=PIPE
        )
        self._waiting = {}
        self._reading = asyncio.create_task(self._read(self._process, self._waiting))

    async def kill(self):
        self._process.kill()
        await self._reading

    async def ask(self, *args):
        if self._reading.done():
            return {"error": "killed"}
        self._waiting[id := next(self._ids)] = answer = asyncio.Future()
        self._process.stdin.write(json.dumps({"id": id, "args": args}).encode() + b"\n")
        return await answer

    async def _read(self, process, waiting):
        async for line in process.stdout:
            if line.endswith(b"\n"):
                waiting.pop((answer := json.loads(line))["id"]).set_result(answer)
        await process.wait()
        for each in waiting.values():
            each.set_result({"error": "killed"})


class Proxy:
    """The way to the host, which can be cut in the middle of anything."""

    def __init__(self, port):
        self.is_down, self._port, self._writers = False, port, set()

    async def start(self):
        self.server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        return self.server.sockets[0].getsockname()[1]

    def cut(self):
        self.is_down = True
        for each in self._writers:
            each.transport.abort()

    async def _connect(self, reader, writer):
        async def copy(source, target):
            self._writers.add(target)
            try:
                while not self.is_down and (data := await source.read(2**16)):
                    target.write(data)
            finally:
                target.close()
                self._writers.discard(target)

        there = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(copy(reader, there[1]), copy(there[0], writer), return_exceptions=True)


@pytest.mark.parametrize("kind", ["agent", pytest.param("graph", marks=pytest.mark.full)])
async def test_nothing_acknowledged_is_lost_and_no_tool_runs_twice(gitea, tmp_path, counts, kind):
    direct, chance, ledger = gitea.new_repository(), random.Random(1), tmp_path / "ledger"
    port = direct.rpartition(":")[2].partition("/")[0]
    proxy = Proxy(int(port))
    url = direct.replace(f":{port}/", f":{await proxy.start()}/")
    ledger.touch()
    servers = [Server(url, tmp_path / f"cache{n}", ledger, kind) for n in range(3)]
    for each in servers:
        await each.start()
    acknowledged, errors, numbers = defaultdict(list), Counter(), count()
    wanted, deadline = counts(quick=12, full=150), time.monotonic() + counts(quick=400, full=1500)

    def progress():
        return sum(len(texts) for name, texts in acknowledged.items() if "doomed" not in name)

    def goes_on():
        assert time.monotonic() < deadline, errors
        has_refunded = kind == "graph" or ledger.stat().st_size
        return progress() < wanted or not has_refunded

    async def request(action, name):
        text, earlier = f"{action}{next(numbers)}", acknowledged[name][:]
        answer = await chance.choice(servers).ask(action, name, text)
        if "error" in answer:
            errors[answer["error"]] += 1
            assert answer["error"] != "crash", answer
            await asyncio.sleep(0.2)
        elif action in ("say", "refund", "edit"):
            acknowledged[name].append(text)
            if name.startswith("straight"):
                assert {*earlier, text} <= {*answer["reply"].split()}
        return "error" not in answer

    async def client(name, actions):
        while goes_on():
            await request(chance.choice(actions), name)

    async def purged_client():
        while goes_on():
            await request("say", name := f"doomed{next(numbers)}")
            while not await request("purge", name):
                pass
            acknowledged[name].clear()

    async def trouble():
        for turn in count():
            # By progress and not by the clock, or on a slow machine no turn would ever finish.
            after = progress() + chance.randint(2, 4)
            while goes_on() and progress() < after:
                await asyncio.sleep(0.1)
            await asyncio.sleep(chance.random())
            server = chance.choice(servers)
            if not goes_on():
                return
            if turn % 3 == 0:
                shutil.rmtree(server.cache, ignore_errors=True)
            elif turn % 3 == 1:
                await server.kill()
                await server.start()
            else:
                proxy.cut()
                await asyncio.sleep(1)
                proxy.is_down = False

    clients = [client(f"straight{n // 2}", ["say"]) for n in range(3)]
    clients += [client("tangled", ACTIONS[kind]) for _ in range(2)]
    if kind == "agent":
        clients += [
            client("refunds", ["refund", "approve"]),
            client("refunds", ["approve", "fork"]),
        ]
    try:
        await asyncio.gather(*clients, purged_client(), trouble())
    finally:
        for each in servers:
            await each.kill()
        proxy.server.close()

    git(tmp_path, "clone", "--mirror", direct, "mirror")
    store = git_storage(tmp_path / "mirror", namespace="langgraph" if kind == "graph" else None)
    assert not [each for each in await store.names() if each.startswith("doomed")]
    for name, texts in acknowledged.items():
        entries = await store.conversation(name).read()
        stored = Counter(
            each.data["content"] for each in entries if each.data.get("role") == "user"
        )
        assert [stored[each] for each in texts] == [1] * len(texts)
        session = create_session(store.conversation(name))
        for branch in await session.refs() if kind == "agent" else ():
            turns = [e.meta["turn"] for e in await session.path(branch) if "turn" in e.meta]
            assert turns == sorted(turns, key=turns.index)
    assert max(Counter(ledger.read_text().split()).values(), default=1) == 1
    print(errors, {k: len(v) for k, v in acknowledged.items() if v}, ledger.read_text().count("\n"))
