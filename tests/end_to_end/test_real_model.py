"""Against a real model server, named by APEIRA_TEST_BASE_URL."""

import os
from typing import Literal

import pytest
from pydantic import BaseModel

import apeira
from apeira import create_agent, run, user
from support import apeira_process, assert_healthy, git, python, subjects

URL = os.environ.get("APEIRA_TEST_BASE_URL")
MODEL = os.environ.get("APEIRA_TEST_MODEL", "smol")

pytestmark = pytest.mark.skipif(not URL, reason="APEIRA_TEST_BASE_URL is not set")

TURN_WITH_A_TOOL = '''
import asyncio, sys
from typing import Literal
import apeira
from apeira_gitstore import git_storage

@apeira.tool
def get_weather(city: Literal["Paris", "Tokyo"]):
    """Get the weather in a city"""
    return {"celsius": 14}

path, api, model, url = sys.argv[1:]
session = apeira.create_session(default_ref="main", session_storage=git_storage(path))
agent = apeira.create_agent(
    instructions="You are helpful.",
    runner=getattr(apeira, api)(model=model, base_url=url),
    storage=session.storage,
    plugins=[session.plugin],
    tools=[get_weather],
)
result = asyncio.run(apeira.run(agent, apeira.user("What is the weather in Paris?")))
assert result.usage.input_tokens > result.last_usage.input_tokens > 0
'''


def chat(folder, api, prompt, **options):
    settings = ("--model", MODEL, "--base-url", URL, "--api", api)
    return apeira_process("-C", folder, "chat", *settings, prompt, **options)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param("responses", "chat", marks=pytest.mark.full),
        ("chat", "messages"),
        ("messages", "responses"),
    ],
)
@pytest.mark.slow
def test_a_conversation_survives_a_restart_a_fork_and_a_clone(repo, tmp_path, first, second):
    assert python(TURN_WITH_A_TOOL, repo, first, MODEL, URL).communicate()[1] == b""
    apeira_process("-C", repo, "fork", "experiment")
    reply = chat(repo, first, "Thank you.").stdout.split()[0]
    log = subjects(repo)
    assert log[:3] == [
        "user: What is the weather in Paris?",
        'call: get_weather({"city": "Paris"})',
        'result: get_weather → {"celsius": 14}',
    ]
    assert "14" in log[3]
    assert log[4] == "user: Thank you."
    assert log[5].startswith(f"assistant: {reply}")
    assert subjects(repo, "main") == log[:4]
    assert_healthy(repo)

    git(tmp_path, "clone", repo.as_uri(), "copy")
    chat(tmp_path / "copy", second, "Goodbye.")
    *continued, answer = subjects(tmp_path / "copy")
    assert (continued, answer.split()[0]) == ([*log, "user: Goodbye."], "assistant:")
    assert_healthy(tmp_path / "copy")


@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
@pytest.mark.slow
def test_a_context_overflow_is_explained(repo, api):
    done = chat(repo, api, "many words " * 5000, check=False)
    assert (done.returncode, "does not fit" in done.stderr) == (1, True)
    assert subjects(repo)[0].startswith("user: many words")
    assert chat(repo, api, "Hello.").stdout


class City(BaseModel):
    name: Literal["Paris", "Tokyo"]
    is_large: bool


@pytest.mark.slow
async def test_typed_output(any_api):
    agent = create_agent(runner=any_api(MODEL, base_url=URL, options={"max_tokens": 100}))
    assert isinstance((await run(agent, user("Name a city."), output_type=City)).value, City)


@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
@pytest.mark.slow
async def test_an_image_that_the_server_refuses_fails_one_prompt(api):
    agent = create_agent(runner=getattr(apeira, api)(MODEL, base_url=URL, max_retries=0))
    with pytest.raises(apeira.ModelError, match="image"):
        await run(agent, user([{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]))
    assert "attachments" in (await run(agent, user("Say hello."))).warnings[0]
