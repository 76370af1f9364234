import json
from itertools import count

import pytest

from support import git
from support.session_files import line, write_lines

TOTAL = """def total_price(items):
    prices = [each.price for each in items]

    return sum(prices)
"""
MINE = "from collections import defaultdict\n"


@pytest.fixture
def agent(here, project, repo, tmp_path):
    """Records a session of (prompt, tool, arguments, result) turns, on another machine's paths."""
    numbers = count()

    def record(*turns, folder=project, year=2020):
        session, lines = next(numbers), []
        for prompt, name, arguments, *result in turns:
            id = f"call-{len(lines)}"
            answer = {"type": "tool_result", "tool_use_id": id, "content": "ok"} | (result or [{}])[
                0
            ]
            call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for role, content in (("user", prompt), ("assistant", [call]), ("user", [answer])):
                uuid, parent = f"{session}-{len(lines)}", lines[-1]["uuid"] if lines else None
                fields = {
                    "cwd": str(folder),
                    "timestamp": f"{year}-01-01T00:{session:02}:{len(lines):02}Z",
                }
                lines.append(
                    line(
                        uuid,
                        parent,
                        role,
                        content,
                        role == "assistant" and uuid,
                        sessionId=str(session),
                        **fields,
                    )
                )
        here("-C", repo, "import", write_lines(tmp_path / f"{session}.jsonl", lines))

    return record


@pytest.fixture
def prompts(here, repo, project):
    def prompts(text, name="app.py", *options):
        (project / name).write_bytes(text.encode())
        rows = json.loads(here("-C", repo, "blame", name, "--json", *options).stdout)
        return {row["line"]: row["prompt"] for row in rows}

    return prompts


def write(prompt, content, name="app.py", **result):
    return prompt, "Write", {"file_path": f"/elsewhere/shed/{name}", "content": content}, result


def edit(prompt, old, new, **result):
    return (
        prompt,
        "Edit",
        {"file_path": "/elsewhere/shed/app.py", "old_string": old, "new_string": new},
        result,
    )


def test_lines_go_to_the_edit_that_added_them_and_context_does_not(agent, prompts, here, repo):
    checked = "    check_currencies(prices)\n    return sum(prices)\n"
    agent(
        write("Sum", TOTAL),
        edit("Check", "    return sum(prices)\n", checked),
        edit("Keep", MINE, MINE),
    )
    text = MINE + TOTAL.replace("    return sum(prices)\n", checked)
    assert prompts(text) == {2: "Sum", 3: "Sum", 5: "Check", 6: "Sum"}
    assert prompts("\ufeff" + text.replace("\n", "\r\n"), "app.py", "-L", "3,5") == {
        3: "Sum",
        5: "Check",
    }
    assert "claude-x" in here("-C", repo, "blame", "app.py").stdout


def test_failures_common_lines_other_files_and_other_projects_are_not_attributed(
    agent, prompts, project, tmp_path
):
    (project / "other.py").write_text(TOTAL)
    agent(
        write("Failed", MINE, is_error=True),
        write("Other", TOTAL, "other.py"),
        edit("Common", "x", "return None\n}"),
        write("Scratch", MINE, "gone.py"),
    )
    agent(write("Stranger", TOTAL), folder=tmp_path)
    assert prompts(MINE + TOTAL + "return None\n}\n") == {}


def test_a_rewrite_of_a_file_does_not_take_the_lines_that_it_read(agent, prompts):
    agent(
        ("Read", "Read", {}, {"content": f"     1\t{MINE}"}),
        write("Sum", MINE + TOTAL),
        write("Again", MINE + TOTAL),
    )
    assert prompts(MINE + TOTAL) == {2: "Sum", 3: "Sum", 5: "Sum"}


def test_patches_here_documents_and_parts_of_lines(agent, prompts):
    def patch(name):
        body = f"@@\n {MINE}-old = 1\n+{name}_limit = 100"
        return {"input": f"*** Begin Patch\n*** Update File: app.py\n{body}\n*** End Patch"}

    script = "cat >> app.py <<'END'\nappended_value = 2\nEND\npython - <<X\nonly_executed = 3\nX"
    agent(
        ("Patch", "apply_patch", patch("patched")),
        ("Failed", "apply_patch", patch("rejected"), {"content": "Exit code: 1\nOutput:\n"}),
        ("Shell", "shell", {"command": ["bash", "-lc", script]}),
        edit("Rename", "slow(", "read_quickly("),
    )
    lines = ("patched_limit = 100", "rejected_limit = 100", "appended_value = 2")
    text = MINE + "\n".join([*lines, "only_executed = 3", "x = read_quickly(1)"])
    assert prompts(text) == {2: "Patch", 4: "Shell", 6: "Rename"}


def test_a_commit_is_explained_after_a_squash_and_a_rename(agent, prompts, here, project, repo):
    agent(write("Sum", TOTAL, "draft.py"), edit("Greet", "x", "greet_the_customer()"))
    agent(write("Too late", MINE, "prices.py"), year=2099)
    assert prompts(MINE + TOTAL, "prices.py") == {1: "Too late", 2: "Sum", 3: "Sum", 5: "Sum"}
    prompts("print('hi')\ngreet_the_customer()\n")
    git(project, "add", ".")
    git(project, "commit", "-m", "Squashed")
    turns = json.loads(here("-C", repo, "log", "--commit", "HEAD", "--json").stdout)
    assert [(e["prompt"], e["lines"]) for e in turns] == [
        ("Sum", {"prices.py": [2, 3, 5]}),
        ("Greet", {"app.py": [2]}),
    ]
    git(project, "mv", "app.py", "new name.py")
    git(project, "commit", "-m", "Renamed")
    assert "No recorded edit" in here("-C", repo, "log", "--commit", "HEAD").stderr
    assert prompts("greet_the_customer()\n", "new name.py") == {1: "Greet"}
    assert "is no commit" in here("-C", repo, "log", "--commit", "--all", check=False).stderr
