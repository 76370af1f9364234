from itertools import count

import pytest

from apeira import create_agent, create_session, run, user
from apeira_gitstore import audit, git_storage
from apeira_gitstore.transcripts.import_plan import recognise
from apeira_gitstore.transcripts.importing import import_files
from support import outline
from support.coding_agents import what_apeira_sends
from support.session_files import write_lines


class Store:
    def __init__(self, path):
        self.path = path
        self.store = git_storage(path, bare=True)
        self.session = create_session(self.store)

    async def take(self, *paths):
        return await import_files(self.store, recognise(paths))

    async def entries(self):
        return {name: await self.session.path(name) for name in await self.session.refs()}

    async def outlines(self):
        """By the last part of each branch's name."""
        names = await self.session.refs()
        return {
            name.split("/")[-1]: outline(await self.session.build_input(name)) for name in names
        }

    async def info(self):
        [info] = [each for each in await self.store.conversations() if "parent" not in each.meta]
        return info

    async def conversation(self):
        return self.store.conversation((await self.info()).name)

    async def active(self):
        return outline(await create_session(await self.conversation()).build_input())

    async def sends(self):
        """The texts that a model would get before the next prompt."""
        return [text for _, text in await what_apeira_sends(await self.conversation(), "?")][:-1]

    async def totals(self):
        return (await audit.stats(self.store)).total

    async def go_on(self, runner):
        for name in await self.session.refs():
            await self.session.checkout(name)
            agent = create_agent(runner=runner, storage=self.session.storage)
            assert (await run(agent, user("Go on"))).text == "ok"


@pytest.fixture
def new_store(tmp_path):
    numbers = count()
    return lambda: Store(tmp_path / f"store-{next(numbers)}")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def write(tmp_path):
    return lambda lines, name="session.jsonl": write_lines(tmp_path / name, lines)
