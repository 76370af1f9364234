import pytest

from apeira import ContextOverflowError, Usage, compact, create_agent, run, system, tool, user
from apeira.testing import scripted, tool_call
from support import outline, say

FULL = Usage(95, 0)
SUMMARY = "user: A summary of the earlier conversation:\n\n"


def compacting(runner, summariser, storage=None, tools=(), **settings):
    plugin = compact(runner=summariser, context_length=100, **settings)
    return create_agent(runner=runner, plugins=[plugin], storage=storage, tools=tools)


async def test_a_summary_replaces_old_entries_for_the_model_only(session):
    runner = scripted(["a1", Usage(90, 0)], ["a2", FULL], ["a3", FULL], "a4")
    summariser = scripted("first", "second")
    agent = compacting(runner, summariser, session.storage)
    for prompt in ("u1", "u2", "u3", "u4"):
        await run(agent, user(prompt))
    assert outline(runner.requests[2].input) == [f"{SUMMARY}first", "user: u3"]
    assert outline(summariser.requests[1].input)[:2] == [f"{SUMMARY}first", "user: u3"]
    assert outline(runner.requests[3].input) == [f"{SUMMARY}second", "user: u4"]
    assert len(await session.build_input()) == 8


@tool
def look():
    return "seen"


async def test_only_the_last_request_counts():
    summariser = scripted("summary")
    runner = scripted([tool_call("look"), Usage(60, 0)], ["done", Usage(60, 0)])
    await run(compacting(runner, summariser, tools=[look]), user("go"))
    assert summariser.requests == []


@pytest.mark.parametrize("preserved", [2, 3, 4, 5])
async def test_a_call_is_never_parted_from_its_result(preserved):
    runner = scripted([tool_call("look"), tool_call("look")], ["done", FULL], "next")
    agent = compacting(runner, scripted("summary"), tools=[look], preserve_entries=preserved)
    await run(agent, user("go"))
    await run(agent, user("more"))
    calls, results = ["function_call: look"] * 2, ["function_call_output: seen"] * 2
    expected = [f"{SUMMARY}summary", *calls, *results, "assistant: done", "user: more"]
    assert outline(runner.requests[-1].input) == expected


async def test_a_failed_summary_is_logged_and_tried_again(caplog):
    runner = scripted(["a1", FULL], ["a2", FULL], ["a3", FULL], "a4")
    agent = compacting(runner, scripted(RuntimeError("no luck"), " ", "summary"))
    for prompt in ("u1", "u2", "u3", "u4"):
        await run(agent, user(prompt))
    assert "no luck" in caplog.text
    assert [len(request.input) for request in runner.requests] == [1, 3, 5, 2]


async def test_leading_instructions_stay_and_the_agents_runner_summarises():
    runner = scripted(["a1", FULL], "summary", "a2")
    plugins = [compact(context_length=100)]
    agent = create_agent(runner=runner, plugins=plugins, initial_input=[system("Rules")])
    await run(agent, user("u1"))
    await run(agent, user("u2"))
    assert outline(runner.requests[2].input) == ["system: Rules", f"{SUMMARY}summary", "user: u2"]


@pytest.mark.parametrize("operation", ["rebase", "merge"])
async def test_a_moved_summary_hides_only_what_it_summarised(session, operation):
    runner = scripted(["side reply", FULL], "end")
    agent = compacting(runner, scripted("summary"), session.storage)
    await say(session, "shared")
    await session.fork("side", checkout=False)
    await say(session, "only on main")
    await session.checkout("side")
    await run(agent, user("only on side"))
    if operation == "rebase":
        await session.rebase("side", "main")
    else:
        await session.checkout("main")
        await session.merge("side")
    await run(agent, user("now"))
    expected = [f"{SUMMARY}summary", "user: only on main", "user: now"]
    assert outline(runner.requests[-1].input) == expected


async def test_the_summariser_sees_what_other_plugins_let_through():
    class Censor:
        name = "censor"

        def transform_entries(self, turn, entries):
            return [each for each in entries if each.data != user("secret")]

    summariser = scripted("summary")
    plugins = [Censor(), compact(summariser, context_length=100)]
    agent = create_agent(
        runner=scripted(["a", FULL]), plugins=plugins, initial_input=[user("secret")]
    )
    await run(agent, user("u"))
    assert outline(summariser.requests[0].input)[:-1] == ["user: u", "assistant: a"]


async def test_an_overflow_makes_room_for_the_retry():
    runner = scripted("a1", "a2", ContextOverflowError("too long"), "a3")
    agent = compacting(runner, scripted(ContextOverflowError("too long"), "first half"))
    await run(agent, user("u1"))
    await run(agent, user("u2"))
    with pytest.raises(ContextOverflowError):
        await run(agent, user("u3"))
    await run(agent)
    expected = [f"{SUMMARY}first half", "user: u2", "assistant: a2", "user: u3"]
    assert outline(runner.requests[-1].input) == expected


async def test_a_note_after_a_summary_stays_after_it():
    runner = scripted(["a1", FULL], "a2")
    agent = compacting(runner, scripted("summary"))
    await run(agent, user("u1"))
    await run(agent, system("note"))
    assert outline(runner.requests[-1].input) == [f"{SUMMARY}summary", "system: note"]
