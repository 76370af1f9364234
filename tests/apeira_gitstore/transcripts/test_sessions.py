"""The session files of Claude Code and Codex."""

import asyncio
import json

from apeira import compact, create_agent, run, user
from apeira.testing import scripted
from apeira_gitstore import audit
from support import apeira_process, git


def line(uuid, parent, role, content, reply=None, **fields):
    said = {"role": role, "content": content}
    if reply:
        said |= {
            "id": reply,
            "model": "claude-x",
            "usage": {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": 2},
        }
    moment = "2030-01-02T03:04:05.678Z"
    return {
        "type": role,
        "uuid": uuid,
        "parentUuid": parent,
        "sessionId": "s",
        "timestamp": moment,
        "message": said,
        **fields,
    }


def use(name):
    return [{"type": "tool_use", "id": name, "name": name, "input": {}}]


def answer(name):
    return [{"type": "tool_result", "tool_use_id": name, "content": f"{name} done"}]


PARALLEL = [
    {"type": "summary", "summary": "Reading files", "leafUuid": "end"},
    line("q", None, "user", "Read three files."),
    line("c1", "q", "assistant", use("one"), "m1"),
    line("c2", "c1", "assistant", use("two"), "m1"),
    line("r1", "c1", "user", answer("one")),
    line("c3", "c2", "assistant", use("three"), "m1"),
    {"type": "progress", "uuid": "p", "parentUuid": "c3", "sessionId": "s"},
    line("r3", "p", "user", answer("three")),
    line("r2", "c2", "user", answer("two")),
    line("end", "r3", "assistant", [{"type": "text", "text": "Read."}], "m2"),
]


async def test_parallel_calls_stay_on_one_branch_with_all_their_results(store, write, server, api):
    report = await store.take(write(PARALLEL))
    [outline] = (await store.outlines()).values()
    assert [each.split(": ")[1] for each in outline[1:-1]] == [
        "one",
        "two",
        "one done",
        "three",
        "three done",
        "two done",
    ]
    assert report.left_out == {"Claude Code summary line": 1, "Claude Code progress line": 1}
    totals = (await audit.stats(store.store)).by_model["claude-x"]
    assert (totals.turns, totals.tool_calls, totals.input_tokens, totals.output_tokens) == (
        1,
        3,
        20,
        4,
    )
    assert {each.timestamp for path in (await store.entries()).values() for each in path} == {
        1893553445678
    }
    await store.go_on(api("m", base_url=server.url))


async def test_only_true_forks_are_branches(store, write):
    lines = [
        *PARALLEL,
        line("first", "end", "user", "First thought."),
        line("side", None, "user", "A subagent's task.", isSidechain=True),
        {"type": "system", "uuid": "note", "parentUuid": "end"},
        line("early", "second", "assistant", "Before its parent.", "m3"),
        line("second", "note", "user", "Second thought."),
        line("second", "note", "user", "Second thought."),
        line("orphan", "not in the file", "user", "Go on."),
        line("side2", "side", "assistant", "Done.", "m4", isSidechain=True),
    ]
    await store.take(write(lines))
    outlines = await store.outlines()
    assert outlines.pop("main")[-4:] == [
        "assistant: Read.",
        "user: Second thought.",
        "assistant: Before its parent.",
        "user: Go on.",
    ]
    assert sorted(map(len, outlines.values())) == [2, 9]


async def test_a_compaction_keeps_the_thread_and_works_with_the_plugin(store, write):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    summary = line("sum", "b", "user", "Three files were read.", isCompactSummary=True)
    await store.take(write([*PARALLEL, {**boundary, "logicalParentUuid": "end"}, summary]))
    [name] = await store.session.refs()
    await store.session.checkout(name)
    runner = scripted("ok")
    await run(
        create_agent(runner=runner, storage=store.session.storage, plugins=[compact()]),
        user("Next?"),
    )
    assert [item["content"][-11:] for item in runner.requests[0].input] == [" were read.", "Next?"]
    assert len(await store.session.build_input()) == 10


async def test_chat_sends_the_summary_in_place_of_what_it_covers(store, write, server):
    summary = line("sum", "end", "user", "Three files were read.", isCompactSummary=True)
    [imported] = (await store.take(write([*PARALLEL, summary]))).changed
    place = ("-C", store.path, "--namespace", imported.namespace)
    await asyncio.to_thread(apeira_process, *place, "chat", "--base-url", server.url, "Next?")
    assert [item["content"][-11:] for item in server.requests[-1]["input"]] == [
        " were read.",
        "Next?",
    ]


async def test_a_prompt_that_was_typed_during_a_turn_is_kept(store, write):
    queued = {"type": "queued_command", "prompt": "And a fourth."}
    await store.take(
        write([*PARALLEL, {"type": "attachment", "parentUuid": "end", "attachment": queued}])
    )
    assert (await store.outlines())["main"][-1] == "user: And a fourth."


async def test_a_fork_across_two_files_and_a_mended_line_keep_their_order(store, write):
    start = [line("q", None, "user", "Q1"), line("a", "q", "assistant", "A1", "m1")]
    await store.take(write([start[0], line("q2", "a", "user", "Q2")]))
    await store.take(write([*start, line("q2", "a", "user", "Q2")]))
    await store.take(write([*start, line("q3", "a", "user", "Q3")]))
    assert sorted((await store.outlines()).values()) == [
        ["user: Q1", "assistant: A1", f"user: {last}"] for last in ("Q2", "Q3")
    ]


async def test_a_folder_with_a_subagents_file(store, write, tmp_path):
    write(PARALLEL, "project/s.jsonl")
    write(
        [line("t", None, "user", "Search.", isSidechain=True, agentId="a1")],
        "project/s/subagents/agent-a1.jsonl",
    )
    write([{"theme": "dark"}], "project/settings.json")
    report = await store.take(tmp_path / "project")
    agent, parent = sorted((each.namespace for each in report.changed), key=len, reverse=True)
    assert agent.startswith(f"{parent}-agent-")
    assert report.left_out["file that is not a transcript"] == 1


def item(**payload):
    return {"timestamp": "2030-01-02T03:04:05Z", "type": "response_item", "payload": payload}


def event(**payload):
    return {"type": "event_msg", "payload": payload}


def said(role, text):
    return item(type="message", role=role, content=[{"type": "input_text", "text": text}])


COUNT = event(
    type="token_count",
    info={"total_token_usage": {"n": 1}, "last_token_usage": {"input_tokens": 7}},
)
ROLLOUT = [
    {"type": "session_meta", "payload": {"id": "s1"}},
    {"type": "turn_context", "payload": {"model": "gpt-x"}},
    event(type="user_message", message="Patch it."),
    said("user", "Patch it."),
    event(type="agent_reasoning", text="Only here."),
    item(type="custom_tool_call", call_id="1", name="apply_patch", input="*** Begin"),
    item(
        type="custom_tool_call_output", call_id="1", output=[{"type": "input_text", "text": "ok"}]
    ),
    COUNT,
    COUNT,
    item(type="function_call", call_id="2", name="shell", arguments='{"c": 1}'),
    item(type="function_call_output", call_id="2", output={"success": True}),
    item(type="web_search_call", action={"query": "x"}),
    {"type": "session_meta", "payload": {"id": "s0"}},
    said("assistant", "Done."),
    event(type="agent_message", message="Done."),
    said("user", "Patch it."),
]


async def test_a_rollout_has_each_text_once(store, write, server, api):
    await store.take(write(ROLLOUT))
    assert (await store.outlines())["main"] == [
        *(
            "user: Patch it.",
            "reasoning: ",
            "function_call: apply_patch",
            "function_call_output: ok",
        ),
        *("function_call: shell", 'function_call_output: {"success": true}'),
        *("assistant: Done.", "user: Patch it."),
    ]
    [path] = (await store.entries()).values()
    assert json.loads(path[3].data["arguments"]) == {"input": "*** Begin"}
    assert path[3].meta["model"] == "gpt-x"
    totals = (await audit.stats(store.store)).by_model["gpt-x"]
    assert (totals.tool_calls, totals.input_tokens) == (2, 7)
    assert path[8].type == "codex/item"
    await store.go_on(api("m", base_url=server.url))


async def test_a_turn_that_was_rolled_back_is_a_branch(store, write):
    back = event(type="thread_rolled_back", num_turns=1)
    echo = event(type="agent_message", message="Well.")
    turns = [said("user", "One"), said("user", "Two"), back, echo, said("assistant", "Well.<cite>")]
    await store.take(write([ROLLOUT[0], *turns]))
    assert list((await store.outlines()).values()) == [
        ["user: One", "user: Two"],
        ["user: One", "assistant: Well.<cite>"],
    ]


async def test_a_file_that_is_imported_as_it_grows_ends_the_same(new_store, write):
    for lines, start in ((PARALLEL, 2), (ROLLOUT, 3)):
        growing, whole = new_store(), new_store()
        for length in range(start, len(lines) + 1):
            await growing.take(write(lines[:length]))
        await whole.take(write(lines))
        ids = [
            [e.id for path in (await each.entries()).values() for e in path]
            for each in (growing, whole)
        ]
        assert ids[0] == ids[1]
        assert (await audit.stats(growing.store)).total == (await audit.stats(whole.store)).total
        git(growing.path, "remote", "add", "origin", whole.path)
        await growing.store.sync()
        assert await growing.entries() == await whole.entries()
