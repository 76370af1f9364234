"""OpenCode, Copilot CLI, Qwen Code and ATIF, and files that only resemble a format."""

import hashlib
import json
import sqlite3
from contextlib import closing

import atif
import pytest

from apeira_gitstore import audit
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.sources.registry import PROGRAMS
from apeira_gitstore.transcripts.exporting import export
from support import apeira, code_repository
from support.credentials import everyday_credentials
from support.samples import (
    ANSWER,
    PROMPT,
    copilot_events,
    opencode_message,
    opencode_session,
    qwen_line,
    sample,
    write_opencode,
)
from support.session_files import PARALLEL, item, line, use


def exchange(time, word, **info):
    tokens = {"input": 10, "output": 2}
    reply = opencode_message(time + 1, "assistant", f"{word}!", tokens=tokens, **info)
    return opencode_message(time, "user", word), reply


@pytest.fixture
def database(tmp_path):
    return lambda *sessions: write_opencode(tmp_path / "opencode.db", sessions)


async def test_opencode_forks_are_branches_and_subagents_are_nested(database, store):
    start = exchange(10, "a")
    await store.take(
        database(
            opencode_session(*start, *exchange(20, "b")),
            opencode_session(
                *start, *exchange(30, "c"), id="fork", created=25, title="a (fork #1)"
            ),
            opencode_session(*exchange(21, "sub"), id="child", parentID="s"),
        )
    )
    totals = await store.totals()
    assert (totals.turns, totals.output_tokens, len(await store.entries())) == (4, 8, 3)
    assert (await store.sends(), (await store.info()).title) == (["a", "a!", "c", "c!"], "a")


async def test_opencode_stays_one_conversation_when_its_first_prompt_is_undone(database, store):
    await store.take(database(opencode_session(*exchange(10, "a"))))
    await store.take(database(opencode_session(*exchange(20, "b"))))
    assert (await store.sends(), len(await store.entries())) == (["b", "b!"], 2)
    await store.store.purge((await store.info()).name)
    assert (await store.take(database(opencode_session(*exchange(30, "c"))))).changed == []


@pytest.mark.parametrize("name", ["codex", "opencode"])
def test_a_commands_working_folder_counts_as_one_of_the_sessions(name, write):
    arguments = {"command": "ls", "workdir": "../secret"}
    state = {"status": "completed", "input": arguments}
    tool = {"type": "tool", "tool": "bash", "callID": "c", "state": state}
    lines = {
        "codex": [
            {"type": "turn_context", "payload": {"cwd": "/work/shed"}},
            item(type="function_call", call_id="c", name="shell", arguments=json.dumps(arguments)),
        ],
        "opencode": [opencode_session(opencode_message(1, "assistant", tool), folder="/work/shed")],
    }
    source = SourceFile(write(lines[name]))
    assert list(PROGRAMS[name].read(source))
    assert source.folders == {"/work/shed", "/work/secret"}


async def test_opencode_undo_and_what_follows_it(database, store):
    start, undone = exchange(10, "a"), exchange(20, "b")
    await store.take(database(opencode_session(*start, *undone)))
    await store.take(database(opencode_session(*start, *undone, revert={"messageID": "s m20"})))
    assert await store.sends() == ["a", "a!"]
    await store.take(database(opencode_session(*start, *exchange(30, "c"))))
    assert await store.sends() == ["a", "a!", "c", "c!"]
    assert (await store.totals()).turns == 3


async def test_opencode_summary_error_and_shell_command(database, store):
    ran = {"type": "text", "text": "The following tool was executed by the user", "synthetic": True}
    state = {"status": "completed", "input": {"command": "ls"}, "output": "shed.py"}
    session = opencode_session(
        *exchange(10, "a"),
        *exchange(20, "b"),
        opencode_message(30, "user", {"type": "compaction", "tail_start_id": "s m20"}),
        opencode_message(31, "assistant", "So far", summary=True),
        *exchange(40, "c", error={"name": "APIError", "data": {"message": "Overloaded"}}),
        opencode_message(50, "user", ran),
        opencode_message(51, "assistant", {"type": "tool", "callID": "c", "state": state}),
    )
    await store.take(database(session))
    summary = ["What did we do so far?", "So far"]
    assert await store.sends() == [*summary, "b", "b!", "c", "$ ls\nshed.py"]
    totals = await store.totals()
    assert (totals.turns, totals.failures, totals.tool_calls) == (3, 1, 0)


