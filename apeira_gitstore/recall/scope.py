"""Which conversations a model may recall. The user decides that, and no argument changes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from apeira_gitstore.locator.known_projects import KnownProjects
from apeira_gitstore.locator.projects import Project, names_a_repository
from apeira_gitstore.locator.routing import Router
from apeira_gitstore.locator.settings import Destination, Settings
from apeira_gitstore.locator.stores import is_repository
from apeira_gitstore.store.git_store import GitStore, git_storage

Metas = Mapping[str, Mapping[str, Any]]


class Source(NamedTuple):
    """A store. Given each conversation's metadata by namespace, `choose` names the visible ones."""

    store: GitStore
    choose: Callable[[Metas], list[str]] | None = None


@dataclass(frozen=True)
class ProjectScope:
    """The sessions of the project in `folder`, or of all projects, but never of an excluded one.

    `store` replaces the stores that capture writes to.
    """

    folder: Path
    all_projects: bool = False
    store: Destination | None = None

    def sources(self) -> list[Source]:
        """List the stores, by the settings as they are now. Blocking I/O."""
        settings = Settings.load()
        known = KnownProjects()
        project = known.project_at(self.folder)
        router = Router(settings, known)

        def choose(metas: Metas) -> list[str]:
            names = list(metas) if self.all_projects else _sessions_of(project, metas)
            return router.not_excluded(names, metas)

        project_store = router.store_of_project(project)  # `None` if the project is excluded.
        if project_store is None and not self.all_projects:
            return []
        if self.store:
            stores = [self.store]
        elif self.all_projects or project_store is None:
            stores = settings.stores[::-1]
        else:
            stores = list(dict.fromkeys([project_store, settings.own_store]))
        existing = (each for each in stores if is_repository(each.path))
        return [
            Source(git_storage(each.path, namespace=each.namespace), choose) for each in existing
        ]

    def has_file(self, path: Path) -> bool:
        """Whether a file belongs to a project in this scope. Blocking I/O."""
        known = KnownProjects()
        project = known.project_at(path.parent)
        is_here = project.folder == known.project_at(self.folder).folder
        is_excluded = Router(Settings.load(), known).store_of_project(project) is None
        return (is_here or self.all_projects) and not is_excluded


def _sessions_of(project: Project, metas: Metas) -> list[str]:
    """Name a project's sessions. For a folder outside Git, those in subfolders do not count."""
    if project.repositories or project.root_commit:
        return project.owned_among(metas)
    return [
        name
        for name, meta in metas.items()
        if meta.get("folder") == project.folder and not names_a_repository(meta)
    ]
