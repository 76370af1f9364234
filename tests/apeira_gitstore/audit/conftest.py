import json

import pytest

from apeira import Usage, create_agent, run, tool, user
from apeira.testing import scripted, tool_call
from support import apeira


@tool
def get_weather(city: str):
    """The weather now."""
    return {"celsius": 14, "sky": "rain"}


@pytest.fixture
async def trip(repo, on_git):
    """main: a turn with a tool, then one that fails. rainy: the first, then one of its own."""
    session = on_git(repo)
    call = {**tool_call("get_weather"), "arguments": json.dumps({"city": "Tromsø"})}
    runner = scripted(
        [call, Usage(20, 3)],
        ["It is **14 °C**. <b>Bring</b> &#27;[2J a coat.", Usage(30, 5)],
        ["Visit a museum.", Usage(40, 4)],
        ValueError("no luck"),
    )
    agent = create_agent(
        runner=runner,
        instructions=lambda state: f"Plan for {state.get('sky', 'any')} weather.",
        storage=session.storage,
        plugins=[session.plugin],
        tools=[get_weather],
    )
    await run(agent, user("What is the weather?"))
    await session.fork("rainy")
    agent.state.update({"sky": "wet"})
    await run(agent, user("What if it rains?"))
    await session.checkout("main")
    with pytest.raises(ValueError, match="no luck"):
        await run(agent, user("Add a dinner."))
    return session


@pytest.fixture
def cli(repo):
    return lambda *args, **options: apeira("-C", repo, *args, **options)


@pytest.fixture
def as_json(cli):
    return lambda *args, **options: json.loads(cli(*args, "--json", **options).stdout)