async def test_opencode_is_read_beside_a_writer_and_a_running_reply_waits(database, store):
    prompt, reply = exchange(10, "a")
    running = opencode_message(11, "assistant", "a")
    del running["info"]["time"]["completed"]
    file = database(opencode_session(prompt, running))
    with closing(sqlite3.connect(file)) as writer:
        writer.execute("UPDATE session SET title = 'Not committed'")
        content = file.read_bytes()
        assert (await store.take(file)).problems == []
        assert (await store.sends(), file.read_bytes()) == (["a"], content)
    await store.take(database(opencode_session(prompt, reply)))
    assert (await store.sends(), len(await store.entries())) == (["a", "a!"], 1)


def test_opencode_sessions_of_one_database_go_by_their_own_projects(tmp_path):
    kept, excluded = (code_repository(tmp_path / name) for name in ("kept", "excluded"))
    (excluded / ".git/config").write_text('[remote "origin"]\nurl = https://example.com/secret\n')
    (kept / ".git/config").write_text('[remote "origin"]\nurl = https://example.com/open\n')
    apeira("capture", "exclude", cwd=excluded)
    sessions = [
        opencode_session(*exchange(time, word), id=word, folder=str(folder))
        for time, word, folder in (
            (10, "open", kept),
            (20, "secret", excluded),
            (30, "lost", "/no"),
        )
    ]
    file = write_opencode(PROGRAMS["opencode"].places()[0], sessions)
    apeira("capture", cwd=kept)
    assert f"--session {file}/lost" in apeira("capture", "status", cwd=kept).stdout
    apeira("capture", "include", "--session", file / "lost", cwd=kept)
    rows = json.loads(apeira("ls", "--json", cwd=kept).stdout)
    assert sorted(row["title"] for row in rows) == ["lost", "open"]

    file.write_bytes(b"SQLite format 3\0" + bytes(4080))
    assert "SQLite cannot read it" in apeira("capture", cwd=kept, check=False).stderr


async def test_copilot_summary_context_and_shell_command(write, store):
    wrapped = "<current_datetime>now</current_datetime>\n\nb\n\n<reminder>Tidy.</reminder>"
    ran = {"toolCallId": "c", "success": True, "result": {"content": "shed.py"}}
    events = copilot_events(
        ("user.message", {"content": "a"}),
        ("session.error", {"message": "Overloaded"}),
        ("session.compaction_complete", {"summaryContent": "So far"}),
        ("tool.user_requested", {"toolCallId": "c", "arguments": {"command": "ls"}}),
        ("tool.execution_complete", ran),
        ("user.message", {"content": "b", "transformedContent": wrapped}),
    )
    file = write(events, "s/events.jsonl")
    file.with_name("workspace.yaml").write_text("name: 'Shed: green'\n")
    await store.take(file)
    summary, *rest = await store.sends()
    assert "<summary>\nSo far" in summary
    assert rest == ["$ ls\nshed.py", "b", "<reminder>Tidy.</reminder>"]
    totals = await store.totals()
    assert (totals.turns, totals.failures, (await store.info()).title) == (2, 1, "Shed: green")


async def test_qwen_rewind_retry_and_summary(write, store):
    error = {"event.name": "qwen-code.api_error", "prompt_id": "s########1"}
    history = [{"role": "user", "parts": [{"text": "So far"}]}]
    lines = [
        qwen_line("1", None, "user", {"text": "a"}),
        qwen_line("2", "1", "system", systemPayload={"uiEvent": error}),
        qwen_line("3", "2", "assistant", {"text": "a!"}),
        qwen_line("4", "3", "user", {"text": "b"}),
        qwen_line("5", "4", "system", systemPayload={"uiEvent": error}),
        qwen_line("6", "3", "system", subtype="rewind", systemPayload={}),
    ]
    await store.take(write(lines))
    totals = await store.totals()
    assert (await store.sends(), totals.turns, totals.failures) == (["a", "a!"], 2, 1)
    lines.append(qwen_line("7", "6", "system", systemPayload={"compressedHistory": history}))
    lines.append(qwen_line("8", "7", "user", {"text": "c"}))
    await store.take(write(lines))
    assert await store.sends() == ["So far", "c"]


@pytest.mark.parametrize("name", ["claude-code", "codex", "copilot", "opencode", "qwen"])
async def test_an_atif_export_is_valid_and_imports_as_the_same(name, write, new_store, tmp_path):
    first, second = new_store(), new_store()
    await first.take(write(sample(name)))
    exported = await export(first.store, "atif", f"{(await first.info()).name}/main")
    trajectory = atif.Trajectory.model_validate_json(exported)
    assert [step.source for step in trajectory.steps] == ["user", "agent", "agent"]
    assert [step.metrics.prompt_tokens for step in trajectory.steps[1:]] == [10, 10]
    (file := tmp_path / "trajectory.json").write_bytes(exported)
    await second.take(file)
    assert (await second.sends(), await second.totals()) == (
        await first.sends(),
        await first.totals(),
    )


