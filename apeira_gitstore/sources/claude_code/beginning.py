"""What a Claude Code session says of where it began."""

import re
from contextlib import suppress
from pathlib import Path

from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import SourceFile, text_in

_GIT_STATUS = re.compile(
    r'"type":"session_context".*?Recent commits:((?:\\n[0-9a-f]{7}.*?(?=\\n))+)'
)
_COMMIT = re.compile(r"\\n([0-9a-f]{7,40})\b")
_OPENING_BYTES = 2**17


def beginning_of(source: SourceFile) -> Beginning:
    line = source.first_line(lambda line: "cwd" in line)
    has_a_branch = line.get("gitBranch", "") not in ("", "HEAD")  # Outside Git it has either.
    return Beginning(
        text_in(line, "sessionId"),
        text_in(line, "cwd"),
        was_in_a_repository=has_a_branch,
        commits=_recent_commits(source.path) if has_a_branch else (),
        first_message=text_in(line, "uuid"),
    )


def _recent_commits(file: Path) -> list[str]:
    """Read the commits that Claude Code tells its model of, as a session begins."""
    with suppress(OSError), file.open("rb") as opened:
        status = _GIT_STATUS.search(opened.read(_OPENING_BYTES).decode(errors="replace"))
        if status:
            return _COMMIT.findall(status[1])
    return []
