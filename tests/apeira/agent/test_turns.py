import asyncio

import pytest

from apeira import (
    AbortError,
    RunnerResult,
    Usage,
    assistant,
    create_agent,
    mem,
    none,
    run,
    step_count,
    to_agent_input,
    tool,
    user,
)
from apeira.core.repair import INTERRUPTED
from apeira.testing import scripted, tool_call
from support import ListStorage, event_types, outline, raises
from support.gate import Gate


async def history(agent):
    return outline(to_agent_input(await agent.storage.read()))


@tool
def add(a: int, b: int):
    return a + b


async def test_a_turn_streams_its_events_and_saves_only_its_milestones():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}
    agent = create_agent(runner=scripted([thought, tool_call("add", a=2, b=3)], "5"), tools=[add])
    events = [event async for event in run(agent, user("Add."))]
    assert [event.type for event in events] == [
        *("turn.queued", "turn.start", "step.start"),
        *("reasoning.start", "reasoning.delta", "reasoning.done"),
        *("tool-call.start", "tool-call.delta", "tool-call.done", "tool-result.done", "step.done"),
        *("step.start", "text.start", "text.delta", "text.done", "step.done", "turn.done"),
    ]
    assert len({event.turn_id for event in events}) == 1
    assert event_types(await agent.storage.read()) == ["turn.queued", "turn.start", "turn.done"]


async def test_the_result_sums_usage_over_steps():
    runner = scripted([tool_call("add", a=2, b=3), Usage(10, 1)], ["It is 5.", Usage(20, 2)])
    result = await run(create_agent(runner=runner, tools=[add]), user("Add."))
    assert (result.text, result.usage, result.last_usage) == (
        "It is 5.",
        Usage(30, 3),
        Usage(20, 2),
    )
    assert outline(result.output)[:2] == ["function_call: add", "function_call_output: 5"]


async def test_any_async_function_is_a_runner():
    async def echo(context):
        return RunnerResult([assistant(f"{context.instructions} {len(context.input)}")])

    agent = create_agent(instructions="Seen:", runner=echo)
    await run(agent, user("a"))
    assert (await run(agent, user("b"))).text == "Seen: 3"


async def test_history_is_written_ahead_of_the_model_and_of_each_tool():
    seen = []

    async def model(request):
        seen.append(await history(agent))
        return [tool_call("slow"), tool_call("add", a=1, b=1)]

    @tool
    async def slow():
        await added.wait()
        seen.append(await history(agent))

    added = asyncio.Event()
    agent = create_agent(runner=scripted(model, "done"), tools=[slow, add])
    agent.subscribe("apeira", lambda event: event.type == "tool-result.done" and added.set())
    await run(agent, user("go"))
    assert seen == [
        ["user: go"],
        ["user: go", "function_call: slow", "function_call: add", "function_call_output: 2"],
    ]


async def test_parallel_calls_run_at_the_same_time():
    barrier = asyncio.Barrier(3)

    @tool
    async def meet():
        await asyncio.wait_for(barrier.wait(), 10)
        return "met"

    runner = scripted([tool_call("meet") for _ in range(3)], "done")
    result = await run(create_agent(runner=runner, tools=[meet]), user("go"))
    assert outline(result.output).count("function_call_output: met") == 3


async def test_faulty_calls_give_the_model_errors_and_the_turn_goes_on():
    @tool
    def huge():
        return "x" * 33 * 2**20

    runner = scripted([tool_call("nope"), tool_call("add", a="x"), tool_call("huge")], "sorry")
    assert (await run(create_agent(runner=runner, tools=[add, huge]), user("go"))).text == "sorry"
    unknown, invalid, oversize = (item["output"] for item in runner.requests[1].input[-3:])
    assert "no tool 'nope'" in unknown
    assert "invalid arguments" in invalid
    assert "32 MiB" in oversize


@pytest.mark.parametrize(
    ("stop_when", "steps"), [(None, 20), (step_count(2), 2), (step_count(25), 25)]
)
async def test_the_loop_stops_with_every_call_answered(stop_when, steps):
    runner = scripted(*(tool_call("add", a=1, b=1) for _ in range(30)), stop_when=stop_when)
    result = await run(create_agent(runner=runner, tools=[add]), user("go"))
    assert (len(runner.requests), len(result.output)) == (steps, steps * 2)
    assert result.stop_reason == "stop_when"


async def test_runs_take_turns():
    agent = create_agent(runner=scripted("a1", "a2"))
    results = await asyncio.gather(
        run(agent, user("u1")), asyncio.create_task(run(agent, user("u2")))
    )
    assert sorted(result.text for result in results) == ["a1", "a2"]
    assert [line[0] for line in await history(agent)] == list("uaua")


