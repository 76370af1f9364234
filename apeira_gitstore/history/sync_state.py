"""What this clone and each remote last agreed on. Without it, a sync only adds."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from apeira_gitstore.repo.json_file import JsonFile


class SyncState:
    """Each remote's last synced state, keyed by branch digest so that a purge leaves no name."""

    def __init__(self, own_folder: Path) -> None:
        self._folder = own_folder / "synced"
        self._files: dict[Path, JsonFile] = {}

    def of(self, remote: str, url: str) -> JsonFile:
        """Return the state file for a remote. Changing its URL starts a new one."""
        return self._file(self._folder / hashlib.sha1(os.fsencode(f"{remote} {url}")).hexdigest())

    def with_any_remote(self) -> dict[str, list[object]]:
        """Collect the values of each key across all remotes and URLs."""
        found = defaultdict(list)
        for path in self._folder.glob("?" * 40):
            for key, value in self._file(path).read().items():
                found[key].append(value)
        return found

    def forget(self, digests: Iterable[str]) -> None:
        """Treat these branches as never synced, with any remote. Call while writing."""
        nothing: Mapping[str, None] = dict.fromkeys(digests)
        for path in self._folder.glob("?" * 40):
            self._file(path).update(nothing)

    def _file(self, path: Path) -> JsonFile:
        return self._files.setdefault(path, JsonFile(path))
