"""A session goes from one computer to another and back, between the real programs."""

import json
import shlex
import sys

import pytest

from apeira.backend import text_of
from support import PROJECT, code_repository, git
from support.coding_agents import Computer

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


@pytest.mark.parametrize("second", GO_ON)
@pytest.mark.parametrize("first", GO_ON)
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


def test_codex_shows_a_resumed_session_and_takes_a_typed_prompt(tmp_path):
    computer = Computer(tmp_path)
    typist = shlex.join([sys.executable, str(PROJECT / "tests/support/terminal.py")])
    computer.run(
        f"""ask Lighthouse; apeira capture install
        {typist} 'apeira resume Lighthouse --in codex' Lighthouse Second; {UNTIL % "Second"}
        apeira ls --json > ls.json"""
    )
    # Codex also asks for a title.
    [items] = (e["input"] for e in computer.requests() if "Lighthouse" in str(e.get("input")))
    prompts = [text_of(each["content"]) for each in items if each.get("role") == "user"]
    assert [each for each in prompts if each[0] not in "<#"] == ["Lighthouse", "Second"]
    assert len(json.loads((computer.project / "ls.json").read_text())) == 1
