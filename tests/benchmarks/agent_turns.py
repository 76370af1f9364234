"""A whole turn of an agent whose model answers at once, on Apeira and on the OpenAI Agents SDK."""

import os
from contextlib import contextmanager

import agents
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

import apeira
from apeira.testing import scripted
from apeira_gitstore import git_storage
from apeira_gitstore.openai_agents import GitSession
from contestants import messages, text

agents.set_tracing_disabled(True)


class ApeiraAgent:
    def __init__(self, path, plugins=()):
        self.store = git_storage(path)
        self.session = apeira.create_session(self.store, "main")
        self.plugins = [self.session.plugin, *plugins]
        self.agent = self.new_agent()

    def new_agent(self):
        async def runner(context):
            return await scripted(apeira.assistant(text()))(context)

        return apeira.create_agent(
            runner=runner, storage=self.session.storage, plugins=self.plugins
        )

    async def turn(self):
        await apeira.run(self.agent, apeira.user(text()))

    async def close(self):
        await self.store.aclose()


class ApeiraRequest(ApeiraAgent):
    """Makes a session and an agent for each turn, as a web server does."""

    async def turn(self):
        self.session = apeira.create_session(self.store, "main")
        self.plugins = [self.session.plugin]
        await apeira.run(self.new_agent(), apeira.user(text()))


class InstantModel(agents.Model):
    async def get_response(self, *args, **options):
        part = ResponseOutputText(type="output_text", text=text(), annotations=[])
        reply = ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[part]
        )
        return agents.ModelResponse(output=[reply], usage=agents.Usage(), response_id=None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


class SdkAgent:
    def __init__(self, path):
        self.session = agents.SQLiteSession("chat", path / "history.db")
        self.agent = agents.Agent(name="agent", model=InstantModel())

    async def turn(self):
        await agents.Runner.run(self.agent, text(), session=self.session)

    async def close(self):
        self.session.close()


def sdk_sessions(kind, path, count):
    path.mkdir()
    if kind == "git":
        return [GitSession(f"chat-{number}", path) for number in range(count)]
    return [agents.SQLiteSession(f"chat-{number}", path / "history.db") for number in range(count)]


async def converse(session, turns):
    """Use a session as `Runner.run` does: read it, add the prompt, add the reply."""
    for _ in range(turns):
        await session.get_items()
        for item in messages(2):
            await session.add_items([item])


@contextmanager
def counting_syncs():
    calls, fsync = [], os.fsync
    os.fsync = lambda descriptor: (calls.append(descriptor), fsync(descriptor))[1]
    try:
        yield calls
    finally:
        os.fsync = fsync
