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
    def __init__(self, settings: Settings, known: KnownProjects) -> None:
        self._own, self._known = settings.own_store, known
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
        """Whether a session's project cannot be told, while it could be an excluded one."""
        if not self._excludes_any or origin.is_private or self.is_excluded(origin):
            return False
        return not self._known.projects_of(origin)

    def excludes_any_of(self, folders: Iterable[str]) -> bool:
        """Whether one of the folders that a session has worked in is an excluded project's."""
        paths = (Path(each) for each in folders if self._excludes_any)
        projects = (self._known.project_at(each) for each in paths if each.is_absolute())
        return any(self.store_of_project(each) is None for each in projects)

    def not_excluded(self, names: list[str], metas: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Leave out the stored conversations of projects that have been excluded since."""
        if not self._excludes_any:
            return names
        rules = (rule for rule in self._rules if rule.store is None)
        excluded = {name for rule in rules for name in rule.project.owned_among(metas)}
        return [e for e in names if e not in excluded and not self._may_be_excluded(e, metas[e])]

    def _may_be_excluded(self, name: str, meta: Mapping[str, Any]) -> bool:
        if not meta:  # A plain `git clone` leaves behind what tells a session's project.
            return any(map(is_named_by_import, name.split("/")))
        folders = others if isinstance(others := meta.get("other_folders"), list) else []
        if self.store_of_project(Project.from_meta(meta)) is None:
            return True
        return self.excludes_any_of(map(str, folders))

    def strays_from(self, team: Destination, folders: set[str]) -> bool:
        """Whether a team's session has worked in a repository that is not that team's."""
        own = [rule.project for rule in self._rules if rule.store == str(team.path)]
        projects = (self._known.project_at(Path(each)) for each in folders if os.path.isabs(each))
        others = (each for each in projects if not any(ours.contains(each) for ours in own))
        return self.excludes_any_of(folders) or any(
            each.git_dir and self.store_of_project(each) != team for each in others
        )

    def is_excluded(self, origin: Origin) -> bool:
        projects = self._known.projects_of(origin)
        if origin.folder:  # Even if it is gone, it may have been inside an excluded one.
            projects.append(Project(origin.folder))
        return any(self.store_of_project(each) is None for each in projects)
