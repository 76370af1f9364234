"""Reading and writing Git's reflogs."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dulwich.reflog import Entry, format_reflog_line, parse_reflog_line

__all__ = ["Entry", "encode_reflog", "read_reflog"]


def read_reflog(path: Path) -> list[Entry]:
    """Read the entries, if the file exists. As Git does, skip a line that a crash has torn."""
    entries = []
    with suppress(FileNotFoundError, IsADirectoryError):
        for line in path.read_bytes().splitlines():
            if b"\t" not in line:  # Git omits the tab before an empty message.
                line += b"\t"
            with suppress(ValueError, IndexError):
                entries.append(parse_reflog_line(line))
    return entries


def encode_reflog(entries: Iterable[Entry]) -> bytes:
    return b"".join(format_reflog_line(*each) + b"\n" for each in entries)
