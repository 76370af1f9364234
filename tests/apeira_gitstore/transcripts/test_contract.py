"""What every source has to do. A new one needs a sample in `support/samples.py`."""

import json
from pathlib import Path

import pytest

from apeira import AgentEntry
from apeira.backend import Record
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format import items
from apeira_gitstore.locator.settings import Settings
from apeira_gitstore.sources.registry import FORMATS, PROGRAMS
from apeira_gitstore.transcripts.import_plan import recognise
from support import apeira, code_repository
from support.samples import ANSWER, LINE, PROMPT, put_in_place, sample
from support.session_files import write_lines

each_format = pytest.mark.parametrize("name", FORMATS)
each_program = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture
def project(tmp_path):
    return code_repository(tmp_path / "shed")


def output(project, *args):
    return json.loads(apeira(*args, "--json", cwd=project).stdout)


@each_format
async def test_it_is_recognised_and_imported_once(name, write, store):
    file = write(sample(name))
    assert recognise([file]).files == {file: name}
    assert (await store.take(file)).problems == []
    said = [each.data for path in (await store.entries()).values() for each in path]
    assert all(text in json.dumps(said, ensure_ascii=False) for text in (PROMPT, ANSWER))
    assert (await store.take(write(sample(name), "copy.jsonl"))).changed == []


@each_format
async def test_a_file_as_windows_saves_it_gives_the_same_entries(name, write, new_store):
    clean, saved = new_store(), new_store()
    await clean.take(file := write(sample(name)))
    lines = [json.dumps(each, ensure_ascii=False) for each in sample(name)]
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(lines) + "\r\n\r\n").encode())
    assert (await saved.take(file)).problems == []
    assert await saved.entries() == await clean.entries()


@each_program
def test_it_is_captured_into_its_project_with_its_tokens_and_edits(name, project):
    put_in_place(name, project)
    (project / "shed.py").write_text(LINE)
    apeira("capture", cwd=project)
    assert [row["title"] for row in output(project, "ls", "--here")] == [PROMPT]
    total = output(project, "stats")["total"]
    counts = [total[key] for key in ("turns", "tool_calls", "input_tokens", "output_tokens")]
    assert counts == [1, 1, 20, 4]
    assert PROMPT in apeira("blame", "shed.py", cwd=project).stdout


@each_program
def test_an_excluded_project_is_left_out(name, project):
    put_in_place(name, project)
    apeira("capture", "exclude", cwd=project)
    assert "Imported 0" in apeira("capture", cwd=project).stdout


@each_program
def test_its_home_counts_as_personal(name):
    call = items.call("c", "read", {"path": str(PROGRAMS[name].home() / "AGENTS.md")})
    record = Record.of(AgentEntry("1", "input", call, 0, meta={"imported": "x"}))
    assert b"AGENTS.md" not in PersonalContext().left_out_of(record).data


@pytest.mark.parametrize("name", [name for name, each in PROGRAMS.items() if each.hook])
def test_uninstall_takes_out_exactly_what_install_added(name, project):
    def settings():
        ours = Settings.load().file.parent, Path.home() / ".local", Path.home() / ".cache"
        files = (each for each in Path.home().rglob("*") if each.is_file())
        return {e: e.read_bytes() for e in files if not any(map(e.is_relative_to, ours))}

    program = PROGRAMS[name]
    program.home().mkdir(parents=True)
    text = '{\n  // Easier on the eyes.\n  "theme": "dark" /* For now. */\n}\n'
    (program.home() / "settings.json").write_text(text)
    before = settings()
    apeira("capture", "install", cwd=project)
    assert program.hook.installed().commands
    assert "need no change" in apeira("capture", "install", cwd=project).stdout
    apeira("capture", "uninstall", cwd=project)
    assert (program.hook.installed().commands, settings()) == ([], before)


# OpenCode's is written by the program itself, and tested with it.
@pytest.mark.parametrize("name", [n for n, e in PROGRAMS.items() if e.write and n != "opencode"])
def test_a_session_that_it_wrote_comes_back_with_nothing_new(name, project):
    put_in_place("pi", project)
    apeira("capture", cwd=project)
    apeira("resume", "Paint", "--in", name, "--print", cwd=project)
    program = PROGRAMS[name]
    [file] = (path for place in program.places() for path in program.sessions_in(place))
    assert ANSWER in file.read_text()
    assert "Imported 0 conversations; 1 already" in apeira("capture", cwd=project).stdout


def test_a_file_of_the_users_under_our_name_is_left_alone(project):
    plugin = write_lines(PROGRAMS["opencode"].home() / "plugins/apeira.js", ["mine"])
    assert "did not write it" in apeira("capture", "install", cwd=project).stderr
    apeira("capture", "uninstall", cwd=project)
    assert plugin.read_text() == '"mine"\n'
