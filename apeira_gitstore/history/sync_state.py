"""What this clone and each remote last agreed on. Without it, a sync only adds."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from apeira_gitstore.repo.json_file import JsonFile


class SyncState:
    """Values by a digest of their branch's name, so that a purge leaves no name behind."""

    def __init__(self, own_folder: Path) -> None:
        self._folder = own_folder / "synced"
        self._files: dict[Path, JsonFile] = {}

    def of(self, remote: str, url: str) -> JsonFile:
        """A remote at another address is another remote."""
        return self._file(self._folder / hashlib.sha1(os.fsencode(f"{remote} {url}")).hexdigest())

    def with_any_remote(self) -> dict[str, list[object]]:
        """Collect the values of each key, with every remote and at every address."""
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
