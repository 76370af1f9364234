"""Comparing the code in a folder with what a session left behind. Blocking I/O."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from apeira.backend import Node, first_words
from apeira_gitstore.catalog.edits import successful_edits
from apeira_gitstore.format.edits import Edit
from apeira_gitstore.history.turns import in_context
from apeira_gitstore.locator.working_trees import WorkingTree

_MOST_NAMED = 5


def differences(folder: Path, meta: Mapping[str, Any], tip: Node) -> Iterator[str]:
    """Yield a sentence for each way in which the code here is not where the session left it."""
    tree = WorkingTree.around(folder)
    branch, commit = meta.get("git_branch"), meta.get("git_commit")
    here = tree.branch() if tree else None
    if tree and branch not in (None, "HEAD", here):
        now = f"on {here}" if here else "on no branch"
        yield f"The session was on the branch {first_words(str(branch), 100)}, and this is {now}."
    if tree and re.fullmatch("[0-9a-f]{7,64}", str(commit)) and not tree.has_commit(str(commit)):
        yield (
            f"The session was at the commit {str(commit)[:12]}, which this clone lacks. "
            "Push it from there, and fetch it."
        )
    top = tree.top if tree else folder
    last_edits = {}
    for _, edit in successful_edits(in_context(tip.path())):
        name = _within_project(edit.path, meta)
        if name and _significant_lines(edit):
            last_edits[name] = edit
    lacking = [name for name, edit in last_edits.items() if not _has(top / name, edit)]
    if lacking:
        names = ", ".join(first_words(each, 100) for each in lacking[:_MOST_NAMED])
        more = f" and {len(lacking) - _MOST_NAMED} more" if lacking[_MOST_NAMED:] else ""
        yield f"The files here lack the session's last edits to {names}{more}."


def _within_project(path: str, meta: Mapping[str, Any]) -> str | None:
    """Name an edited file from the top of its project, on whichever machine that was."""
    began_in, tops = str(meta.get("folder") or "/"), meta.get("project_folders")
    file = PurePosixPath(posixpath.normpath(posixpath.join(began_in, path)))
    for top in tops if isinstance(tops, list) else [began_in]:
        if file.is_relative_to(str(top)):
            return str(file.relative_to(str(top)))
    return None


def _significant_lines(edit: Edit) -> list[str]:
    return [
        line for line in edit.lines if sum(map(str.isalnum, line)) >= 4 and "[masked" not in line
    ]


def _has(file: Path, edit: Edit) -> bool:
    with suppress(OSError, ValueError):
        if file.is_file():
            text = file.read_text("utf-8", "replace")
            return all(line in text for line in _significant_lines(edit))
    return False
