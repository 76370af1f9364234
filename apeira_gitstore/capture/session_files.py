"""Finding out where each of the coding agents' sessions began. Blocking I/O."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apeira_gitstore.locator.known_projects import Claims, KnownProjects, Origin
from apeira_gitstore.locator.projects import repository_at
from apeira_gitstore.locator.working_trees import WorkingTree
from apeira_gitstore.transcripts import codex_files, gemini
from apeira_gitstore.transcripts.source import ImportContext, Line, Source

_COMMIT = re.compile(r"(?:^|\\n)([0-9a-f]{7,40})\b")
_GIT_STATUS = re.compile(
    r'"type":"session_context".*?Recent commits:((?:\\n[0-9a-f]{7}.*?(?=\\n))+)'
)
_OPENING_BYTES = 2**17


class SessionFiles:
    """`also_try` are folders in which a session may have begun that names it only by a hash."""

    def __init__(self, known: KnownProjects, also_try: Iterable[str] = ()) -> None:
        self._known, self._also_try = known, set(also_try)
        self._context = ImportContext()
        self._followed: set[str] = set()

    def origin_of(self, file: Path, format: str) -> Origin:
        """Return where a session began, deciding that as soon as its file tells anything."""
        if origin := self._known.origin_of(file):
            return origin
        claims = self.claims_of(file, format)
        return self._known.decide(file, claims) if claims.folder else Origin(claims.session)

    def claims_of(self, file: Path, format: str) -> Claims:
        written, fields = 0.0, Line()
        with suppress(OSError):
            written = file.stat().st_mtime
        source = Source(file, self._context)
        with source.reporting("The file"):
            fields = self._first_fields(source, format)
        session = f"{format} {fields.get('sessionId') or fields.get('id') or file}"
        folder = fields["cwd"] if isinstance(fields.get("cwd"), str) else None
        if format == "codex" and (parent := self._codex_source(source, fields)):
            return Claims(session, folder, written, source=parent)
        first = str(fields.get("uuid") or "") or None
        match fields:
            case {"git": {"repository_url": str(url)}}:
                return Claims(session, folder, written, repository_at(url), True)
            case {"git": dict(git)}:
                commits = _COMMIT.findall(str(git.get("commit_hash")))
                return Claims(session, folder, written, None, True, commits)
        if fields.get("gitBranch", "") in ("", "HEAD"):  # As Claude Code has it outside Git.
            return Claims(session, folder, written, first_message=first)
        return Claims(session, folder, written, None, True, _recent_commits(file), first)

    def meta_of(self, file: Path, format: str) -> dict[str, Any]:
        """Describe a session's project, and its commit at the last turn, for the conversation."""
        origin = self.origin_of(file, format)
        if not (projects := self._known.projects_of(origin)):
            return {}
        project = projects[0]
        meta = project.as_meta()
        if project.git_dir and (tree := WorkingTree.around(Path(project.folder))):
            meta["project_folders"] = [project.folder]
            with suppress(OSError):
                if tree.cloned_by() <= (project.known_since or 0):
                    meta["git_commit"] = tree.head_at(file.stat().st_mtime)
        return {key: value for key, value in meta.items() if value}

    def _codex_source(self, source: Source, header: Line) -> Origin | None:
        """Return the origin of the thread that this one was forked from, or is a subagent of."""
        original = header.get("forked_from_id")
        if not (id := original or codex_files.parent_id(header)):
            return None
        if known := self._known.of_session(session := f"codex {id}"):
            return known
        files = codex_files.rollouts_of(source, id)
        if files and session not in self._followed:  # Files that name each other must not loop.
            self._followed.add(session)
            return self.origin_of(files[0], "codex")
        return Origin(session) if original else None

    def _first_fields(self, source: Source, format: str) -> Line:
        if format == "codex":
            return codex_files.header_of(source.path)
        if format != "gemini":
            return source.first_line(lambda line: "cwd" in line)
        objects = (each for _, each in source.objects(gemini.fits) if isinstance(each, dict))
        header = next(objects, {})
        return {
            **header,
            "cwd": gemini.folder_of(source) or self._hashed(header.get("projectHash")),
        }

    def _hashed(self, digest: object) -> str | None:
        folders = self._known.folders() | self._also_try
        return next(
            (e for e in folders if hashlib.sha256(os.fsencode(e)).hexdigest() == digest), None
        )


def _recent_commits(file: Path) -> list[str]:
    """Read the commits that Claude Code tells its model of, as a session begins."""
    with suppress(OSError), file.open("rb") as opened:
        if status := _GIT_STATUS.search(opened.read(_OPENING_BYTES).decode(errors="replace")):
            return _COMMIT.findall(status[1])
    return []
