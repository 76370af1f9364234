"""Recognising a project on any machine and at any path, by its repository. Pure functions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Self

_ADDRESS = re.compile(
    r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?|(?:[^/:]*@)?([^/:]+):(?!//))/?([^?#]+)"
)


@dataclass(frozen=True)
class Project:
    """A repository of the user's code, or a plain folder, in which sessions take place.

    `folder` is the top of its working tree on this machine. `repository` is the host and path of
    its `origin`, and `other_repositories` are the addresses that `origin` has had before.
    `git_dir` and `known_since` together identify the clone on this machine.
    """

    folder: str
    repository: str | None = None
    root_commit: str | None = None
    git_dir: str | None = None
    known_since: float | None = None
    other_repositories: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        others = tuple(fields.get("other_repositories", ()))
        return cls(**{**fields, "other_repositories": others})

    @property
    def name(self) -> str:
        return PurePath(self.repository or self.folder).name

    @property
    def repositories(self) -> set[str]:
        return set(filter(None, [self.repository, *self.other_repositories]))

    def also_at(self, repositories: Iterable[str]) -> Self:
        """Return this project with more addresses among its `other_repositories`."""
        others = self.repositories.union(repositories) - {self.repository}
        return replace(self, other_repositories=tuple(sorted(others)))

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> Self:
        """Describe the project of a stored conversation, as far as its metadata tells."""
        root = meta.get("root_commit")
        return cls(
            folder=str(meta.get("folder") or ""),
            root_commit=str(root) if root else root,
            other_repositories=tuple(_repositories_in(meta)),
        )

    def as_meta(self) -> dict[str, Any]:
        return {
            "project": self.name,
            "repository": self.repository,
            "other_repositories": list(self.other_repositories),
            "root_commit": self.root_commit,
        }

    def contains(self, other: "Project") -> bool:
        """Whether another project, or the clone that it is a worktree of, is in this folder."""
        places = filter(None, [other.folder, other.git_dir])
        return any(PurePath(each).is_relative_to(self.folder) for each in places)

    def is_surely(self, other: "Project") -> bool:
        """Whether another is certainly this project. Outside Git, a folder inside it counts."""
        if self.git_dir and (self.git_dir, self.known_since) == (other.git_dir, other.known_since):
            return True
        if self.repositories or other.repositories:
            return not self.repositories.isdisjoint(other.repositories)
        if self.root_commit or other.root_commit:
            return self.root_commit == other.root_commit
        return not (self.git_dir or other.git_dir) and self.contains(other)

    def owns(self, meta: Mapping[str, Any]) -> bool:
        """Whether a conversation with this metadata took place in the project.

        Addresses decide first, since projects that were made from one template share a root.
        """
        theirs = _repositories_in(meta)
        if self.repositories and theirs:
            return not self.repositories.isdisjoint(theirs)
        if self.root_commit and meta.get("root_commit"):
            return bool(self.root_commit == meta["root_commit"])
        return PurePath(str(meta.get("folder"))).is_relative_to(self.folder)

    def owned_among(self, metas: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Name the project's conversations, given each one's metadata by its name."""
        whole = self.as_known_to(metas.values())
        return [name for name, meta in metas.items() if whole.owns(meta)]

    def as_known_to(self, metas: Iterable[Mapping[str, Any]]) -> Self:
        """Add the addresses that conversations from other clones say this project has had."""
        known = (each for each in map(_repositories_in, metas) if each & self.repositories)
        return self.also_at(set[str]().union(*known))


def repository_at(url: str) -> str | None:
    """Reduce a Git address to its host and path, without any login. `None` for a local path."""
    address = _ADDRESS.match(url)
    if not address:
        return None
    url_host, scp_host, path = address.groups()
    return f"{url_host or scp_host}/{path.strip('/').removesuffix('.git')}".lower()


def names_a_repository(meta: Mapping[str, Any]) -> bool:
    """Whether a conversation's metadata says which repository it took place in."""
    return bool(_repositories_in(meta) or meta.get("root_commit"))


def _repositories_in(meta: Mapping[str, Any]) -> set[str]:
    others = meta.get("other_repositories")
    listed = [meta.get("repository")]
    if isinstance(others, list):
        listed += others
    return {each for each in listed if each and isinstance(each, str)}
