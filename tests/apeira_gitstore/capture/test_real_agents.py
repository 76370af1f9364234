"""A session goes from one computer to another and back, between the real programs."""

import json
import os
import shlex
import sys
from itertools import permutations
from pathlib import Path

import pytest

from apeira.backend import text_of
from support import PROJECT, apeira_process, code_repository, git, holders
from support.coding_agents import Computer
from support.credentials import everyday_credentials
from support.gitea import USER

pytestmark = pytest.mark.slow

UNTIL = "until apeira log --all | grep -A20 'user  *%s' | grep -q Mock; do sleep 0.2; done"
STORE = "~/.local/share/apeira/conversations"
GO_ON = {"claude-code": "ask --resume", "codex": "cx resume"}
PATCH = "*** Begin Patch\n*** Add File: shed.py\n+paint_colour = choose_colour()\n*** End Patch\n"
WRITE = {"file_path": "shed.py", "content": "paint_colour = choose_colour()\n"}
BEGIN = {
    "claude-code": f"ask TOOL; ask -c 'CALL Write {json.dumps(WRITE)}'; ask -c First",
    "codex": f"""cx TOOL; cx resume --last 'CALL apply_patch {json.dumps(PATCH)}'
        cx resume --last First""",
}


@pytest.mark.parametrize(
    ("first", "second"),
    [*permutations(GO_ON), *(pytest.param(each, each, marks=pytest.mark.full) for each in GO_ON)],
)
def test_captured_synced_resumed_and_synced_back(tmp_path, hub, first, second):
    code = code_repository(tmp_path / "code")
    one, two = Computer(tmp_path / "one"), Computer(tmp_path / "two", "другой 🌲/" + "long" * 55)
    for each in (one, two):
        git(tmp_path, "clone", code, each.project)
        each.run(f"apeira capture install; git -C {STORE} remote add origin {hub}")
    one.run(f"{BEGIN[first]}; {UNTIL % 'First'}; apeira sync")
    two.run(
        f"""apeira sync; id=$(echo | apeira resume --print --in {second} | cut -d' ' -f3)
        {GO_ON[second]} $id Second; {UNTIL % "Second"}; apeira sync"""
    )
    said = [
        each
        for each in one.last_request()
        if each[0] != "developer" and not each[1].startswith(("<", "#"))
    ]
    sent = two.last_request()
    expected = [each for each in said if each[0] != "reasoning" or first == second]
    assert [each for each in sent if each in said] == expected
    assert ("user", "Second") in sent

    output = one.run(
        f"""apeira sync; id=$(echo | apeira resume --print --in {first} | cut -d' ' -f3)
        {GO_ON[first]} $id Third >/dev/null; {UNTIL % "Third"}
        apeira ls --json > ls.json; apeira stats --json > stats.json; apeira blame shed.py"""
    )
    prompts = [text for kind, text in one.last_request() if kind == "user" and text[0] not in "<#"]
    assert [each.split()[0] for each in prompts] == ["TOOL", "CALL", "First", "Second", "Third"]
    branches, stats = (json.loads((one.project / f"{e}.json").read_text()) for e in ("ls", "stats"))
    assert (len(branches), stats["total"]["turns"]) == (1, 5)
    assert stats["total"]["output_tokens"] == 7 * len(one.requests() + two.requests())
    assert "> CALL" in output


def test_codex_shows_a_resumed_session_and_a_warning(tmp_path):
    """The sync fails, as there is no remote."""
    computer = Computer(tmp_path)
    typist = shlex.join([sys.executable, str(PROJECT / "tests/support/terminal.py")])
    computer.run(
        f"""ask Lighthouse; apeira capture install --sync
        {typist} 'apeira resume Lighthouse --in codex' Lighthouse Second failing &&
        {UNTIL % "Second"} &&
        apeira ls --json > ls.json"""
    )
    # Codex also asks for a title.
    [items] = (e["input"] for e in computer.requests() if "Lighthouse" in str(e.get("input")))
    prompts = [text_of(each["content"]) for each in items if each.get("role") == "user"]
    assert [each for each in prompts if each[0] not in "<#"] == ["Lighthouse", "Second"]
    assert "Apeira is" not in json.dumps(computer.requests())
    assert len(json.loads((computer.project / "ls.json").read_text())) == 1


