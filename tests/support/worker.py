"""A process that works on a store until it is done or killed: `worker.py JOB PATH LABEL [N]`.

It prints a step's name before it begins, so each name acknowledges the step before it.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from apeira import SessionError, create_agent, create_session, entry, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import git_storage
from apeira_gitstore.repo import packs
from apeira_gitstore.transcripts.import_plan import recognise
from apeira_gitstore.transcripts.importing import import_files

job, path, label = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
store = git_storage(path, bare=path.suffix == ".git")
session = create_session(store, "main")


async def append(step, to=session):
    await to.storage.append(
        *(entry("input", user(f"{step} {verb}")) for verb in ("asks", "answers"))
    )


members = [create_session(store.conversation(name), "main") for name in "abc"]


async def group(step):
    await asyncio.gather(*(append(step, each) for each in members))


async def fork(step):
    await session.fork(step, from_="long" if int(step.split("-")[1]) % 2 else "main")


async def rebase(step):
    await append(step)
    await session.rebase("long", "main")


async def pull(step):
    await append(f"far-{step}", create_session(git_storage(path.with_name("hub.git")), "main"))
    await append(step)
    await store.pull()


async def bring_in(step):
    file = path.with_name(f"{step}.jsonl")
    file.write_text(json.dumps({"messages": [{"role": "user", "content": step}] * 5}))
    await import_files(store, recognise([file]))


async def maintain(step):
    """Every append merges packs, and every fifth has Git pack them."""
    packs._PACKS_IN_A_TIER = 2
    await append(step)
    if step.endswith(("-3", "-8")):
        with suppress(SessionError):  # The `git gc` of a killed worker may be running still.
            await store.gc()


async def turn(step):
    """One that lasts until a line arrives, or dies in its tool."""

    def wait():
        print("in the tool", flush=True)
        if not sys.stdin.readline():
            os.kill(os.getpid(), signal.SIGKILL)

    runner = scripted(tool_call("wait"), f"{step} ends")
    agent = create_agent(runner=runner, storage=session.storage, tools=[tool(wait)])
    await run(agent, user(f"{step} begins"))


async def main():
    for number in range(int(sys.argv[4])) if sys.argv[4:] else count():
        print(f"{label}-{number}", flush=True)
        await globals()[job](f"{label}-{number}")


asyncio.run(main())
