"""Credentials and personal context, on their way into a store and out of it."""

import base64
import json
import re
import shlex
from pathlib import Path

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import git_storage
from apeira_gitstore.checks.credentials import credentials_in
from apeira_gitstore.format.strings import readable_text
from support import assert_healthy, git, holders
from support.credentials import everyday_credentials
from support.session_files import exchanges, header, item, line, said, turns, write_lines

EVERYDAY = everyday_credentials(1)
TOKEN = EVERYDAY["GitHub token"][1]


def tool_turn(id, parent, name, arguments, output, **fields):
    call = [{"type": "tool_use", "id": id, "name": name, "input": arguments}]
    result = [{"type": "tool_result", "tool_use_id": id, "content": output}]
    yield line(f"{id}-q", parent, "user", f"Step {id}.", **fields)
    yield line(f"{id}-c", f"{id}-q", "assistant", call, id, **fields)
    yield line(id, f"{id}-c", "user", result, **fields)


def test_every_kind_is_masked_whole_and_the_same_in_each_store(tmp_path, here):
    known = {name: pair for name, pair in EVERYDAY.items() if "sentence" not in name}
    lines, parent = [], None
    for number, (text, _) in enumerate(known.values()):
        lines += tool_turn(id := f"t{number}", parent, "Bash", {"command": text}, f"$ x\n{text}")
        parent = id
    file = write_lines(tmp_path / "s.jsonl", lines)
    for store in ("one", "two"):
        assert "Masked" in here("-C", tmp_path / store, "import", file).stdout
    log = json.loads(here("-C", tmp_path / "one", "log", "--json").stdout)
    stored = readable_text([each["entry"]["data"] for each in log])
    parts = {name: re.findall(r"\w{8,}", secret) or [secret] for name, (_, secret) in known.items()}
    assert [name for name in known if any(part in stored for part in parts[name])] == []
    assert all(json.loads(e["entry"]["data"]["arguments"]) for e in log if e["kind"] == "call")
    assert here("-C", tmp_path / "one", "scan").stdout == "Found no credential.\n"
    assert len({git(tmp_path / each, "rev-parse", "HEAD") for each in ("one", "two")}) == 1


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("PASSWORD=Xy7k;Zt9w", "Xy7k;Zt9w"),
        ("A=1\nDB_PASSWORD=Xy7k;Zt9w=4&b=2\nB=2", "Xy7k;Zt9w=4&b=2"),
        ("MQ_PASSWORD='a8 Kt9\"wLm2'", 'a8 Kt9"wLm2'),
        ("UID=app;PWD=Xy7kZt9w11;DATABASE=shop", "Xy7kZt9w11"),
        ('["PASSWORD=Xy7kZt9w11","B=1"]', "Xy7kZt9w11"),
    ],
)
def test_a_value_is_found_whole_and_no_further(text, secret):
    assert [each.text for each in credentials_in(text)] == [secret]


def test_a_repeated_password_is_masked_and_a_plain_word_only_in_its_place(repo, cli, tmp_path):
    env = "DB_PASSWORD=Otter4411!\nURL=postgres://shop:shop@db.invalid/shop"
    lines = [*tool_turn("a", None, "Bash", {}, env), *exchanges("Next.", parent="a")]
    cli("import", file := write_lines(tmp_path / "s.jsonl", lines))
    write_lines(file, [*lines, line("z", "Next.!", "user", "Try Otter4411! in the shop.")])
    cli("import", file)
    assert holders(repo, "Otter4411") == []
    assert "Try [masked: a password] in the shop." in cli("log").stdout
    assert "//shop:[masked: a password in a URL]@db.invalid/shop" in cli("grep", "invalid").stdout


def test_what_is_stored_stays_and_one_step_erases_what_never_left(repo, cli, hub, tmp_path):
    git(tmp_path, "config", "--global", "apeira.maskCredentials", "false")
    lines = list(tool_turn("a", None, "Bash", {}, f"A={TOKEN}\nPASSWORD=Xy7k;Zt9w"))
    cli("import", file := write_lines(tmp_path / "s.jsonl", lines))
    git(tmp_path, "config", "--global", "--unset", "apeira.maskCredentials")
    git(repo, "remote", "add", "origin", hub)
    write_lines(file, [*lines, *exchanges("Next.", parent="a")])
    assert "2 new entries" in cli("import", file).stdout
    refusal = cli("push", check=False).stdout
    erased = cli(*shlex.split(re.search("`apeira -C \\S+ (redact --all)`", refusal)[1]), "--yes")
    assert ("Done." in erased.stdout, "--redacted" in erased.stdout) == (True, False)
    cli("push")
    assert [each["state"] for each in json.loads(cli("erasures", "--json").stdout)] == ["done"]
    assert holders(repo, TOKEN, "Zt9w") == holders(hub, TOKEN, "Zt9w") == []


