"""Finding out where each of the coding agents' sessions began. Blocking I/O."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apeira_gitstore.locator.known_projects import Claims, KnownProjects, Origin
from apeira_gitstore.locator.projects import repository_at
from apeira_gitstore.locator.working_trees import WorkingTree
from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import ImportContext, SourceFile
from apeira_gitstore.sources.registry import PROGRAMS


class SessionFiles:
    """`also_try` are folders in which a session may have begun that names it only by a hash."""

    def __init__(self, known: KnownProjects, also_try: Iterable[str] = ()) -> None:
        self._known, self._also_try = known, set(also_try)
        self._context = ImportContext()
        self._followed: set[str] = set()

    def origin_of(self, file: Path, format: str) -> Origin:
        """Return where a session began, deciding that as soon as its file tells anything."""
        origin = self._known.origin_of(file)
        if origin:
            return origin
        claims = self.claims_of(file, format)
        return self._known.decide(file, claims) if claims.folder else Origin(claims.session)

    def claims_of(self, file: Path, format: str) -> Claims:
        program, source = PROGRAMS[format], SourceFile(file, self._context)
        written, said = 0.0, Beginning()
        with source.reporting("The file"):
            written = program.revision(file).written
            said = program.beginning(source)
        return Claims(
            f"{format} {said.session or file}",
            said.folder or self._folder_with(said.folder_digest),
            written,
            repository_at(said.repository_url or ""),
            said.was_in_a_repository,
            said.commits,
            said.first_message,
            self._origin_of_earlier(format, *said.made_from) if said.made_from else None,
        )

    def meta_of(self, file: Path, format: str) -> dict[str, Any]:
        """Describe a session's project, and its commit at the last turn, for the conversation."""
        origin = self.origin_of(file, format)
        projects = self._known.projects_of(origin)
        if not projects:
            return {}
        project = projects[0]
        meta = project.as_meta()
        tree = WorkingTree.around(Path(project.folder)) if project.git_dir else None
        if tree:
            meta["project_folders"] = [project.folder]
            with suppress(OSError):
                if tree.cloned_by() <= (project.known_since or 0):
                    meta["git_commit"] = tree.head_at(PROGRAMS[format].revision(file).written)
        return {key: value for key, value in meta.items() if value}

    def _origin_of_earlier(self, format: str, id: str, file: Path | None) -> Origin:
        """Return the origin of a session that another was forked or spawned from."""
        session = f"{format} {id}"
        known = self._known.of_session(session)
        if known:
            return known
        if file and session not in self._followed:  # Files that name each other must not loop.
            self._followed.add(session)
            return self.origin_of(file, format)
        return Origin(session)

    def _folder_with(self, digest: str | None) -> str | None:
        """Find the known folder that has this SHA-256."""
        folders = self._known.folders() | self._also_try if digest else set()
        matches = (e for e in folders if hashlib.sha256(os.fsencode(e)).hexdigest() == digest)
        return next(matches, None)
