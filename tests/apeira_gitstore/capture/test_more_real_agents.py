"""OpenCode, Copilot CLI and Qwen Code: what is stored is what they send, and what they are told."""

import json
import shlex

import pytest

from apeira_gitstore import audit, git_storage
from support import code_repository, git
from support.coding_agents import Computer, pieces_of, what_apeira_sends

pytestmark = pytest.mark.slow

STORE = ".local/share/apeira/conversations"
LINE = "paint_colour = choose_colour()\n"
# Copilot CLI puts the time before a prompt, where the mock looks for its orders.
BARE_PROMPTS = {
    "type": "command",
    "bash": """python3 -c 'import json, sys
print(json.dumps({"modifiedTransformedPrompt": json.load(sys.stdin)["prompt"]}))'""",
}


@pytest.fixture
def computer(tmp_path):
    computer = Computer(tmp_path)
    git(tmp_path, "clone", code_repository(tmp_path / "code"), computer.project)
    (hooks := computer.home / ".copilot/hooks").mkdir(parents=True)
    settings = {"version": 1, "hooks": {"userPromptTransformed": [BARE_PROMPTS]}}
    (hooks / "bare.json").write_text(json.dumps(settings))
    # With a plugin, OpenCode waits to install its kit for plugins, unless that seems to be there.
    (modules := computer.home / ".config/opencode/node_modules").mkdir(parents=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    modules.with_name("package-lock.json").write_text(json.dumps(lock))
    return computer


def call(tool, **arguments):
    return shlex.quote(f"CALL {tool} {json.dumps(arguments)}")


def until_stored(prompt):
    return (
        f"until apeira log --all | grep -A20 'user  *{prompt}' | grep -q Mock; do sleep 0.5; done"
    )


def said(pieces):
    """Leave out reminders, which a program writes anew, and reasoning, which is not portable."""
    return [each for each in pieces if each[0] != "reasoning" and not each[1].startswith("<")]


def sent_before(computer, prompt):
    requests = (pieces_of(each) for each in computer.requests() if each.get("tools"))
    return next(said(each)[:-1] for each in requests if each[-1] == ("user", prompt))


def scripts(project):
    file = str(project / "shed.py")
    subagent = {"description": "Ask", "prompt": "Say sub."}
    return {
        "opencode": f"""oc TOOL; oc -c {call("write", filePath=file, content=LINE)}
            oc -c {call("task", **subagent, subagent_type="general")}; oc -c Last""",
        "copilot": f"""cop -p TOOL; cop --continue -p {call("create", path=file, file_text=LINE)}
            cop --continue -p {call("task", **subagent, agent_type="explore", name="sub")}
            cop --continue -p Last""",
        "qwen": f"""qw -p {call("write_file", file_path=file, content=LINE)}
            qw -c -p {call("agent", **subagent, run_in_background=False)}; qw -c -p Last""",
    }


@pytest.mark.parametrize("program", ["opencode", "copilot", "qwen"])
async def test_a_hook_stores_what_the_program_sends_and_what_was_counted(computer, program):
    script = scripts(computer.project)[program]
    computer.run(f"apeira capture install; {script}; {until_stored('Last')}")
    assert "> CALL" in computer.run("apeira capture; apeira blame shed.py")
    assert "apeira_search" in json.dumps(computer.requests()).replace("-", "_").replace("__", "_")

    store = git_storage(computer.home / STORE)
    parent, subagent = sorted(await store.conversations(), key=lambda each: each.name)
    assert (parent.meta["source"], subagent.meta["parent"]) == (program, parent.name)
    assert "1 subagent" in computer.run(f"apeira view {parent.name} --no-open -o page.html 2>&1")
    ours = said(await what_apeira_sends(store.conversation(parent.name), "?"))
    assert ours[: ours.index(("user", "Last"))] == sent_before(computer, "Last")
    unrecorded = 1 if program == "opencode" else 0  # Its request for a title.
    total = (await audit.stats(store)).total
    assert total.output_tokens == 7 * (len(computer.requests()) - unrecorded)
    assert total.input_tokens == 1150 * (len(computer.requests()) - unrecorded)


@pytest.mark.parametrize(
    ("program", "go_on"), [("opencode", "oc $option $id"), ("copilot", "cop $option -p")]
)
async def test_a_session_of_claude_code_goes_on_in_another_program(computer, program, go_on):
    computer.run(
        f"""ask TOOL; ask -c First; apeira capture
        read program option id < <(apeira resume TOOL --print --in {program})
        {go_on} Second; apeira capture"""
    )
    assert sent_before(computer, "Second")[:-2] == [
        each for each in sent_before(computer, "First") if each[0] != "developer"
    ]
    store = git_storage(computer.home / STORE)
    branches = json.loads(computer.run("apeira ls --json"))
    total = (await audit.stats(store)).total
    assert (len(branches), total.turns, total.tool_calls) == (1, 3, 1)


def test_gemini_cli_is_hooked(computer):
    output = computer.run(
        f"apeira capture install; gem -p Hello; {until_stored('Hello')}; apeira ls"
    )
    assert "gemini-" in output