async def test_what_another_clone_has_sent_does_need_the_push(machine, tmp_path, hub):
    file = write_lines(tmp_path / "s.jsonl", exchanges("swordfish"))
    here, there = await machine("here"), await machine("there")
    for each in (here, there):
        each.cli("import", file)
    await there.store.push()
    assert (await here.store.redact("swordfish")).leftovers == []
    await here.store.pull()
    assert [each.state for each in await here.store.erasures()] == ["unpushed"]
    await here.store.push(redacted=True)
    assert [each.state for each in await here.store.erasures()] == ["done"]
    assert "swordfish" not in git(hub, "log", "--all", "-p")


async def test_an_attached_text_file_is_scanned_and_redacted(repo):
    data = base64.b64encode(f"# Keys\nA={TOKEN}\n".encode()).decode()
    part = {"type": "input_file", "filename": ".env", "file_data": f"data:text/plain;base64,{data}"}
    store = git_storage(repo)
    await (session := create_session(store, "main")).storage.append(entry("input", user([part])))
    [found] = await store.scan()
    erased = await store.redact(finding=found.finding)
    [stored] = (await session.path())[0].data["content"]
    assert (
        base64.b64decode(stored["file_data"].split(",")[1]) == f"# Keys\nA={erased.mark}\n".encode()
    )


@pytest.fixture
def personal_sessions(project):
    """A session of each program, in which every personal text has the word Initech."""
    where, memory = {"cwd": str(project)}, f"{Path.home()}/.claude/projects/p/memory/jobs.md"
    shown = "<system-reminder>\nContents of /x/CLAUDE.md (user's private global instructions):\n"
    lines = [
        *tool_turn("a", None, "Write", {"file_path": memory, "content": "Initech"}, "Ok", **where),
        *tool_turn("b", "a", "Bash", {"command": "cat ~/.claude/CLAUDE.md"}, "Initech", **where),
        *tool_turn(
            "c", "b", "Read", {"file_path": f"{project}/.claude/CLAUDE.md"}, "Tabs.", **where
        ),
        {
            "type": "attachment",
            "uuid": "d",
            "parentUuid": "c",
            "rendered": [{"content": shown + "Initech"}],
        },
    ]
    mention = [{"content": f"Called Read on {Path.home()}/.claude/x"}, {"content": "Initech"}]
    lines += [
        {"type": "attachment", "uuid": "e", "parentUuid": "d", "rendered": mention},
        line("f", "e", "user", "<command-message>mine</command-message>"),
        line("g", "f", "user", "Apply to Initech.", isMeta=True),
        *tool_turn("h", "g", "Bash", {"command": "cd ~/.codex && cat AGENTS.md"}, "Initech"),
    ]
    write_lines(Path.home() / ".claude/projects/p/s.jsonl", lines)
    agents = said("user", "# AGENTS.md instructions for /x\n\nInitech")
    kept = {"message": "So far.", "replacement_history": [agents["payload"]]}
    lines = [
        header("t", instructions="Initech", **where),
        item(type="message", role="developer", content="Initech"),
        *(agents, *turns("Codex.")),
        {"type": "compacted", "payload": kept},
    ]
    write_lines(Path.home() / ".codex/sessions/r.jsonl", lines)


@pytest.mark.usefixtures("personal_sessions")
def test_personal_context_stays_in_ones_own_store(here, tmp_path):
    here("capture")
    assert len(here("grep", "Initech").stdout.splitlines()) >= 5
    for name in ("Step a", "Codex."):
        for format in ("markdown", "openai", "apeira"):
            done = here("export", name, "--format", format)
            assert ("Initech" in done.stdout, "--personal" in done.stderr) == (False, True)
        here("view", name, "--no-open", "-o", page := tmp_path / "page.html")
        assert "Initech" not in page.read_text()
        assert "Initech" in here("export", name, "--format", "apeira", "--personal").stdout
    assert "Initech" in here("export", "--format", "apeira").stdout  # A backup is whole.
    id = here("resume", "Codex.", "--in", "claude-code", "--print").stdout.split()[-1]
    assert "Initech" not in next(Path.home().rglob(f"{id}.jsonl")).read_text()

    here("capture", "include", "--to", team := tmp_path / "team")
    assert holders(team, "Initech") == []
    assert "Tabs." in here("-C", team, "grep", "Tabs").stdout
    assert "personal context" not in here("capture", "status").stdout


@pytest.mark.usefixtures("personal_sessions")
def test_what_a_team_has_already_is_reported_and_erased(here, hub, tmp_path):
    here("-C", team := tmp_path / "team", "capture")
    git(team, "remote", "add", "origin", hub)
    here("-C", team, "push")
    here("clone", hub, colleague := tmp_path / "colleague")
    here("capture", "include", "--to", team)
    advice = re.search("`apeira (.*--personal)`", here("capture", "status").stdout)[1]
    here(*shlex.split(advice), "--yes", cwd="/")
    here("-C", team, "push", "--redacted")
    here("capture")
    here("-C", colleague, "pull")
    here("-C", colleague, "erasures", "accept", "--yes")
    assert holders(team, "Initech") == holders(colleague, "Initech") == []
    assert "Initech" not in git(hub, "log", "--all", "-p")
    assert "personal context" not in here("capture", "status").stdout
    assert_healthy(team, only_namespaces=True)
