"""Naming, listing, reading and counting conversations."""

import pytest

from apeira import Usage, as_tool, compact, create_agent, create_session, run, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import audit, git_storage
from support.session_files import answer, exchanges, line, use, write_lines


@pytest.fixture
def imported(cli, tmp_path):
    """A session with a rewind, a subagent and a tool that fails, and an older, plain one."""
    shed = [
        line("c", None, "user", "Rules.\n" * 50, isMeta=True),
        *exchanges("Paint the shed", "abandoned", parent="c"),
        line("q", "Paint the shed!", "user", "Use the brush"),
        line("u", "q", "assistant", use("brush"), "m"),
        line("r", "u", "user", [{**answer("brush")[0], "is_error": True}]),
    ]
    old = list(exchanges("Plant pears", sessionId="t", timestamp="2020-01-01T12:00", cwd="/garden"))
    old[1]["message"] |= {
        "model": "claude-opus-4-5",
        "usage": {"input_tokens": 1000, "output_tokens": 1000},
    }
    sub = exchanges("task", isSidechain=True, agentId="1")
    for name, lines in {"s": shed, "t": old, "agent-1": sub}.items():
        write_lines(tmp_path / f"files/{name}.jsonl", lines)
    cli("import", tmp_path / "files")


def test_ls_has_a_row_for_each_conversation(imported, cli):
    shed, pears = cli("ls").stdout.splitlines()
    assert shed.endswith("claude-code  Paint the shed (2 branches, 1 subagent)")
    assert (pears[0], "2020-01-01" in pears) == ("*", True)
    assert len(cli("ls", "--branches").stdout.splitlines()) == 4


def test_commands_take_a_unique_part_of_a_name_or_a_title(imported, cli, as_json):
    name = next(e["conversation"] for e in as_json("ls") if e["title"] == "Paint the shed")
    for text in (name, name[-7:], "SHED"):
        assert cli("log", text).stdout == cli("log", f"{name}/main").stdout
    assert "could be" in cli("log", "claude", check=False).stderr
    assert (
        "Plant pears"
        in cli("diff", "shed", "pears").stdout
        + cli("export", "pears", "--format", "markdown").stdout
    )
    assert (
        as_json("stats", "pears")["total"]["turns"],
        cli("grep", "pears", "shed", check=False).returncode,
    ) == (1, 1)
    assert len(cli("branch", "shed").stdout.splitlines()) == 3
    assert name in cli("delete", "--purge", "--yes", "shed", check=False).stderr
    assert name in cli("delete", "--purge", "--dry-run", "shed").stdout
    assert name in cli("checkout", "shed").stdout


def test_log_folds_context_and_finds_failed_calls(imported, cli, as_json):
    assert "context    Rules. Rules." in (folded := cli("log", "shed").stdout)
    assert ("(50 lines)" in folded, cli("log", "shed", "--full").stdout.count("Rules.")) == (
        True,
        50,
    )
    assert [each["kind"] for each in as_json("log", "--all", "--failed")] == ["call", "result"]


def test_a_call_without_an_id_matches_only_itself(cli, as_json, tmp_path):
    call = line("c", "q", "assistant", [{"type": "tool_use", "name": "bash"}])
    lines = [line("q", None, "user", "List"), call, *exchanges("other", parent="c")]
    cli("import", write_lines(tmp_path / "s.jsonl", lines))
    assert [each["kind"] for each in as_json("log", "--tool", "bash")] == ["call"]


def test_stats_by_time_and_by_group_with_costs(imported, cli, as_json):
    old = as_json("stats", "--until", "2020-12-31")["total"]
    assert (old["turns"], old["cost"], old["unpriced_tokens"]) == (1, pytest.approx(0.03), 0)
    new = as_json("stats", "--since", "2021-01-01")["total"]
    assert (new["turns"], new["cached_tokens"], new["cost"], new["unpriced_tokens"]) == (
        4,
        36,
        0,
        48,
    )
    turns = {
        by: {k: v["turns"] for k, v in as_json("stats", "--by", by)["groups"].items()}
        for by in ("conversation", "project", "person")
    }
    assert sorted(turns["conversation"].values()) == [1, 4]
    assert turns["project"] == {"/garden": 1, "none": 4}
    assert turns["person"] == {"Test User <test@example.com>": 5}
    assert "$0.0300+" in cli("stats").stdout


@pytest.mark.parametrize("is_child_stored", [False, True])
async def test_every_request_counts_once(repo, is_child_stored):
    store = git_storage(repo)
    grandchild = create_agent(runner=scripted(["c", Usage(1000, 0, 500, 0)]))
    storage = (
        create_session(store.conversation("child"), "main").storage if is_child_stored else None
    )
    script = scripted([tool_call("ask_agent", input="?"), Usage(100)], [Usage(100), ValueError()])
    child = create_agent(runner=script, tools=[as_tool(grandchild)], storage=storage)
    parent = create_agent(
        runner=scripted([tool_call("ask_agent", input="?"), Usage(10)], ["a", Usage(10)]),
        tools=[as_tool(child)],
        storage=create_session(store, "main").storage,
        plugins=[compact(scripted(["So far.", Usage(1, 7, 0, 3)]), context_length=10)],
    )
    await run(parent, user("Go"))
    total = (await audit.stats(store)).total
    assert (total.input_tokens, total.cached_tokens, total.reasoning_tokens) == (1221, 500, 3)