def test_two_machines_and_a_team_on_gitea(tmp_path, gitea):
    """The programs have no network, so the host is reached from outside their namespace."""
    code, own, team = (
        code_repository(tmp_path / "code"),
        gitea.new_repository(),
        gitea.new_repository(),
    )
    laptop, desktop, colleague = (Computer(tmp_path / name) for name in ("l", "d", "c"))

    def outside(computer, *args):
        environment = os.environ | {"HOME": str(computer.home)}
        return apeira_process(*args, cwd=computer.project, env=environment).stdout

    for each in (laptop, desktop, colleague):
        git(tmp_path, "clone", code, each.project)
    token = everyday_credentials(2)["GitHub token"][1]
    (laptop.project / ".env").write_text(f"GITHUB_TOKEN={token}\n")
    laptop.run(
        """echo Initech | tee ~/.claude/CLAUDE.md > ~/.codex/AGENTS.md
        ask 'CALL Bash {"command": "cat .env"}'; cx Lighthouse; cd ~; ask Diary"""
    )
    outside(laptop, "capture", "include", "--to", team)
    for each in (laptop, desktop):
        outside(each, "capture", "install", "--remote", own)
    outside(colleague, "capture", "include", "--to", team)
    assert "Initech" in outside(desktop, "grep", "Initech")
    assert "[masked" in outside(colleague, "log", "CALL")
    for url in (own, team):
        assert gitea.api.get(f"/repos/{USER}/{Path(url).stem}").json()["default_branch"] == "readme"
    git(tmp_path, "clone", "--mirror", team, mirror := tmp_path / "mirror")
    assert holders(mirror, "Initech", token, "Diary") == []

    id = outside(colleague, "resume", "Lighthouse", "--in", "claude-code", "--print").split()[-1]
    screen = colleague.run(
        f"""ask --resume {id} Second
        until ! apeira capture status >/dev/null; do sleep 0.5; done
        for turn in Third Fourth; do
            ask --resume {id} $turn --output-format stream-json --verbose
        done"""
    )
    assert screen.count("Apeira is failing") == 1
    sent = json.dumps(colleague.requests())
    assert ("Lighthouse" in sent, "Initech" in sent, "Apeira is" in sent) == (True, False, False)


def test_each_program_recalls_what_the_other_did_on_another_machine(tmp_path, hub):
    code = code_repository(tmp_path / "code")
    one, two = Computer(tmp_path / "one"), Computer(tmp_path / "two")
    for each in (one, two):
        git(tmp_path, "clone", code, each.project)
        each.run(f"apeira capture install; git -C {STORE} remote add origin {hub}")
    one.run(f"ask 'Lighthouse paint is red'; {UNTIL % 'Lighthouse'}; apeira sync")
    two.run(f"cx 'Harbour depth is nine'; {UNTIL % 'Harbour'}; apeira sync")

    # The mock cannot name a tool in a namespace, so Codex calls it from JavaScript.
    script = json.dumps('text(await tools.mcp__apeira__search({query: "lighthouses"}))')
    waits = "-c mcp_servers.apeira.required=true -c mcp_servers.apeira.startup_timeout_sec=50"
    two.run(f"cx {waits} --enable code_mode {shlex.quote(f'CALL exec {script}')}")
    assert "paint is red" in json.dumps(two.requests()[-1]["input"][-1])
    call = shlex.quote('CALL mcp__apeira__search {"query": "harbours"}')
    one.run(f"apeira sync; ask {call} --allowedTools mcp__apeira__search; {UNTIL % 'CALL'}")
    assert "depth is nine" in json.dumps(one.requests()[-1]["messages"])

    for each, words in ((one, "depth"), (two, "paint")):
        hits = json.loads(each.run(f"apeira capture >/dev/null; apeira search --json {words}"))
        assert [hit["role"] for hit in hits] == ["user"]
