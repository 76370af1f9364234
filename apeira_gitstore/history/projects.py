"""Recognising a project on any machine and at any path, by its repository. Blocking I/O."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.git_process import Git

_ADDRESS = re.compile(
    r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?|(?:[^/:]*@)?([^/:]+):(?!//))/?([^?#]+)"
)


@dataclass(frozen=True)
class Project:
    """`folder` is the top of its working tree here, and `repository` its `origin`, if on a host."""

    folder: str
    repository: str | None = None
    root_commit: str | None = None

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Find the project that contains a folder. Outside any repository, that is the folder."""
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
        if top is None:
            return cls(str(folder))
        origin = _ADDRESS.match(_output(top, "config", "--get", "remote.origin.url"))
        path = origin and origin[3].strip("/").removesuffix(".git")
        return cls(
            str(top),
            origin and f"{origin[1] or origin[2]}/{path}".lower(),
            _output(top, "rev-list", "--first-parent", "--max-parents=0", "HEAD") or None,
        )

    @property
    def name(self) -> str:
        return PurePath(self.repository or self.folder).name

    def as_meta(self) -> dict[str, Any]:
        return {
            "project": self.name,
            "repository": self.repository,
            "root_commit": self.root_commit,
        }

    def owns(self, meta: Mapping[str, Any]) -> bool:
        """Whether a conversation with this metadata took place in the project.

        Addresses decide first, since projects that were made from one template share a root.
        """
        for key in ("repository", "root_commit"):
            if (ours := getattr(self, key)) and meta.get(key):
                return bool(ours == meta[key])
        return PurePath(str(meta.get("folder"))).is_relative_to(self.folder)


def _output(folder: Path, *command: str) -> str:
    with suppress(SyncError):  # No such setting, no commit yet, or no Git.
        return Git(folder).check(*command).strip()
    return ""
