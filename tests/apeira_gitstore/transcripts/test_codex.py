"""Codex's rollouts."""

import json

import pytest
import zstandard

from apeira import create_session
from apeira_gitstore import audit
from support.session_files import ROLLOUT, event, header, item, said, turns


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


def rollout(id):
    return f"codex/sessions/2030/01/02/rollout-2030-01-02T03-04-05-{id}.jsonl"


def based_on(id, lines):
    return {"history_base": {"thread_id": id, "end_ordinal_exclusive": lines}}


async def test_a_rewind_and_a_fork_have_their_past(new_store, write, tmp_path):
    files = {
        "t": [header("t"), *turns("a", "same")],
        "t_2": [{**header("t", **based_on("t", 4)), "ordinal": 4}, *turns("same", "b", spent=1)],
        "u": [header("u", forked_from_id="t", **based_on("2", 8)), *turns("c", spent=2)],
    }
    growing, whole = new_store(), new_store()
    for id, lines in files.items():
        await growing.take(write(lines, rollout(id)))
    await whole.take(tmp_path / "codex")
    for store in (growing, whole):
        prompts = (" ".join(e[6:] for e in way[::2]) for way in (await store.outlines()).values())
        assert sorted(prompts) == ["a same", "a same b", "a same c"]
        assert ((totals := await store.totals()).turns, totals.input_tokens) == (5, 50)
    assert (await whole.outlines())["main"][-1] == "assistant: b!"


async def test_a_missing_earlier_file_is_named_in_the_summary(store, write):
    report = await store.take(write([header("t", **based_on("t", 4)), *turns("a")], rollout("t_2")))
    assert (len(report.changed), ["is missing" in each for each in report.left_out]) == (1, [True])


@pytest.mark.parametrize("kind", ["fork", "subagent"])
async def test_the_tokens_that_a_copy_inherits_count_once(store, write, tmp_path, kind):
    write(original := [header("t"), *turns("a")], rollout("t"))
    source = (
        {"subagent": {"thread_spawn": {"parent_thread_id": "t"}}} if kind == "subagent" else "cli"
    )
    write(
        [header("u", forked_from_id="t", source=source), *original, *turns("b", spent=1)],
        rollout("u"),
    )
    await store.take(tmp_path / "codex")
    assert ((totals := await store.totals()).turns, totals.input_tokens) == (2, 20)
    parents = {each.meta.get("parent") for each in await store.store.conversations()}
    assert parents == {None, (await store.info()).name if kind == "subagent" else None}
    assert len(await store.entries()) == 2


async def test_a_compaction_sends_its_replacement_unless_that_is_encrypted(store, write):
    def compacted(text, *kept):
        return {"type": "compacted", "payload": {"message": text, "replacement_history": kept}}

    a, summary = (said("user", text)["payload"] for text in ("a", "So far: a."))
    lines = [
        header("t"),
        said("developer", "Rules."),
        *turns("a"),
        compacted("So far: a.", a, summary),
    ]
    await store.take(write(lines))
    assert await store.sends() == ["a", "So far: a."]
    sealed = {"type": "compaction", "encrypted_content": "c2VhbGVk"}
    await store.take(write([*lines, *turns("b", spent=1), compacted("", a, sealed)]))
    [path] = (await store.entries()).values()
    assert path[-1].data["replacement"][-1] == sealed
    assert await store.sends() == ["a", "So far: a.", "b", "b!"]


async def test_phase_speakers_failures_and_usage_records(store, write):
    typed = said("user", "<environment_context> is what?")
    typed["payload"]["internal_chat_message_metadata_passthrough"] = {
        "content_item_kinds": ["user.text"]
    }
    record = {"type": "token_usage_record", "payload": {"model": "m", "usage": {"input_tokens": 7}}}
    reply = item(type="message", role="assistant", content="A tag.", phase="final_answer")
    failed = event(type="task_complete", error={"message": "Busy."})
    context = said("user", "# AGENTS.md instructions for /src")
    await store.take(
        write([header("t"), context, typed, reply, record, record, ROLLOUT[7], failed])
    )
    totals = await store.totals()
    assert (totals.turns, totals.failures, totals.input_tokens) == (1, 1, 14)
    assert (await create_session(await store.conversation()).build_input())[-1][
        "phase"
    ] == "final_answer"


async def test_a_rollout_that_is_compressed_later_is_the_same_conversation(store, write):
    await store.take(file := write([header("t"), *turns("a")], rollout("t")))
    write([header("t"), *turns("a", "b")], rollout("t"))
    (packed := file.with_suffix(".jsonl.zst")).write_bytes(zstandard.compress(file.read_bytes()))
    file.unlink()
    assert [each.entries for each in (await store.take(packed.parent)).changed] == [2]


@pytest.mark.parametrize(
    "form",
    [
        '{"output": "", "metadata": {"exit_code": %d}}',
        "Exit code: %d\nOutput:\nExit code: 1",
        "Wall time: 1\nProcess exited with code %d\nOutput:\n",
    ],
)
async def test_a_wrapped_output_with_an_exit_status_is_an_error(write, store, form):
    lines = [said("user", "Test it.")]
    for status in (0, 1):
        output = form % status
        lines.append(item(type="function_call_output", call_id=str(status), output=output))
    await store.take(write(lines))
    [entries] = (await store.entries()).values()
    assert [each.meta.get("error") for each in entries[1:]] == [None, True]
