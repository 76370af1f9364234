"""The journal of the objects that an erasure is destroying, so that a second run can finish."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from apeira.backend import disk
from apeira_gitstore.repo.json_file import JsonFile
from apeira_gitstore.repo.objects import Oid

_EMPTY = b"{}"


class Removals:
    """Maps each object's id to the id of its erasure. Hold the write lock to change it."""

    def __init__(self, own_folder: Path) -> None:
        self._file = JsonFile(own_folder / "to-remove.json")
        self._path = str(self._file.path)

    def read(self) -> Mapping[str, str]:
        return self._file.read()

    def add(self, objects: Iterable[Oid], erasure_id: str) -> None:
        self._file.update(dict.fromkeys(map(bytes.decode, objects), erasure_id))

    def clear(self) -> None:
        if self.read():
            disk.replace_durably(self._file.path, _EMPTY, 0o644)

    def epoch(self) -> object:
        """Return a value that differs after each erasure, or `None` while one is running.

        A cache compares it with an earlier one, to learn whether it may hold erased text.
        """
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return ()
        return disk.stamp(status) if status.st_size <= len(_EMPTY) else None