async def test_atif_embeds_subagents_and_counts_copied_steps_once(write, store):
    [trajectory] = sample("atif")
    trajectory["steps"][1]["metrics"] = {"prompt_tokens": 10}
    copied = [{**each, "is_copied_context": True} for each in trajectory["steps"]]
    subagent = {**trajectory, "trajectory_id": "sub", "steps": copied}
    await store.take(write([{**trajectory, "subagent_trajectories": [subagent]}]))
    totals = await store.totals()
    assert (totals.turns, totals.input_tokens) == (1, 10)
    exported = await export(store.store, "atif", f"{(await store.info()).name}/main")
    [embedded] = atif.Trajectory.model_validate_json(exported).subagent_trajectories
    assert [step.message for step in embedded.steps] == [PROMPT, ANSWER]


async def test_atif_keeps_prices_and_counts_shared_steps_once(write, new_store, tmp_path):
    lines = [*sample("claude-code"), line("5", "1", "assistant", "Or red.", "m3")]
    for each in lines[1::2]:
        each["message"]["model"] = "claude-sonnet-4-5"
        each["message"]["usage"] |= {
            "cache_creation_input_tokens": 1000,
            "cache_creation": {"ephemeral_1h_input_tokens": 1000},
        }
    first, second = new_store(), new_store()
    await first.take(write(lines))
    (file := tmp_path / "all.jsonl").write_bytes(await export(first.store, "atif", everything=True))
    await second.take(file)
    before, after = await first.totals(), await second.totals()
    assert (after.turns, after.input_tokens, after.cost) == (1, before.input_tokens, before.cost)


async def test_atif_masks_credentials_and_shares_out_summed_counts(write, store):
    [trajectory] = sample("atif")
    token = everyday_credentials(1)["GitHub token"][0]
    trajectory["steps"][0]["message"] = f"Use {token}"
    metrics = {"prompt_tokens": 450_000}
    trajectory["steps"][1] |= {"metrics": metrics, "llm_call_count": 3}
    trajectory["agent"]["model_name"] = "claude-sonnet-4-5"
    assert (await store.take(write([trajectory]))).masked == 1
    assert (await store.totals()).cost == pytest.approx(0.45 * 3)  # Not at the long-context rate.


@pytest.mark.parametrize("step", [{"content": "Hi", "source": "user"}, {"source": "assistant"}])
async def test_steps_that_are_not_atifs_are_refused(step, write, store):
    [trajectory] = sample("atif")
    trajectory["steps"][0] = step if "content" in step else step | {"message": "Hi"}
    assert (await store.take(write([trajectory]))).failures


async def test_a_skill_is_context_and_personal(write, store):
    id = f"sha256:{hashlib.sha256(b'Initech').hexdigest()}"
    events = copilot_events(
        ("user.message", {"content": "a"}),
        ("skill.invoked", {"content": "Initech"}),
        ("skill.context_delivered_ref", {"contentId": id, "prefix": "<skill-context>"}),
    )
    folder = "/home/me/.qwen/skills/tidy"
    skill = {"id": "c", "name": "skill", "args": {}}
    body = {"id": "c", "response": {"output": "Initech"}}
    lines = [
        qwen_line("1", None, "assistant", {"functionCall": skill}),
        qwen_line("2", "1", "tool_result", {"functionResponse": body}),
        qwen_line("3", "2", "user", {"text": f"Base directory for this skill: {folder}\nInitech"}),
    ]
    await store.take(write(events), write(lines, "qwen.jsonl"))
    exports = [await export(store.store, "atif", None, True, e) for e in (None, PersonalContext())]
    assert [each.count(b"Initech") for each in exports] == [3, 0]


def with_message(fields, **message):
    return {**fields, "message": {"role": fields["type"], **message}}


CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
LOOKALIKES = {
    "calls among the parts": [
        {
            "messages": [
                {"role": "user", "content": "ls"},
                {"role": "assistant", "content": use("c1")},
            ]
        }
    ],
    "messages beside the links": [
        {"type": "message", "sessionId": "s", "role": role, "content": "Hello"}
        for role in ("user", "assistant")
    ],
    "calls beside the content": [
        PARALLEL[1],
        with_message(line("a", "q", "assistant", ""), content="Looking.", tool_calls=[CALL]),
    ],
    "parts in place of content": [
        {"messages": [{"role": r, "parts": [{"text": "Hello"}]} for r in ("user", "assistant")]}
    ],
}


@pytest.mark.parametrize("kind", LOOKALIKES)
async def test_a_file_that_only_resembles_a_format_is_refused(kind, write, store):
    report = await store.take(write(LOOKALIKES[kind]))
    assert "resembles a transcript of" in str(report.failures)
    assert await audit.list_conversations(store.store) == []