async def test_send_joins_the_turn_under_way():
    gate = Gate("a1")
    agent = create_agent(runner=scripted(gate, "a2"))
    first = agent.send(user("u1"))
    await gate.reached()
    assert agent.send(user("u2")) == first
    gate.open()
    await agent.wait()
    assert await history(agent) == ["user: u1", "assistant: a1", "user: u2", "assistant: a2"]
    saved = event_types(await agent.storage.read())
    assert saved[2:] == ["turn.input_queued", "turn.input_drained", "turn.done"]


async def test_queued_input_reaches_the_model_at_the_next_step():
    @tool
    async def chatty():
        agent.send(user("also this"))
        return "ok"

    runner = scripted(tool_call("chatty"), "done")
    agent = create_agent(runner=runner, tools=[chatty])
    await run(agent, user("go"))
    assert outline(runner.requests[1].input)[-2:] == ["function_call_output: ok", "user: also this"]


async def test_input_sent_as_a_turn_ends_starts_another():
    agent = create_agent(runner=scripted("a1", "a2"))
    stop = agent.subscribe(
        "apeira", lambda e: e.type == "turn.done" and (stop(), agent.send(user("u2")))
    )
    agent.send(user("u1"))
    await agent.wait()
    assert await history(agent) == ["user: u1", "assistant: a1", "user: u2", "assistant: a2"]


async def test_input_that_a_killed_process_left_queued_is_taken_up():
    gate = Gate("never")
    dying = create_agent(runner=scripted(gate))
    dying.send(user("u1"))
    await gate.reached()
    dying.send(user("u2"))
    await dying.finish_writes()
    survivor = create_agent(runner=scripted("a1", "a2"))
    await survivor.storage.append(*await dying.storage.read())
    await dying.stop()
    await run(survivor, user("u3"))
    await run(survivor, user("u4"))
    assert [line[-2:] for line in await history(survivor)] == ["u1", "u2", "u3", "a1", "u4", "a2"]


async def test_a_failed_turn_keeps_its_prompt_and_can_be_retried(caplog):
    agent = create_agent(runner=scripted(RuntimeError("down"), RuntimeError("still"), "up"))
    with pytest.raises(RuntimeError, match="down"):
        await run(agent, user("go"))
    assert caplog.text == ""
    assert [event.type async for event in run(agent)][-1] == "turn.failed"
    assert "still" in caplog.text
    await run(agent)
    assert await history(agent) == ["user: go", "assistant: up"]


@pytest.mark.parametrize("how", ["abort", "interrupt"])
async def test_an_aborted_turn_loses_nothing_and_can_be_continued(how):
    gate = Gate("never")
    runner = scripted(tool_call("hang"), "next")
    agent = create_agent(runner=runner, tools=[gate.as_tool("hang")])
    turn = asyncio.create_task(run(agent, user("go")))
    await gate.reached()
    agent.send(user("queued"))
    getattr(agent, how)()
    with pytest.raises(AbortError):
        await turn
    kinds = [line.split(":")[0] for line in await history(agent)]
    assert kinds == [
        "user",
        "function_call",
        *(["developer"] if how == "interrupt" else []),
        "user",
    ]
    await run(agent)
    assert runner.requests[1].input[2]["output"] == INTERRUPTED


@pytest.mark.parametrize("iterate", [False, True])
async def test_cancelling_a_run_aborts_its_turn(iterate):
    async def consume():
        return [event async for event in run(agent, user("go"))]

    gate = Gate("never")
    agent = create_agent(runner=scripted(gate))
    task = asyncio.create_task(consume() if iterate else run(agent, user("go")))
    await gate.reached()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert event_types(await agent.storage.read())[-1] == "turn.aborted"


async def test_cancelling_a_waiting_run_spares_the_running_one_and_keeps_its_input():
    gate = Gate("a1")
    agent = create_agent(runner=scripted(gate))
    agent.send(user("u1"))
    await gate.reached()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run(agent, user("u2")), 0.01)
    gate.open()
    await agent.wait()
    assert await history(agent) == ["user: u1", "assistant: a1", "user: u2"]


async def test_stop_stores_what_was_sent():
    agent = create_agent(runner=scripted())
    agent.send(user("u1"))
    agent.send(user("u2"))
    await agent.stop()
    assert await history(agent) == ["user: u1", "user: u2"]


