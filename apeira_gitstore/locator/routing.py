"""The rule that says which store a project's or a session's conversations go to."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from apeira_gitstore.format.info import is_named_by_import
from apeira_gitstore.locator.known_projects import KnownProjects, Origin
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.locator.settings import Destination, Settings


class Router:
    """Applies the settings' rules, to choose the user's own store, a team's, or none."""

    def __init__(self, settings: Settings, known: KnownProjects) -> None:
        self._own = settings.own_store
        self._known = known
        self._excludes_any = settings.excludes_any
        self._rules = [
            replace(rule, project=known.with_all_addresses(rule.project)) for rule in settings.rules
        ]

    def store_of_project(self, project: Project) -> Destination | None:
        """Return the store for a project's sessions, or `None` if they are left out."""
        stores = [rule.store for rule in self._rules if rule.covers(project)]
        if None in stores:
            return None
        return Destination(Path(str(stores[-1]))) if stores else self._own

    def store_of_session(self, origin: Origin) -> Destination | None:
        """Return a session's store, or `None` if it is left out or has to wait for the user.

        It goes to a team only if all the evidence agrees on that.
        """
        if self.is_held(origin) or self.is_excluded(origin):
            return None
        stores = set(map(self.store_of_project, self._known.projects_of(origin)))
        return stores.pop() if len(stores) == 1 and not origin.is_private else self._own

    def is_held(self, origin: Origin) -> bool:
        """Whether a session must wait for the user: its project is unknown, and may be excluded."""
        if not self._excludes_any or origin.is_private or self.is_excluded(origin):
            return False
        return not self._known.projects_of(origin)

    def excludes_any_of(self, folders: Iterable[str]) -> bool:
        """Whether one of the folders that a session has worked in is an excluded project's."""
        if not self._excludes_any:
            return False
        projects = (self._known.project_at(Path(each)) for each in folders if os.path.isabs(each))
        return any(self.store_of_project(each) is None for each in projects)

    def not_excluded(self, names: list[str], metas: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Leave out the stored conversations of projects that have been excluded since."""
        if not self._excludes_any:
            return names
        rules = (rule for rule in self._rules if rule.store is None)
        excluded = {name for rule in rules for name in rule.project.owned_among(metas)}
        return [
            name
            for name in names
            if name not in excluded and not self._may_be_excluded(name, metas[name])
        ]

    def _may_be_excluded(self, name: str, meta: Mapping[str, Any]) -> bool:
        if not meta:  # A plain `git clone` does not fetch the metadata that names the project.
            return any(map(is_named_by_import, name.split("/")))
        if self.store_of_project(Project.from_meta(meta)) is None:
            return True
        folders = meta.get("other_folders")
        return isinstance(folders, list) and self.excludes_any_of(map(str, folders))

    def strays_from(self, team: Destination, folders: set[str]) -> bool:
        """Whether a team's session has worked in a repository that is not that team's."""
        own = [rule.project for rule in self._rules if rule.store == str(team.path)]
        if self.excludes_any_of(folders):
            return True
        projects = (self._known.project_at(Path(each)) for each in folders if os.path.isabs(each))
        others = (each for each in projects if not any(ours.contains(each) for ours in own))
        return any(each.git_dir and self.store_of_project(each) != team for each in others)

    def is_excluded(self, origin: Origin) -> bool:
        """Whether any project that a session may belong to is left out of capture."""
        projects = self._known.projects_of(origin)
        if origin.folder:  # Even if it is gone, it may have been inside an excluded one.
            projects.append(Project(origin.folder))
        return any(self.store_of_project(each) is None for each in projects)
