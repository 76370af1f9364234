"""Child agents: forking an agent, and using one as a tool."""

from collections.abc import Iterable
from contextlib import nullcontext

from apeira.agent.agent import Agent, create_agent
from apeira.agent.plugins import Plugin
from apeira.agent.run import run
from apeira.agent.running_turn import Instructions
from apeira.core.errors import ApeiraError, SessionError
from apeira.core.inputs import user
from apeira.core.tools import Tool, tool
from apeira.runners.contract import Runner
from apeira.storage.protocols import AgentStorage


async def fork(
    agent: Agent,
    *,
    history: bool = True,
    storage: AgentStorage | None = None,
    instructions: Instructions | None = None,
    runner: Runner | None = None,
    tools: Iterable[Tool] | None = None,
    plugins: Iterable[Plugin] | None = None,
) -> Agent:
    """Create a child agent with the parent's settings and, by default, a copy of its history."""
    if plugins is None:
        plugins = (plugin for plugin in agent.plugins if getattr(plugin, "inherited", True))
    if history:
        await agent.init()
        await agent.finish_writes()
    child = create_agent(
        runner=runner or agent.runner,
        instructions=agent.instructions if instructions is None else instructions,
        storage=storage,
        plugins=plugins,
        tools=agent.tools if tools is None else tools,
        initial_input=agent.initial_input,
        initial_state=agent.initial_state,
    )
    if history:
        if await child.storage.read():
            raise SessionError("exists", "The child's storage is not empty. Pass an empty one.")
        # Skip events: in the copy, the parent's running turn would look like one that crashed.
        entries = [each for each in await agent.storage.read() if each.type != "event"]
        await child.storage.append(*entries)
    await child.init()
    if history:
        child.state.set(agent.state.get())
    return child


def as_tool(
    agent: Agent,
    *,
    name: str = "ask_agent",
    description: str = "Give a task to another agent.",
    remember: bool = False,
) -> Tool:
    """Make a tool that runs one turn on a fork of `agent`, and returns its reply.

    With `remember`, turns run on `agent` itself, so it sees what all earlier callers have asked.
    """

    async def ask(input: str) -> str:
        context = nullcontext(agent) if remember else await fork(agent)
        async with context as child:
            result = await run(child, user(input))
        if result.stop_reason == "approval":
            raise ApeiraError("the agent has stopped, since one of its tools needs approval.")
        return result.text

    return tool(ask, name=name, description=description)
