"""Telling which file of a project an edit was to, wherever it was made. Blocking I/O."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from apeira_gitstore.locator.projects import Project, names_a_repository
from apeira_gitstore.locator.working_trees import WorkingTree


class Place(NamedTuple):
    """Where an edit was: `in` a wanted file, `perhaps in` it, or in a file that is `gone`.

    `name` is the file's from the top of the project, or for one that is gone its whole path.
    """

    kind: Literal["in", "perhaps in", "gone"]
    name: str


class Places:
    """`names` maps each wanted file's names, now and before a rename, to its name now."""

    def __init__(self, project: Project, names: Mapping[str, str]) -> None:
        self._project, self._names = project, names
        self._base_names = {posixpath.basename(each) for each in names}
        tree = WorkingTree.around(Path(project.folder))
        self._tops_here = {project.folder, *map(str, tree.all_tops() if tree else ())}
        self._folder_names = {project.name, posixpath.basename(project.folder)}
        self._exists = cache(os.path.exists)

    def of(self, paths: list[str], meta: Mapping[str, Any]) -> dict[str, Place]:
        """Place the files that a conversation has edited, leaving out those that are of no use."""
        is_own = self._project.owns(meta)
        if not is_own:
            paths = [each for each in paths if each.rpartition("/")[2] in self._base_names]
        if not paths:
            return {}
        tops = list(self._tops(meta, is_own))
        is_of_no_repository = not names_a_repository(meta)
        folder = str(meta.get("folder") or "")
        places = {}
        for path in paths:
            inside = [each for each in tops if path.startswith(f"{each}/")]
            may_be_ours = is_own or (is_of_no_repository and path.startswith(f"{folder}/"))
            if not inside and may_be_ours:
                inside = self._tops_by_name(path)
            if inside:
                place = self._inside(path, inside)
            else:
                place = self._by_ending(path) if may_be_ours else None
            if place:
                places[path] = place
        return places

    def _tops(self, meta: Mapping[str, Any], is_own: bool) -> Iterator[str]:
        """Yield the folders that were the top of the project, for one conversation."""
        folder = str(meta.get("folder") or "")
        if not is_own:
            # Another repository's session there shows that the folder was then that one's.
            is_foreign = names_a_repository(meta)
            yield from (
                e for e in self._tops_here if not (is_foreign and f"{folder}/".startswith(f"{e}/"))
            )
            return
        recorded = meta.get("project_folders")
        tops = [*self._tops_here, *map(str, recorded if isinstance(recorded, list) else ())]
        yield from tops
        if folder and not any(f"{folder}/".startswith(f"{each}/") for each in tops):
            path = PurePosixPath(folder)
            for top in (path, *path.parents):
                if self._exists(f"{self._project.folder}/{path.relative_to(top)}"):
                    yield str(top)

    def _tops_by_name(self, path: str) -> list[str]:
        """List the folders above a path that have the project's name, and do not exist here."""
        named = (str(e) for e in PurePosixPath(path).parents if e.name in self._folder_names)
        return [each for each in named if not self._exists(each)]

    def _inside(self, path: str, tops: list[str]) -> Place | None:
        names = [path.removeprefix(f"{top}/") for top in sorted(tops, key=len)]
        if len(tops) > 1 and self._tops_here.issuperset(tops):
            names = names[-1:]  # It is in a worktree that lies inside another.
        for name in names:
            if name in self._names:
                return Place("in", self._names[name])
            if self._exists(f"{self._project.folder}/{name}"):
                return None
        return Place("gone", path)

    def _by_ending(self, path: str) -> Place | None:
        """Match a path in a folder that is gone, such as a worktree's, by how it ends."""
        endings = [each for each in self._names if path.endswith(f"/{each}")]
        if not endings:
            return None
        name = max(endings, key=len)
        if self._exists(path.removesuffix(f"/{name}")):
            return None
        return Place("perhaps in", self._names[name])
