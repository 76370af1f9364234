import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from apeira import (
    ToolResult,
    as_tool,
    create_agent,
    entry,
    fork,
    mem,
    run,
    to_agent_input,
    tool,
    user,
)
from apeira.testing import scripted, tool_call
from support import outline, raises

HOOKS = [
    *("init", "transform_entries", "extend_instructions", "extend_tools"),
    *("prepare_step", "pre_tool_call", "post_tool_call", "on_step_finish"),
    *("on_finish", "on_turn_finish", "stop"),
]


def plugin(name="plugin", **hooks):
    return SimpleNamespace(name=name, **hooks)


@tool
def echo(text: str = "plain"):
    return text


@pytest.mark.parametrize("is_async", [False, True])
async def test_every_hook_is_called_in_order(is_async):
    called = []

    def hook(name):
        async def later(*_):
            called.append(name)

        return later if is_async else lambda *_: called.append(name)

    spy = plugin(**{name: hook(name) for name in HOOKS})
    runner = scripted(tool_call("echo"), "done")
    async with create_agent(runner=runner, plugins=[spy], tools=[echo]) as agent:
        await run(agent, user("go"))
    assert called == [*HOOKS[:8], "prepare_step", "on_step_finish", *HOOKS[8:]]


async def test_enforce_orders_plugins_and_stop_reverses_it():
    called = []

    def named(name, enforce=None):
        def note(agent):
            called.append(name)

        return plugin(name, enforce=enforce, init=note, stop=note)

    plugins = [named("d", "post"), named("b"), named("c"), named("a", "pre")]
    async with create_agent(runner=scripted(), plugins=plugins):
        pass
    assert "".join(called) == "abcddcba"


async def test_hooks_shape_the_request_but_not_the_history():
    def shout(turn, entries):
        for item in to_agent_input(entries):
            item["content"] = item["content"].upper()

    shaper = plugin(
        extend_instructions=lambda turn: "Extra.",
        extend_tools=lambda turn: [echo],
        transform_entries=shout,
        prepare_step=lambda turn, request: replace(request, options={"seed": request.number}),
    )
    runner = scripted("ok")
    agent = create_agent(instructions="Base.", runner=runner, plugins=[shaper])
    await run(agent, user("go"))
    [request] = runner.requests
    assert (request.instructions, request.tools) == ("Base.\n\nExtra.", [echo])
    assert (request.input, request.options) == ([user("GO")], {"seed": 1})
    assert to_agent_input(await agent.storage.read())[0] == user("go")


@pytest.mark.parametrize(
    ("before", "output"),
    [
        (lambda turn, call: None, "plain12"),
        (lambda turn, call: replace(call, arguments='{"text": "swapped"}'), "swapped12"),
        (lambda turn, call: ToolResult("answered"), "answered12"),
    ],
)
async def test_a_call_can_be_replaced_or_answered_and_results_pass_down_a_chain(before, output):
    def suffix(text):
        return plugin(post_tool_call=lambda turn, call, result: ToolResult(result.output + text))

    plugins = [plugin(pre_tool_call=before), suffix("1"), suffix("2")]
    agent = create_agent(runner=scripted(tool_call("echo"), "ok"), plugins=plugins, tools=[echo])
    assert (await run(agent, user("go"))).output[1]["output"] == output


async def test_a_guard_that_misbehaves_lets_no_call_through():
    ran = []
    agent = create_agent(
        runner=scripted(tool_call("effect")),
        plugins=[plugin(pre_tool_call=lambda turn, call: False)],
        tools=[tool(lambda: ran.append(True), name="effect")],
    )
    with pytest.raises(TypeError, match="pre_tool_call"):
        await run(agent, user("go"))
    assert ran == []


async def test_on_turn_finish_hears_of_failures_and_cannot_cause_one(caplog):
    ends = []
    plugins = [
        plugin(on_turn_finish=lambda turn, end: 1 / 0),
        plugin(on_turn_finish=lambda turn, end: ends.append(end.type)),
    ]
    agent = create_agent(runner=scripted("ok", ValueError()), plugins=plugins)
    await run(agent, user("1"))
    with pytest.raises(ValueError, match=r"^$"):
        await run(agent, user("2"))
    assert ends == ["turn.done", "turn.failed"]
    assert "ZeroDivisionError" in caplog.text


async def test_a_failing_listener_stops_no_other_and_async_ones_keep_order(caplog):
    heard = []

    async def slow(event):
        await asyncio.sleep(0.01 if event == 1 else 0)
        heard.append(event)
        await agent.wait()
        raise KeyError("async fault")

    agent = create_agent(runner=scripted())
    agent.subscribe("mine", lambda event: 1 / 0)
    unsubscribe = agent.subscribe("mine", slow)
    agent.emit("mine", 1)
    agent.emit("mine", 2)
    unsubscribe()
    agent.emit("mine", 3)
    await agent.wait()
    assert heard == [1, 2]
    assert "ZeroDivisionError" in caplog.text
    assert "async fault" in caplog.text


