"""What this machine remembers of its clones, and of where each session began. Blocking I/O."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.locator.projects import Project, repository_at
from apeira_gitstore.locator.settings import settings_file
from apeira_gitstore.locator.working_trees import WorkingTree


class Claims(NamedTuple):
    """What a session's file says of where it began, and when the file was last written.

    `first_message` is an id that its forks have too. `source` is the session that it came from.
    """

    session: str
    folder: str | None
    written: float
    repository: str | None = None
    was_in_a_repository: bool = False
    commits: Sequence[str] = ()
    first_message: str | None = None
    source: "Origin | None" = None


@dataclass(frozen=True)
class Origin:
    """The evidence of a session's project, as it was when the session was first seen.

    `in_folder` is what its folder held, unless that is not what the session saw there.
    `is_private` sends it to the user's own store, unless its project is excluded.
    """

    session: str
    folder: str | None = None
    repository: str | None = None
    in_folder: Project | None = None
    is_private: bool = False
    first_message: str | None = None


class KnownProjects:
    """Works out which project a folder or a session belongs to, and remembers the answers.

    They are saved only when it is opened with `updating`.
    """

    def __init__(self, settings: Path | None = None) -> None:
        self._file = (settings or settings_file()).with_name("projects.json")
        self._at: dict[Path, Project] = {}
        self._clones: list[Project] = []
        self._origins: dict[str, Origin] = {}  # By the session's file.
        self._saved = b""
        self._load()
        self._by_session = {each.session: each for each in self._origins.values()}

    @classmethod
    @contextmanager
    def updating(cls, settings: Path) -> Iterator[Self]:
        """Load, and save after the block. Other processes wait meanwhile."""
        disk.make_folders(settings.parent)
        with disk.locked(settings.parent, os.O_RDONLY):
            known = cls(settings)
            yield known
            known._save()

    def project_at(self, folder: Path) -> Project:
        """Find the project that contains a folder. Outside any repository, that is the folder."""
        folder = folder.resolve()
        tree = WorkingTree.around(folder)
        if tree is None:
            return Project(str(folder))
        if tree.top not in self._at:
            self._at[tree.top] = replace(self._clone_of(tree), folder=str(tree.top))
        return self._at[tree.top]

    def with_all_addresses(self, project: Project) -> Project:
        """Add to a remembered project each `origin` that its clone has had since."""
        key = project.git_dir, project.known_since
        clones = (each for each in self._clones if (each.git_dir, each.known_since) == key)
        return project.also_at(next(clones, project).repositories)

    def folders(self) -> set[str]:
        """List the folders that clones and sessions are known to have been in."""
        folders = {each.folder for each in self._origins.values() if each.folder}
        return folders | {each.folder for each in self._clones}

    def origin_of(self, file: Path) -> Origin | None:
        return self._origins.get(str(file))

    def of_session(self, session: str) -> Origin | None:
        return self._by_session.get(session)

    def decide(self, file: Path, claims: Claims) -> Origin:
        """Record where a file's session began, unless that session is known already."""
        origin = self._by_session.get(claims.session) or self._new_origin(claims)
        self._by_session[origin.session] = origin
        self._origins[str(file)] = origin
        return origin

    def keep_private(self, session: str) -> None:
        """Send a known session, with all of its files, to the user's own store."""
        private = replace(self._by_session[session], is_private=True)
        self._by_session[session] = private
        for file, origin in self._origins.items():
            if origin.session == session:
                self._origins[file] = private

    def projects_of(self, origin: Origin) -> list[Project]:
        """List the projects that a session may belong to, the likeliest first.

        The list is empty if that is unknown, and has two if the file and its folder disagree.
        """
        seen = [self.with_all_addresses(origin.in_folder)] if origin.in_folder else []
        if not origin.repository or any(origin.repository in each.repositories for each in seen):
            return seen
        return [Project(origin.folder or "", origin.repository), *seen]

    def _new_origin(self, claims: Claims) -> Origin:
        """Work out where a session began that has not been seen before."""
        if claims.source:  # A fork holds its source's messages, so it has the same project.
            return replace(claims.source, session=claims.session)
        first = claims.first_message
        is_private = bool(first) and any(
            each.is_private and each.first_message == first for each in self._by_session.values()
        )
        in_folder = self._in_folder(claims)
        return Origin(
            claims.session, claims.folder, claims.repository, in_folder, is_private, first
        )

    def _in_folder(self, claims: Claims) -> Project | None:
        """Find the project in a session's folder, unless that has been replaced since it ran."""
        if not (claims.folder and os.path.isabs(claims.folder) and os.path.isdir(claims.folder)):
            return None
        folder = Path(claims.folder).resolve()
        tree = WorkingTree.around(folder)
        if tree is None:
            return None if claims.was_in_a_repository else self.project_at(folder)
        is_the_same = tree.common_dir.is_dir() and tree.made_by() <= claims.written
        if claims.commits and not claims.repository:
            is_the_same = is_the_same and tree.has_any_of(claims.commits)
        return self.project_at(folder) if is_the_same else None

    def _clone_of(self, tree: WorkingTree) -> Project:
        """Describe a clone as it is now, and remember that.

        A clone that was made at a known path since that was first seen counts as a new one.
        """
        git_dir = str(tree.common_dir)
        cloned = tree.cloned_by()
        for old in self._clones:
            if old.git_dir == git_dir and cloned <= (old.known_since or 0):
                break
        else:
            old = Project(str(tree.top), git_dir=git_dir, known_since=time.time())
        root = old.root_commit or tree.root_commit()
        new = replace(old, repository=repository_at(tree.origin()), root_commit=root)
        new = new.also_at(old.repositories)
        self._clones = [new if each is old else each for each in self._clones]
        if new not in self._clones:
            self._clones.append(new)
        return new

    def _load(self) -> None:
        try:
            self._saved = self._file.read_bytes()
            fields = json.loads(self._saved)
            self._clones = list(map(Project.from_json, fields["clones"]))
            for file, each in fields["sessions"].items():
                project = Project.from_json(each["in_folder"]) if each["in_folder"] else None
                self._origins[file] = Origin(**{**each, "in_folder": project})
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ApeiraError(
                f"{self._file} is damaged. Restore it, or delete it to have the project of each "
                "session told again from its folder."
            ) from None

    def _save(self) -> None:
        fields = {"clones": self._clones, "sessions": self._origins}
        content = json.dumps(fields, default=vars).encode()
        if content != self._saved:
            disk.replace_durably(self._file, content)


def project_at(folder: Path) -> Project:
    """Find the project that contains a folder, with each `origin` that it is known to have had."""
    return KnownProjects().project_at(folder)
