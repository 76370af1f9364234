"""Asking which prompts led to the lines of a file, or to a change of code, by content alone."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from apeira import ApeiraError
from apeira_gitstore.audit.code_changes import (
    CLOCK_SLACK_MS,
    CodeChange,
    LineDates,
    change_in,
    former_names,
    lines_of,
)
from apeira_gitstore.audit.line_matching import attribute, attribute_deletions
from apeira_gitstore.audit.recorded_edits import Choose, Origin, RecordedEdit, recorded_edits
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.known_projects import project_at
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class BlamedLine:
    """A line of a file. `origin` is `None` unless an agent surely wrote the line."""

    number: int
    text: str
    origin: Origin | None


@dataclass(frozen=True, slots=True)
class TurnBehind:
    """A turn that made a part of a change. `origin` is its first edit there.

    By file, `lines` has the numbers of those that it wrote, and `deleted` counts those it removed.
    """

    origin: Origin
    lines: dict[str, list[int]] = field(default_factory=dict)
    deleted: dict[str, int] = field(default_factory=dict)


async def blame(store: GitStore, file: Path) -> list[BlamedLine]:
    """Give each line of a file the recorded edit that wrote it."""
    return await store.backend.run(lambda history: blamed_lines(history, file))


async def turns_behind(store: GitStore, folder: Path, revision: str) -> list[TurnBehind]:
    """List the turns behind a commit of the project in `folder`, or behind a range `A..B`."""

    def work(history: GitHistory) -> list[TurnBehind]:
        project = project_at(folder)
        return turns_of(history, project, change_in(project.folder, revision))

    return await store.backend.run(work)


def blamed_lines(history: GitHistory, file: Path, choose: Choose = list) -> list[BlamedLine]:
    path = file.resolve()
    content = path.read_bytes()
    if b"\0" in content:
        raise ApeiraError(f"{file} is not UTF-8 text, so it has no lines to explain.")
    project = project_at(path.parent)
    name = path.relative_to(project.folder).as_posix()
    lines = lines_of(content.decode(errors="replace"))
    edits = list(recorded_edits(history, project, _names(project, [name], "HEAD"), choose))
    origins = attribute(lines, edits, LineDates(project.folder, name, None).was_there)
    return [BlamedLine(at + 1, text, origins.get(at)) for at, text in enumerate(lines)]


def turns_of(
    history: GitHistory, project: Project, change: CodeChange, choose: Choose = list
) -> list[TurnBehind]:
    names = _names(project, [each.name for each in change.files], change.commit)
    by_file = defaultdict[str | None, list[RecordedEdit]](list)
    for recorded in recorded_edits(history, project, names, choose):
        if recorded.origin.timestamp <= change.timestamp + CLOCK_SLACK_MS:
            is_gone = recorded.place.kind == "gone"  # It may have been renamed to any of them.
            by_file[None if is_gone else recorded.place.name].append(recorded)

    found: list[tuple[Origin, str, int | None]] = []  # A deleted line has no number.
    for name, lines, added, deleted in change.files:
        dates = LineDates(project.folder, name, change.commit)
        written = attribute(lines, by_file[name] + by_file[None], dates.was_there) if added else {}
        found += (
            (origin, name, at + 1) for at, origin in sorted(written.items()) if at + 1 in added
        )
        removers = attribute_deletions(deleted, by_file[name], is_whole_file=not lines)
        found += ((origin, name, None) for origin in removers.values())

    turns: dict[str, TurnBehind] = {}
    for origin, name, number in sorted(found, key=lambda each: each[0].timestamp):
        turn = turns.setdefault(origin.prompt_entry or origin.entry, TurnBehind(origin))
        if number is None:
            turn.deleted[name] = turn.deleted.get(name, 0) + 1
        else:
            insort(turn.lines.setdefault(name, []), number)
    return list(turns.values())


def _names(project: Project, files: Iterable[str], revision: str) -> dict[str, str]:
    """Map the files' names, and those that they had before a rename, to their present names."""
    names = {name: name for name in files}
    former = {old: new for new in names for old in former_names(project.folder, new, revision)}
    return former | names
