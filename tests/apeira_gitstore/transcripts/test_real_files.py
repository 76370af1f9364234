"""Other people's transcripts, through the import and out again."""

import json

import pytest

from support import git, sample

FILES = [
    "chatgpt/librechat-tree.json",
    "chatgpt/librechat-export.json",
    "claude_code/ccl-fork-1.0.53.jsonl",
    "claude_code/agent-sessions-schema.jsonl",
    "codex/agent-sessions-0.146.jsonl",
    "codex/letta-trajectory.jsonl",
    "openai_chat/azure-legacy-function-call.jsonl",
    "openai_chat/foundry-stock-toolcall.jsonl",
    "apeira/trip.jsonl",
    "claude_ai/openwebui-importer-thinking.json",
    "claude_ai/osteele-cooking.json",
    "pi/letta-trajectory-v3.jsonl",
]


@pytest.mark.parametrize("name", FILES)
async def test_it_comes_in_once_and_every_branch_can_be_continued(name, store, server, any_api):
    report = await store.take(sample(name))
    assert report.changed
    assert report.problems == []
    await store.go_on(any_api("m", base_url=server.url))
    assert (await store.take(sample(name))).changed == []


@pytest.mark.parametrize("name", FILES)
async def test_two_machines_sync_without_doubles_however_the_file_was_saved(
    name, new_store, tmp_path
):
    here, there = new_store(), new_store()
    saved = tmp_path / sample(name).name
    saved.write_bytes(b"\xef\xbb\xbf\r\n" + sample(name).read_bytes().replace(b"\n", b"\r\n\r\n"))
    await here.take(sample(name))
    await there.take(saved)
    before = await here.entries()
    git(here.path, "remote", "add", "origin", there.path)
    await here.store.sync()
    assert await here.entries() == await there.entries() == before


@pytest.mark.parametrize("name", [each for each in FILES if each.endswith(".jsonl")])
async def test_a_torn_line_is_reported_and_the_rest_comes_in(name, new_store, tmp_path):
    lines = sample(name).read_bytes().splitlines()
    lines[2] = lines[2][:30]
    (torn := tmp_path / "torn.jsonl").write_bytes(b"\n".join(lines))
    report, whole = await new_store().take(torn), await new_store().take(sample(name))
    assert ["Line 3 was skipped" in each for each in report.problems] == [True]
    lost = sum(each.entries for each in whole.changed) - sum(
        each.entries for each in report.changed
    )
    assert lost <= (max(each.entries for each in whole.changed) if "openai" in name else 1)


async def test_every_result_of_a_claude_code_session_is_on_main(store):
    path = sample("claude_code/ccl-fork-1.0.53.jsonl")
    await store.take(path)
    outlines = await store.outlines()
    results = sum(each.startswith("function_call_output") for each in outlines["main"])
    assert (len(outlines), results) == (2, path.read_text().count('"type":"tool_result"'))


async def test_a_log_of_the_typescript_apeira_keeps_its_branches(store):
    expected = json.loads(sample("apeira/trip.expected.json").read_text())
    await store.take(sample("apeira/trip.jsonl"))
    session = store.session
    found = {
        n: {"input": await session.build_input(n), "state": await session.build_state(n)}
        for n in await session.refs()
    }
    assert (found, (await session.head()).ref) == (expected["refs"], expected["head"])
