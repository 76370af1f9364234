import json
from itertools import count

import pytest

from apeira import create_agent, create_session, run, user
from apeira_gitstore import git_storage
from apeira_gitstore.transcripts.importing import import_files, recognise
from support import outline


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
    def write(lines, name="session.jsonl"):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return file

    return write
