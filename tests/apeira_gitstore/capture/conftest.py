import json
from pathlib import Path

import pytest

from support import apeira, code_repository
from support.session_files import exchanges, write_lines


@pytest.fixture
def project(tmp_path):
    return code_repository(tmp_path / "shed")


@pytest.fixture
def here(project):
    """Runs a command in the project."""
    return lambda *args, **options: apeira(*args, **{"cwd": project, **options})


@pytest.fixture
def titles(here):
    def titles(*args, **options):
        rows = json.loads(here(*args, "--json", **options).stdout)
        return sorted({row["title"] for row in rows})

    return titles


@pytest.fixture
def claude_session(project):
    """Writes a session where Claude Code would."""

    def write(*words, folder=project):
        lines = exchanges(*words, sessionId=words[0], cwd=str(folder))
        return write_lines(Path.home() / f".claude/projects/p/{words[0]}.jsonl", lines)

    return write