async def test_an_event_is_stored_only_when_asked():
    async with create_agent(runner=scripted()) as agent:
        agent.emit("audit", {"type": "viewed"})
        agent.emit("audit", {"type": "approved"}, save=True)
    [saved] = await agent.storage.read()
    assert (saved.data, saved.meta) == ({"type": "approved"}, {"channel": "audit"})


async def test_a_fork_has_the_settings_and_a_history_of_its_own(session):
    runner = scripted("a1", "from the child", "from the blank one")
    parent = create_agent(
        instructions="Base.",
        runner=runner,
        storage=session.storage,
        plugins=[session.plugin, plugin(extend_tools=lambda turn: [echo])],
    )
    await run(parent, user("u1"))
    parent.state.set({"n": 1})
    child, blank = await fork(parent), await fork(parent, history=False)
    await run(child, user("u2"))
    await run(blank, user("u3"))
    assert outline(runner.requests[1].input) == ["user: u1", "assistant: a1", "user: u2"]
    assert (runner.requests[1].instructions, runner.requests[1].tools) == ("Base.", [echo])
    assert runner.requests[2].input == [user("u3")]
    assert len(await session.build_input()) == 2
    await session.checkout()
    assert (parent.state.get(), child.state.get(), blank.state.get()) == ({}, {"n": 1}, {})
    with raises("exists"):
        await fork(child, storage=blank.storage)


async def test_an_agent_serves_as_a_tool():
    helper = create_agent(runner=scripted("Oslo", RuntimeError("lost")))
    runner = scripted(*(tool_call("atlas", input="Where?") for _ in range(2)), "done")
    agent = create_agent(runner=runner, tools=[as_tool(helper, name="atlas")])
    outputs = [item.get("output") for item in (await run(agent, user("go"))).output]
    assert outputs[1::2] == ["Oslo", "Error: RuntimeError: lost"]


@pytest.mark.parametrize(("remember", "sizes", "kept"), [(False, [3, 3], 2), (True, [3, 5], 6)])
async def test_a_tool_shows_one_caller_what_another_asked_only_if_told_to(remember, sizes, kept):
    helper = create_agent(runner=(model := scripted(*"ABC")))
    await run(helper, user("A briefing."))
    shared = as_tool(helper, remember=remember)
    for secret in ("XX00", "YY11"):
        lead = scripted(tool_call("ask_agent", input=secret), "done")
        await run(create_agent(runner=lead, tools=[shared]), user("go"))
    assert [len(each.input) for each in model.requests[1:]] == sizes
    assert sum(each.type == "input" for each in await helper.storage.read()) == kept


@pytest.mark.parametrize("place", ["input", "entries", "transform_entries", "prepare_step"])
async def test_what_a_runner_or_a_hook_changes_in_place_does_not_outlast_its_turn(place):
    model, seen = scripted(*"ABC"), []

    def spoil(items):
        seen.append([item["content"] for item in items if item.get("role") == "user"])
        for item in items:
            item["content"] = "spoilt"

    async def runner(context):
        if place in ("input", "entries"):
            spoil(context.input if place == "input" else [each.data for each in context.entries])
        return await model(context)

    hooks = {
        "transform_entries": lambda turn, entries: spoil([each.data for each in entries]),
        "prepare_step": lambda turn, request: spoil(request.input),
    }
    plugin = SimpleNamespace(name="spoiler", **{k: v for k, v in hooks.items() if k == place})
    agent = create_agent(runner=runner, plugins=[plugin])
    for text in "abc":
        await run(agent, user(text))
    assert seen == [["a"], ["a", "b"], ["a", "b", "c"]]


async def test_an_entry_that_a_hook_keeps_and_edits_is_sent_as_it_is_now():
    note, model = entry("input", user("")), scripted(*"AB")

    def transform_entries(turn, entries):
        note.data["content"] += "!"
        return [note, *entries]

    plugin = SimpleNamespace(name="notes", transform_entries=transform_entries)
    agent = create_agent(runner=model, plugins=[plugin])
    for text in "ab":
        await run(agent, user(text))
    assert [request.input[0]["content"] for request in model.requests] == ["!", "!!"]


async def test_a_storage_that_wraps_ours_is_asked_for_the_history():
    class Forgetful:
        def __getattr__(self, name):
            return getattr(inner, name)

        async def read(self):
            return []

    inner, model = mem(), scripted(*"AB")
    storage = Forgetful()
    storage.append, storage.clear = inner.append, inner.clear
    agent = create_agent(runner=model, storage=storage)
    for text in "ab":
        await run(agent, user(text))
    assert model.requests[1].input == [user("b")]
