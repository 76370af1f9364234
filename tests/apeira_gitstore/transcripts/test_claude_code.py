"""Claude Code's session files."""

import asyncio

import pytest

from apeira import compact, create_agent, run, user
from apeira.testing import scripted
from apeira_gitstore import audit
from support import apeira, apeira_process
from support.session_files import (
    PARALLEL,
    exchanges,
    line,
)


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
    assert report.bookkeeping == {"Claude Code summary line": 1, "Claude Code progress line": 1}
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
        *(["user: Q1", "assistant: A1", f"user: {last}"] for last in ("Q2", "Q3")),
        ["user: Q1", "user: Q2"],
    ]
    assert (await store.active())[-1] == "user: Q3"


async def test_a_folder_with_a_subagents_file(store, write, tmp_path):
    write(PARALLEL, "project/s.jsonl")
    write(
        [line("t", None, "user", "Search.", isSidechain=True, agentId="a1")],
        "project/s/subagents/agent-a1.jsonl",
    )
    write([{"theme": "dark"}], "project/settings.json")
    report = await store.take(tmp_path / "project")
    agent, parent = sorted((each.namespace for each in report.changed), key=len, reverse=True)
    assert agent.startswith(f"{parent}/agent-")
    assert (await store.store.conversation(agent).info()).meta["parent"] == parent
    assert report.bookkeeping["file that is not a transcript"] == 1


def boundary(uuid, after, *preserved):
    kept = {"preservedSegment": {"headUuid": preserved[0], "tailUuid": preserved[-1]}}
    fields = {"subtype": "compact_boundary", "logicalParentUuid": after, "compactMetadata": kept}
    yield {"type": "system", "uuid": uuid, "parentUuid": None, "sessionId": "s", **fields}
    yield line(f"{uuid} summary", uuid, "user", f"{uuid} summary", isCompactSummary=True)


async def test_repeated_compactions_stay_on_one_branch_and_send_what_they_preserve(store, write):
    lines = [
        *exchanges("a", "b"),
        *boundary("first", "b!", "b", "b!"),
        *exchanges("c", parent="b!"),
    ]
    await store.take(write(lines))
    assert await store.sends() == ["first summary", "b", "b!", "c", "c!"]
    lines += [*boundary("second", "b!", "c!"), *exchanges("d", parent="second summary")]
    await store.take(write(lines))
    assert await store.sends() == ["second summary", "c!", "d", "d!"]
    assert len(await store.entries()) == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
async def test_a_fork_is_a_branch_and_its_inherited_tokens_count_once(store, write, order):
    copied = [
        {
            **e,
            "uuid": f"new {e['uuid']}",
            "parentUuid": e["parentUuid"] and "new a",
            "forkedFrom": {"messageUuid": e["uuid"]},
        }
        for e in exchanges("a", sessionId="f")
    ]
    fork = [*copied, *exchanges("x", parent="new a!", sessionId="f", timestamp="2031-01-01")]
    files = [(list(exchanges("a")), "p/s.jsonl"), (fork, "p/f.jsonl")]
    await store.take(*(write(*files[each]) for each in order))
    await store.take(write(exchanges("a", "b"), "p/s.jsonl"))
    outlines = await store.outlines()
    assert (len(outlines), outlines["main"][-1]) == (2, "assistant: b!")
    assert ((await store.active())[-1], (await store.totals()).input_tokens) == (
        "assistant: x!",
        30,
    )


async def test_injected_text_is_sent_but_is_no_turn_and_no_title(store, write):
    mention = {"type": "file", "filename": "a.txt", "content": {"file": {"content": "Green."}}}
    command = "<command-message>init</command-message><command-name>/init</command-name>"
    await store.take(
        write(
            [
                line("1", None, "user", "Caveat.", isMeta=True),
                line("2", "1", "user", "<command-name>/model</command-name>"),
                line("3", "2", "user", command),
                {"type": "attachment", "uuid": "4", "parentUuid": "3", "attachment": mention},
                line("5", "4", "user", "[Request interrupted by user]"),
            ]
        )
    )
    assert ((await store.info()).title, (await store.totals()).turns) == ("/init", 1)
    assert "Green." in await store.sends()


async def test_an_api_error_is_a_failed_turn(store, write):
    error = line("e", "q", "assistant", "API Error: 529", "m", isApiErrorMessage=True)
    await store.take(write([line("q", None, "user", "Hi"), error, *exchanges("a", parent="e")]))
    assert await store.sends() == ["Hi", "a", "a!"]
    assert ((totals := await store.totals()).turns, totals.failures) == (2, 1)


async def test_a_pdf_is_a_file_and_server_side_tokens_count(store, write):
    pdf = {"type": "document", "source": {"media_type": "application/pdf", "data": "UERG"}}
    reply = line("a", "q", "assistant", "Read.", "m")
    reply["message"]["usage"]["iterations"] = [
        {"type": kind, "input_tokens": 100} for kind in ("compaction", "message")
    ]
    await store.take(write([line("q", None, "user", [pdf]), reply]))
    [[prompt, _]] = (await store.entries()).values()
    assert prompt.data["content"][0]["file_data"] == "data:application/pdf;base64,UERG"
    assert (await store.totals()).input_tokens == 110


async def test_a_saved_output_is_read_only_from_the_sessions_own_folder(store, write, tmp_path):
    own, other = (write(["whole"], f"{each}/tool-results/1.txt") for each in ("a/b/c/p/s", "a/x"))
    lines = [line("q", None, "user", "List.")]
    for file in (own, other):
        text = f"<persisted-output>\nFull output saved to: {file}\n\nPreview"
        result = {"type": "tool_result", "tool_use_id": "c", "content": text}
        lines.append(line(str(file), lines[-1]["uuid"], "user", [result]))
    report = await store.take(write(lines, "a/b/c/p/s.jsonl"))
    assert len(await audit.search(store.store, "whole")) == sum(report.left_out.values()) == 1


async def test_titles_and_where_the_session_ran(store, write):
    titles = [
        {"type": "custom-title", "customTitle": "Mine"},
        {"type": "ai-title", "aiTitle": "AI"},
    ]
    lines = [*exchanges("a", cwd="/src/shed", gitBranch="paint"), titles[1]]
    for more, title in (
        ([], "AI"),
        ([titles[0], *exchanges("b", parent="a!")], "Mine"),
        ([titles[1]], "Mine"),
    ):
        await store.take(write(lines := lines + more))
        assert (info := await store.info()).title == title
    assert [info.meta[key] for key in ("folder", "git_branch", "sessions")] == [
        "/src/shed",
        "paint",
        ["s"],
    ]


def test_a_new_store_never_opens_a_subagent(repo, write, tmp_path):
    write(exchanges("task", isSidechain=True, agentId="1", timestamp="2020-01-01"), "p/a.jsonl")
    write(exchanges("a"), "p/s.jsonl")
    summary = apeira("-C", repo, "import", tmp_path / "p").stdout
    assert (summary.count("\n"), "task" in apeira("-C", repo, "log").stdout) == (3, False)


async def test_web_searches_are_charged_for(write, store):
    reply = line("a", "q", "assistant", "Found it.", "m")
    usage = {"output_tokens": 1000, "server_tool_use": {"web_search_requests": 100}}
    reply["message"] |= {"model": "claude-sonnet-4-5", "usage": usage}
    await store.take(write([line("q", None, "user", "Look it up."), reply]))
    assert (await store.totals()).cost == pytest.approx(0.015 + 1.0)
