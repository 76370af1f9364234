import asyncio
import inspect
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from apeira import (
    AbortError,
    ApeiraError,
    RunnerResult,
    Usage,
    approve,
    compact,
    create_agent,
    entry,
    jsonl,
    mem,
    reject,
    run,
    to_agent_input,
    tool,
    user,
)
from apeira.testing import scripted, tool_call
from support import PROJECT, git, outline, python, raises


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent_on(refunds):
    @tool(needs_approval=lambda amount: amount > 100)
    async def refund(order: str, amount: int = 500) -> str:
        refunds.append(order)
        return "refunded"

    def make(storage, *script, **options):
        return create_agent(
            runner=scripted(*script), storage=storage, **{"tools": [refund], **options}
        )

    return make


async def test_calls_wait_across_a_restart_and_the_others_run(reopen, agent_on, refunds):
    calls = [
        tool_call("refund", order="A"),
        tool_call("refund", order="B", amount="101"),
        tool_call("refund", order="C", amount=1),
    ]
    summariser = compact(scripted("Too soon."), context_length=1)
    result = await run(
        agent_on(reopen().storage, [*calls, Usage(9)], plugins=[summariser]), user("Refund.")
    )
    assert (result.stop_reason, result.usage, refunds) == ("approval", Usage(9), ["C"])

    later = agent_on(reopen().storage, "Done.")
    first, second = await later.pending()
    assert (await run(later)).stop_reason == "approval"
    assert (await run(later, approve(first.call_id))).stop_reason == "approval"
    assert (await run(later, reject(second.call_id, "Too old."))).text == "Done."
    assert [each["output"] for each in later.runner.requests[0].input[-3:]] == [
        *("refunded", "Error: the user rejected this call. Too old.", "refunded")
    ]
    before = await later.storage.read()
    for call_id, code in ((second.call_id, "conflict"), ("other", "not_found")):
        with raises(code):
            await run(later, approve(call_id))
    assert (refunds, await later.pending(), await later.storage.read()) == (["C", "A"], [], before)


@pytest.mark.parametrize("is_queued", [False, True])
async def test_new_input_rejects_a_waiting_call(session, agent_on, refunds, is_queued):
    def reply(request):
        if is_queued:
            agent.send(user("Never mind."))
        return tool_call("refund", order="A")

    await run(agent := agent_on(session.storage, reply, "Fine."), user("Refund."))
    if not is_queued:
        await run(agent, user("Never mind."))
    *_, result, prompt = outline(agent.runner.requests[-1].input)
    assert ("rejected" in result, prompt, refunds, await agent.pending()) == (
        True,
        "user: Never mind.",
        [],
        [],
    )


async def test_an_agent_without_the_tool_leaves_the_call_waiting(session, agent_on):
    await run(agent := agent_on(session.storage, tool_call("refund", order="A")), user("Refund."))
    [call] = await agent.pending()
    with pytest.raises(ApeiraError, match="still waits"):
        await run(agent_on(session.storage, tools=[]), approve(call.call_id))
    assert await agent.pending() == [call]


async def test_a_guard_that_fails_asks(caplog):
    for guard in (lambda arguments: arguments["missing"], lambda **values: values["n"] == 1):
        guarded = tool(lambda n: "ran", name="f", needs_approval=guard)
        assert await guarded.needs_approval('{"n": 1}')
    assert caplog.text.count("needs_approval of the tool f failed") == 1


WORKER = """
import asyncio, os, sys
from apeira import *
from apeira.testing import scripted
from apeira_gitstore import git_storage
path, call_id, ran, fate = sys.argv[1:]

@tool(needs_approval=True)
def refund(order: str):
    with open(ran, "a") as file:
        file.write(order)
    if fate == "killed":
        os.kill(os.getpid(), 9)

storage = jsonl(path) if path.endswith(".jsonl") else create_session(git_storage(path)).storage
agent = create_agent(runner=scripted("Done."), storage=storage, tools=[refund])
asyncio.run(run(agent, approve(call_id, by="worker")))
"""


