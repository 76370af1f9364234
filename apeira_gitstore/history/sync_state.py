"""The tips that this clone last synced with each remote. Without them, a sync deletes nothing."""

import hashlib
import os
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

    def files(self) -> list[JsonFile]:
        """List the state files of all remotes and URLs."""
        return [self._file(path) for path in self._folder.glob("?" * 40)]

    def has_synced(self, digest: str, tip: bytes) -> bool:
        """Whether a branch was last synced at this tip, with any remote."""
        return any(each.read().get(digest) == tip.decode() for each in self.files())

    def forget(self, digests: Iterable[str]) -> None:
        """Treat these branches as never synced, with any remote. Call in a transaction."""
        nothing: Mapping[str, None] = dict.fromkeys(digests)
        for each in self.files():
            each.update(nothing)

    def replace_tips(self, commits: Mapping[bytes, bytes]) -> None:
        """Replace the recorded tips that an erasure has rewritten. Call in a transaction."""
        for each in self.files():
            tips = {key: str(value).encode() for key, value in each.read().items()}
            each.update({key: commits[tip].decode() for key, tip in tips.items() if tip in commits})

    def _file(self, path: Path) -> JsonFile:
        return self._files.setdefault(path, JsonFile(path))
