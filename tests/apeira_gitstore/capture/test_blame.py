import json
from itertools import count

import pytest

from support import git
from support.credentials import everyday_credentials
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


def write_at(prompt, path, content):
    result = {"content": "File created successfully"}
    return prompt, "Write", {"file_path": str(path), "content": content}, result


def commit(project, date="2021-01-01T00:00:00Z"):
    git(project, "add", "-A")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", date)
        git(project, "commit", "-m", "Work")


def test_an_edit_counts_by_where_it_was(agent, prompts, project, tmp_path):
    (tmp_path / "scratch").mkdir()
    agent(write_at("Scratch", tmp_path / "scratch/app.py", TOTAL))
    assert prompts(TOTAL) == {}
    agent(write_at("From above", project / "app.py", TOTAL), folder=tmp_path)
    assert set(prompts(TOTAL).values()) == {"From above"}


@pytest.mark.parametrize(("committed", "expected"), [("2019", set()), ("2021", {"Worktree"})])
def test_an_edit_in_a_folder_that_is_gone_counts_unless_the_lines_are_older(
    agent, prompts, project, tmp_path, committed, expected
):
    (project / "app.py").write_text(TOTAL)
    commit(project, f"{committed}-01-01T00:00:00Z")
    agent(write_at("Worktree", tmp_path / "gone/app.py", TOTAL), folder=tmp_path / "gone")
    assert set(prompts(TOTAL).values()) == expected


def test_lines_outlast_a_formatter(agent, prompts):
    agent(write("Load", "name = get('SHOP', 'shop.toml')\nsize = max(\n  width,\n  height)\n"))
    formatted = 'name = get(\n    "SHOP",\n    "shop.toml",\n)\nsize = max(width, height)\n'
    assert prompts(formatted).keys() == {1, 2, 3, 5}
    assert prompts("name = get('SHOP') + 'shop.toml'\n") == {}


def test_a_respelt_literal_loses_only_its_own_line(agent, prompts):
    agent(write("Table", "limits = {'retries': 3, 'timeout': 30, 'background': 0xff}\n"))
    text = 'limits = {\n  "retries": 3,\n  "timeout": 30,\n  "background": 0xFF,\n}\n'
    assert prompts(text).keys() == {1, 2, 3}


def test_a_change_of_one_token_is_found(agent, prompts):
    agent(edit("Longer", "30", "60"), edit("Inclusive", "if a < b:", "if a <= b:"))
    text = "wait = 60\nif a <= b:\nport = 8600\n"
    assert prompts(text) == {1: "Longer", 2: "Inclusive"}
    assert prompts(text + "other = 60\n") == {2: "Inclusive"}


@pytest.mark.parametrize(
    "literal",
    [json.dumps, "`{}`".format, lambda text: f"{json.dumps(text.splitlines())}.join('\\n')"],
)
def test_a_patch_inside_javascript_is_found(agent, prompts, literal):
    def script(name):
        patch = f"*** Begin Patch\n*** Update File: app.py\n+{name}_limit = 100\n*** End Patch"
        return {"input": f"// It's short.\nawait tools.apply_patch({literal(patch)});"}

    failure = {"content": "Script failed\nOutput:\n"}
    caught = {"content": "Script completed\nOutput:\napply_patch verification failed"}
    agent(("Patch", "exec", script("upper")), ("Failed", "exec", script("lower"), failure))
    agent(("Caught", "exec", script("lower"), caught))
    assert prompts("upper_limit = 100\nlower_limit = 100\n") == {1: "Patch"}


def test_a_branch_is_reviewed_with_its_plan_and_its_deletions(here, project, repo, tmp_path):
    key = everyday_credentials(0)["OpenAI project key"][1]
    (project / "old.py").write_text("legacy_discount = 5\nkeep_this_line = 1\n")
    (project / "unused.py").write_text("pass\n")
    commit(project)
    git(project, "branch", "base")
    (project / "app.py").write_text(MINE + TOTAL)
    commit(project)
    (project / "old.py").write_text("keep_this_line = 1\n")
    (project / "unused.py").unlink()
    commit(project)

    def call(name, **arguments):
        use = {"type": "tool_use", "id": name, "name": name, "input": arguments}
        return [use], [{"type": "tool_result", "tool_use_id": name, "content": "ok"}]

    said = [
        *(f"Sum the cart ``` @team {key}", "I will add total_price.", "Yes, go ahead"),
        *call("Write", file_path="app.py", content=TOTAL),
        *("Done.", "Drop the discount"),
        *call("Edit", file_path="old.py", old_string="legacy_discount = 5\n", new_string=""),
        *call("Bash", command="git rm unused.py"),
    ]
    fields = {"cwd": str(project), "timestamp": "2020-01-01T00:00:00Z"}
    lines = [
        line(f"m{n}", (n and f"m{n - 1}") or None, ("user", "assistant")[n % 2], each, **fields)
        for n, each in enumerate(said)
    ]
    git(tmp_path, "config", "--global", "apeira.maskCredentials", "false")
    here("-C", repo, "import", write_lines(tmp_path / "s.jsonl", lines))

    review = json.loads(here("-C", repo, "log", "--commit", "base..HEAD", "--json").stdout)
    [conversation] = review["conversations"]
    assert (review["agent_lines"], review["lines"], review["share"]) == (3, 4, 0.75)
    assert conversation["files"] == ["app.py", "old.py", "unused.py"]
    assert [each["plan"] for each in conversation["turns"]] == ["I will add total_price.", None]
    [deletion] = json.loads(here("-C", repo, "log", "--commit", "HEAD", "--json").stdout)
    assert deletion["deleted"] == {"old.py": 1, "unused.py": 1}
    page = here("-C", repo, "log", "--commit", "base..", "--markdown").stdout
    assert "````text\nSum the cart ``` @team [masked" in page
    assert "3 of 4 added lines (75%)" in page
    assert key[8:20] not in page + here("-C", repo, "log", "--commit", "base..").stdout


def test_a_review_does_not_quote_what_a_session_did_outside_the_project(
    agent, here, project, repo, tmp_path
):
    agent(
        ("Private plans", "Read", {}), write_at("Sum", project / "app.py", TOTAL), folder=tmp_path
    )
    (project / "app.py").write_text(TOTAL)
    commit(project)
    page = here("-C", repo, "log", "--commit", "HEAD", "--markdown").stdout
    assert "Sum" in page
    assert "Private" not in page