@pytest.mark.parametrize("fate", ["lives", "killed"])
@pytest.mark.parametrize("name", ["chats", "log.jsonl"])
async def test_four_workers_run_the_tool_once(tmp_path, on_git, agent_on, name, fate):
    path = tmp_path / name
    storage = jsonl(path) if path.suffix else on_git(path).storage
    await run(agent := agent_on(storage, tool_call("refund", order="A")), user("Refund."))
    [call] = await agent.pending()
    workers = [python(WORKER, path, call.call_id, tmp_path / "ran", fate) for _ in range(4)]
    errors = [each.communicate()[1] for each in workers]
    assert ((tmp_path / "ran").read_text(), sum(b"approved already" in e for e in errors)) == (
        "A",
        3,
    )
    assert await agent.pending() == []
    if not path.suffix:
        log = git(path, "log", "--format=%an: %s")
        assert "assistant: approval: requested: refund(" in log
        assert "Test User: approval: approved by worker: refund(" in log


@pytest.mark.parametrize("method", ["abort", "interrupt"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_no_tool_starts_after_an_abort(method, is_async, refunds):
    async def refund():
        refunds.append("A")

    gate = SimpleNamespace(name="gate", pre_tool_call=lambda turn, _: getattr(turn.agent, method)())
    guarded = tool(refund if is_async else lambda: refunds.append("A"), name="refund")
    agent = create_agent(runner=scripted(tool_call("refund")), tools=[guarded], plugins=[gate])
    with pytest.raises(AbortError):
        await run(agent, user("Refund."))
    assert refunds == []


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tool_that_ran_has_its_result_stored_despite_an_abort(is_async):
    def refund():
        agent.abort()
        time.sleep(0.02)
        return "refunded"

    async def refund_async():
        return refund()

    async def check(turn, call, result):
        await asyncio.sleep(0)
        return type(result)(f"{result.output}, checked")

    agent = create_agent(
        runner=scripted(tool_call("refund")),
        tools=[tool(refund_async if is_async else refund, name="refund")],
        plugins=[SimpleNamespace(name="check", post_tool_call=check)],
    )
    with pytest.raises(AbortError):
        await run(agent, user("Refund."))
    assert to_agent_input(await agent.storage.read())[-1]["output"] == "refunded, checked"


@pytest.mark.parametrize(
    "name", ["pre_tool_cal", "preToolCall", "pre_tool_calls", "before_tool_call", "pre_tool_use"]
)
def test_a_misspelt_hook_is_refused(name):
    with pytest.raises(TypeError, match="Name it `pre_tool_call`"):
        create_agent(runner=scripted(), plugins=[SimpleNamespace(name="gate", **{name: print})])


TYPED = """
from apeira import Hooks, ToolCall, ToolResult, Turn, create_agent, tool
from apeira.testing import scripted

@tool(needs_approval=True)
def double(n: int) -> int:
    return 2 * n

class Gate(Hooks):
    name = "gate"
    async def pre_tool_call(self, turn: Turn, call: ToolCall) -> ToolResult | None: ...
    def extend_instructions(self, turn: Turn) -> int: return 1

create_agent(runner=scripted(), tools=[double], plugins=[Gate()])
double("two")
"""


@pytest.mark.slow
def test_a_checker_knows_hooks_and_tools(tmp_path):
    (file := tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", file]
    errors = subprocess.run(
        command, capture_output=True, text=True, cwd=PROJECT
    ).stdout.splitlines()
    assert [each.split(":")[1] for each in errors if ": error:" in each] == ["12", "15"]
    assert list(inspect.signature(tool(lambda n: n, name="f")).parameters) == ["n"]


async def test_a_result_from_another_clone_replaces_a_rejection():
    sent, storage = [], mem()

    async def runner(context):
        sent[:] = context.input
        return RunnerResult([])

    def result(text):
        return entry("input", {"type": "function_call_output", "call_id": "c", "output": text})

    call = {"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"}
    await storage.append(entry("input", call), result("Error: the user rejected this call."))
    await run(agent := create_agent(runner=runner, storage=storage), user("One."))
    await storage.append(result("Refunded."))
    await run(agent, user("Two."))
    assert [each["output"] for each in sent if "output" in each] == ["Refunded."]


async def test_calls_wait_in_the_models_order_whichever_guard_finishes_first():
    second_is_checked = asyncio.Event()

    async def guard(order):
        if order == "A":
            await second_is_checked.wait()
        second_is_checked.set()
        return True

    @tool(needs_approval=guard)
    def refund(order: str):
        return "refunded"

    calls = [tool_call("refund", order=order) for order in "AB"]
    agent = create_agent(runner=scripted(calls), tools=[refund])
    await run(agent, user("Refund."))
    assert [each.call_id for each in await agent.pending()] == [each["call_id"] for each in calls]
