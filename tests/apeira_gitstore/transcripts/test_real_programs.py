"""An import is what its program sends next, and `stats` is what the mock counted."""

import json

import pytest

from apeira_gitstore import audit
from support import PROJECT
from support.coding_agents import Computer, pi_command, what_apeira_sends

pytestmark = pytest.mark.slow

CODEX_CLIENT = PROJECT / "tests/support/codex_client.py"
NOWHERE = "http://127.0.0.1:8900/v1/nowhere?"
PDF = "%PDF-1.1\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


@pytest.fixture
def computer(tmp_path):
    computer = Computer(tmp_path)
    (computer.project / "note.txt").write_text("The shed is green.\n")
    (computer.project / "big.txt").write_text("row\n" * 50_000 + "the final row\n")
    (computer.project / "a.pdf").write_text(PDF)
    for name in ("CLAUDE.md", "AGENTS.md"):
        (computer.project / name).write_text("Be brief.\n")
    return computer


async def compared(store, computer, folder, script):
    """Import, have the program go on, and return its request and Apeira's."""
    assert (await store.take(computer.home / folder)).problems == []
    ours = await what_apeira_sends(await store.conversation(), "Next")
    computer.run(script)
    return computer.last_request(), ours


async def assert_counted(store, computer, folder, tokens, **totals):
    await store.take(computer.home / folder)
    total, requests = (await audit.stats(store.store)).total, len(computer.requests())
    assert (total.input_tokens, total.output_tokens) == (tokens * requests, 7 * requests)
    assert {key: getattr(total, key) for key in totals} == totals


def apart(pieces):
    """Split off Claude Code's reminders, which it moves ahead of the prompt and may unwrap."""
    is_reminder = [r == "developer" or t.startswith("<system-reminder>") for r, t in pieces]
    said = [each for each, flag in zip(pieces, is_reminder, strict=True) if not flag]
    text = "\n".join(t for (_, t), flag in zip(pieces, is_reminder, strict=True) if flag)
    return said, {line for line in text.split("\n") if line and "system-reminder>" not in line}


async def test_claude_code(computer, store, new_store):
    folder, go_on = ".claude/projects", "ask -c Next"
    stages = [
        f"""ask One; ask -c TOOL; ask -c 'See @note.txt'; ask -c AGENT
        ask -c 'CALL Bash {{"command": "cat big.txt"}}'
        ask -c 'CALL Read {{"file_path": "{computer.project}/a.pdf"}}'
        ANTHROPIC_BASE_URL='{NOWHERE}' CLAUDE_CODE_MAX_RETRIES=0 ask -c Fails; ask -c Again""",
        "ask -c --fork-session Forked",
        "ask -c /compact; ask -c Two; ask -c '/rename The shed'; ask -c /compact; ask -c Three",
        "ask -c --fork-session 'Forked after a compaction'",
    ]
    for stage in stages:
        computer.run(stage)
        theirs, ours = await compared(store, computer, folder, go_on)
        assert apart(ours) == apart(theirs)
    for each in (store, whole := new_store()):
        await assert_counted(each, computer, folder, 1150, turns=17, failures=1, tool_calls=4)
        assert len(await each.session.refs()) == 4
    info = await whole.info()
    assert (info.title, info.meta["folder"]) == ("The shed", str(computer.project))
    assert len(info.meta["sessions"]) == 3
    assert await whole.sends() == await store.sends()
    assert [hit.kind for hit in await audit.search(whole.store, "the final row")] == ["custom"]


async def test_codex(computer, store, new_store):
    folder = ".codex/sessions"
    patch = json.dumps("*** Begin Patch\n*** Add File: a.py\n+x = 1\n*** End Patch\n")
    thread = computer.run(
        f"""python3 {CODEX_CLIENT} One TOOL 'CALL apply_patch {patch}' Same rewind Same rewind Two \
        name:Shed compact Three compact Four fork Five"""
    ).strip()
    mock = "-c model_providers.mock"
    fail = f"{mock}.base_url='\"{NOWHERE}\"' {mock}.stream_max_retries=0"
    for stage in ("true", f"cx {fail} resume {thread} Fails; cx resume {thread} TOOL"):
        computer.run(stage)
        theirs, ours = await compared(store, computer, folder, f"cx resume {thread} Next")
        # On resuming, it sends its instructions, and says that its permissions have changed.
        assert ours == [
            each
            for each in theirs
            if each[0] != "developer" or each in ours
            if "<environment_context>" not in each[1] or each in ours
        ]
    for each in (store, whole := new_store()):
        await assert_counted(each, computer, folder, 1100, turns=13, failures=1, tool_calls=3)
        assert len(await each.session.refs()) == 4
    assert (await whole.info()).title == "Shed"


async def test_gemini_cli(computer, store):
    folder = ".gemini/tmp"
    computer.run(
        f"""gem -p One; gem -r latest -p 'See @note.txt'
        GOOGLE_GEMINI_BASE_URL='{NOWHERE}' gem -r latest -p Fails; true"""
    )
    theirs, ours = await compared(store, computer, folder, "gem -r latest -p Next")
    assert ours[1:] == theirs[1:]  # The first is its context, which it writes anew.
    await assert_counted(store, computer, folder, 100, turns=4)
    assert (await store.info()).title == "One"


async def test_pi(computer, store):
    folder, api = ".pi/agent/sessions", {"api": "anthropic-messages", "apiKey": "dummy"}
    addresses = {"good": "http://127.0.0.1:8900", "bad": NOWHERE}
    providers = {k: {"baseUrl": v, "models": [{"id": k}], **api} for k, v in addresses.items()}
    (settings := computer.home / ".pi/agent").mkdir(parents=True)
    (settings / "models.json").write_text(json.dumps({"providers": providers}))
    pi = f"PI_OFFLINE=1 PI_TELEMETRY=0 {pi_command()} </dev/null --model"
    computer.run(
        f"""{pi} good -p TOOL; {pi} bad -c -p Fails
        {pi} good --fork ~/{folder}/*/*.jsonl -p Forked"""
    )
    theirs, ours = await compared(store, computer, folder, f"{pi} good -c -p Next")
    assert ours == theirs
    await assert_counted(store, computer, folder, 1150, turns=4, failures=1, tool_calls=1)
    assert len(await store.session.refs()) == 2