async def test_reset_drops_queued_input_and_starts_again(session):
    gate = Gate("never")
    agent = create_agent(
        runner=scripted(gate, "fresh"),
        storage=session.storage,
        initial_input=[user("seed")],
        initial_state={"n": 0},
    )
    agent.send(user("old"))
    await gate.reached()
    agent.state.set({"n": 1})
    agent.send(user("queued"))
    waiting = asyncio.create_task(run(agent, user("waiting")))
    await asyncio.sleep(0)
    await agent.reset()
    with pytest.raises(AbortError):
        await waiting
    assert agent.state.get() == await session.build_state() == {"n": 0}
    await run(agent, user("new"))
    assert await history(agent) == ["user: seed", "user: new", "assistant: fresh"]
    assert event_types(await session.path())[0] == "agent.reset"
    assert await session.build_input("main") == [user("seed"), user("old")]


async def test_initial_input_seeds_only_a_history_without_input():
    storage = mem()
    for seed in ("first", "second"):
        agent = create_agent(runner=scripted(), storage=storage, initial_input=[user(seed)])
        await asyncio.gather(agent.init(), agent.init())
    assert await history(agent) == ["user: first"]


async def test_with_no_storage_each_turn_starts_from_the_initial_input():
    runner = scripted(tool_call("add", a=1, b=1), "a1", "a2")
    agent = create_agent(runner=runner, storage=none(), tools=[add], initial_input=[user("seed")])
    await run(agent, user("u1"))
    await run(agent, user("u2"))
    assert [len(request.input) for request in runner.requests] == [2, 4, 2]


async def test_no_tool_runs_whose_call_could_not_be_written():
    ran = []
    storage = ListStorage()
    storage.fails = lambda entries: any(e.data.get("type") == "function_call" for e in entries)
    effect = tool(lambda: ran.append(True), name="effect")
    agent = create_agent(
        runner=scripted(tool_call("effect"), "ok"), storage=storage, tools=[effect]
    )
    with pytest.raises(OSError, match="full"):
        await run(agent, user("go"))
    await run(agent)
    assert ran == []
    assert await history(agent) == ["user: go", "assistant: ok"]


async def test_wait_reports_sent_input_that_could_not_be_written():
    storage = ListStorage()
    storage.fails = lambda entries: True
    agent = create_agent(runner=scripted("never"), storage=storage)
    agent.send(user("go"))
    with pytest.raises(OSError, match="full"):
        await agent.wait()


async def test_bad_input_is_refused_at_once():
    agent = create_agent(runner=scripted())
    with raises("invalid_entry", r'user\("Hello"\)'):
        agent.send("Hello")
    await agent.wait()
    assert await agent.storage.read() == []


def test_a_script_may_run_each_turn_in_a_loop_of_its_own(session):
    calls = [tool_call("add", a=1, b=1), tool_call("add", a=2, b=2)]
    runner = scripted(calls, "a1", calls, "a2")
    agent = create_agent(runner=runner, storage=session.storage, tools=[add])
    assert [asyncio.run(run(agent, user("u"))).text for _ in range(2)] == ["a1", "a2"]


async def test_leaving_the_loop_aborts_at_once(session):
    agent = create_agent(
        runner=scripted(Gate("never"), Gate("never"), "a3"), storage=session.storage
    )

    async def leave_early(prompt):
        async for event in run(agent, user(prompt)):
            if event.type == "step.start":
                break

    await leave_early("u1")
    await session.fork("side")
    await leave_early("u2")
    agent.send(user("u3"))
    await agent.wait()
    assert await history(agent) == ["user: u1", "user: u2", "user: u3", "assistant: a3"]
    assert event_types(await session.path("main"))[-1] == "turn.aborted"


async def test_a_plain_tool_may_send_and_emit_from_its_thread():
    heard = asyncio.Queue()

    @tool
    def chatty():
        agent.emit("mine", "hello")
        return agent.send(user("also this"))

    agent = create_agent(runner=scripted(tool_call("chatty"), "done"), tools=[chatty])
    agent.subscribe("mine", heard.put)
    turn_id = agent.send(user("go"))
    await agent.wait()
    assert heard.get_nowait() == "hello"
    assert (await history(agent))[2:4] == [f"function_call_output: {turn_id}", "user: also this"]


async def test_going_back_does_not_bring_back_input_that_was_drained(session):
    @tool
    async def chatty():
        agent.send(user("queued"))

    runner = scripted(tool_call("chatty"), "a1", "a2")
    agent = create_agent(runner=runner, storage=session.storage, tools=[chatty])
    await run(agent, user("go"))
    [result] = [e for e in await session.path() if e.data["type"] == "function_call_output"]
    await session.fork("back", from_=result.id)
    await run(agent)
    assert user("queued") not in runner.requests[-1].input


async def test_agents_that_start_together_seed_once(reopen):
    agents = [
        create_agent(runner=scripted(), storage=reopen().storage, initial_input=[user("seed")])
        for _ in range(3)
    ]
    await asyncio.gather(*(agent.init() for agent in agents))
    assert await history(agents[0]) == ["user: seed"]
