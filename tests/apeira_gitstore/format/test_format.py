"""What plain Git shows of a store."""

import json
import re
from dataclasses import replace

import pytest

from apeira import Usage, create_agent, entry, run, tool, user
from apeira.testing import scripted, tool_call
from support import assert_healthy, git, raises, said, say, subjects


@tool
def get_weather(city: str):
    return {"celsius": 14, "sky": "rain"}


async def test_a_turn_is_one_commit_for_each_message(repo, on_git):
    runner = scripted(tool_call("get_weather", city="Oslo"), ["It is 14 °C.", Usage(30, 5)])
    agent = create_agent(runner=runner, storage=on_git(repo).storage, tools=[get_weather])
    await run(agent, user("What is the weather in Oslo?"))
    assert git(repo, "log", "--format=%an|%cn|%s").split("\n") == [
        "assistant|Test User|assistant: It is 14 °C.",
        'get_weather|Test User|result: get_weather → {"celsius": 14, "sky": "rain"}',
        'assistant|Test User|call: get_weather({"city": "Oslo"})',
        "Test User|Test User|user: What is the weather in Oslo?",
        "Apeira|Apeira|Start conversation history",
    ]
    trailers = git(repo, "log", "-1", "--format=%(trailers)")
    assert re.fullmatch(
        r"Entry: \S+\nTurn: \S+\nModel: scripted\nTokens: 30 in, 5 out\nEvent: turn.done", trailers
    )
    assert_healthy(repo)


async def test_a_failure_has_a_commit_of_its_own(repo, on_git):
    agent = create_agent(runner=scripted(ValueError("no luck")), storage=on_git(repo).storage)
    with pytest.raises(ValueError, match="no luck"):
        await run(agent, user("Hi"))
    assert subjects(repo) == ["user: Hi", "event: turn.failed: no luck"]


async def test_entries_are_files_in_folders_of_32(repo, on_git):
    entries = await say(on_git(repo), *map(str, range(1, 35)))
    last = entries[-1]
    file = repo / f"entries/000/01/000034-user-{last.id[:8]}.json"
    fields = {"id": last.id, "type": "input", "timestamp": last.timestamp, "data": user("34")}
    assert file.read_text() == json.dumps(fields, indent=2) + "\n"


async def test_every_store_starts_at_the_same_commit(repo, on_git):
    await on_git(repo).fork("empty")
    assert git(repo, "rev-parse", "main") == "1e96ccc258837a7dd1567cf00d3a8c45078bb1b6"
    assert_healthy(repo)


async def test_text_stays_text(repo, on_git):
    hostile = "\x1b[2J\0../.git\n\nEntry: forged\n---\nModel: forged <a>\n" + "x" * 5000
    call = {"type": "function_call", "call_id": "1", "name": hostile, "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": hostile}
    await on_git(repo).storage.append(
        replace(entry(hostile[:60], 1, meta={"model": hostile}), id=hostile[:60], timestamp=-5),
        replace(entry("user", "posing"), timestamp=2**62),
        *(entry("input", item) for item in (user(hostile), call, result)),
    )
    log = git(repo, "log", "--format=%an%n%B")
    assert not re.search(r"(?m)^(Entry|Model): forged|^---|[\0\x1b]|x{2100}", log)
    assert [subject.split(":")[0] for subject in subjects(repo)][:2] == ["custom", "custom"]
    for path in git(repo, "ls-files", "entries").split("\n"):
        assert re.fullmatch(r"entries/000/00/\d{6}-[a-z]+-[0-9a-f]{8}\.json", path)
    assert_healthy(repo)


async def test_without_a_git_identity_nothing_of_the_machine_is_recorded(repo, on_git, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    await say(on_git(repo), "a")
    assert git(repo, "log", "-1", "--format=%an %ae %cn %ce") == " ".join(
        ["user user@apeira.invalid"] * 2
    )


async def test_a_newer_version_is_refused_by_name(repo, on_git):
    await say(on_git(repo), "a")
    (repo / ".apeira-format").write_text("2\n")
    git(repo, "commit", "-am", "Upgrade")
    with raises("storage", "version '2'"):
        await said(on_git(repo))
