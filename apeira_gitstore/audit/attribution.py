"""Asking which prompts led to the lines of a file, or to a commit, by content alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath

from apeira import ApeiraError
from apeira_gitstore.audit.line_matching import attribute
from apeira_gitstore.audit.recorded_edits import Origin, RecordedEdit, recorded_edits
from apeira_gitstore.errors import SyncError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.known_projects import project_at
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.store.git_store import GitStore

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_CLOCK_SLACK_MS = 60_000


@dataclass(frozen=True, slots=True)
class BlamedLine:
    """`origin` is `None` unless an agent surely wrote the line."""

    number: int
    text: str
    origin: Origin | None


@dataclass(frozen=True, slots=True)
class TurnBehind:
    """A turn that wrote lines of a commit. `origin` is its first edit among them."""

    origin: Origin
    lines: dict[str, list[int]]


async def blame(store: GitStore, file: Path) -> list[BlamedLine]:
    """Give each line of a file the recorded edit, in its project, that wrote it."""

    def work(history: GitHistory) -> list[BlamedLine]:
        path = file.resolve()
        if b"\0" in (content := path.read_bytes()):
            raise ApeiraError(f"{file} is not UTF-8 text, so it has no lines to explain.")
        project = project_at(path.parent)
        name, lines = (
            path.relative_to(project.folder).as_posix(),
            _lines(content.decode("utf-8-sig", "replace")),
        )
        origins = _origins(history, project, {name: lines}, "HEAD", None)[name]
        return [BlamedLine(at + 1, text, origins.get(at)) for at, text in enumerate(lines)]

    return await store.backend.run(work)


async def turns_behind(store: GitStore, folder: Path, revision: str) -> list[TurnBehind]:
    """List the turns that wrote the lines which a commit of the project in `folder` adds."""

    def work(history: GitHistory) -> list[TurnBehind]:
        project = project_at(folder)
        git = partial(Git(Path(project.folder)).check, "--literal-pathspecs")
        try:
            commit = git(
                "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
            ).strip()
        except SyncError:
            raise ApeiraError(
                f"{revision!r} is no commit in {project.folder}. Run this in the project."
            ) from None
        show = partial(
            git,
            "show",
            "--format=",
            "--first-parent",
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
            "-M",
            commit,
        )
        added = dict(_added_lines(show("-z", "--numstat"), show))
        files = {name: _lines(git("cat-file", "blob", f"{commit}:{name}")) for name in added}
        made = 1000 * int(git("log", "-1", "--no-show-signature", "--format=%ct", commit))
        turns: dict[object, TurnBehind] = {}
        origins = _origins(history, project, files, commit, made + _CLOCK_SLACK_MS)
        found = (
            (o, name, at + 1)
            for name in files
            for at, o in origins[name].items()
            if at + 1 in added[name]
        )
        for origin, name, number in sorted(found, key=lambda each: (each[0].timestamp, each[1:])):
            turn = turns.setdefault(origin.prompt_entry or origin.entry, TurnBehind(origin, {}))
            turn.lines.setdefault(name, []).append(number)
        return list(turns.values())

    return await store.backend.run(work)


def _added_lines(numstat: str, show: partial[str]) -> Iterator[tuple[str, set[int]]]:
    """Yield each text file that a commit adds lines to, with their numbers."""
    fields = iter(numstat.split("\0"))
    for row in filter(None, fields):
        count, _, name = row.split("\t", 2)
        names = [name] if name else [next(fields), next(fields)]  # A rename has both.
        if count not in ("0", "-") and "+Subproject commit" not in (
            diff := show("-U0", "--", *names)
        ):
            hunks = ((int(start), int(size or 1)) for start, size in _HUNK.findall(diff))
            yield names[-1], {n for start, size in hunks for n in range(start, start + size)}


def _origins(
    history: GitHistory,
    project: Project,
    files: Mapping[str, list[str]],
    revision: str,
    until: int | None,
) -> dict[str, dict[int, Origin]]:
    stripped = {name: [line.strip() for line in lines] for name, lines in files.items()}
    wanted = {line for lines in stripped.values() for line in lines if re.search(r"\w", line)}
    names = {old: name for name in files for old in _former_names(project, name, revision)}
    names |= {name: name for name in files}

    @cache
    def file_of(path: str) -> str | None:
        """Find the file that any machine's path means: its longest end that exists here."""
        parts = PurePosixPath(path).parts
        ends = ("/".join(parts[at:]) for at in range(parts[:1] == ("/",), len(parts)))
        found = next(
            (e for e in ends if e in names or os.path.isfile(f"{project.folder}/{e}")), None
        )
        return names.get(found or "", found)

    def may_be_wanted(path: str) -> bool:
        return file_of(path) is None or file_of(path) in files

    by_file = defaultdict[str | None, list[RecordedEdit]](list)
    for each in recorded_edits(history, project, may_be_wanted):
        file = file_of(each.edit.path)
        is_early_enough = until is None or each.origin.timestamp <= until
        if is_early_enough and (file or not wanted.isdisjoint(each.edit.lines)):
            by_file[file].append(each)
    return {
        name: attribute(lines, by_file[name], by_file[None]) for name, lines in stripped.items()
    }


def _former_names(project: Project, name: str, revision: str) -> set[str]:
    log = (
        "--literal-pathspecs",
        "log",
        "--follow",
        "--diff-filter=R",
        "--name-status",
        "--format=",
        "-z",
    )
    with suppress(SyncError):  # There may be no repository.
        return set(Git(Path(project.folder)).check(*log, revision, "--", name).split("\0")[1::3])
    return set()


def _lines(text: str) -> list[str]:
    return re.split(r"\r?\n", text.removesuffix("\n").removesuffix("\r")) if text else []
