"""Destroying chosen objects, and no others. `git gc --prune=now` would take all unreachable ones.

The slow steps run beside other writers. Only the last one holds the writers' lock.
"""

import os
import shutil
from binascii import hexlify, unhexlify
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from apeira.backend import disk
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.inventory import Inventory, list_objects, open_packs
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_changes import Bookmark
from apeira_gitstore.repo.repository import Repository

# Git's caches that list objects. They are optional, and Git rebuilds them.
_INDEXES = ("info/commit-graph*", "info/packs", "pack/multi-pack-index*")
_LEFT_BY_A_KILL = ("pack/tmp_*", "pack/.tmp-*")


class Pruning:
    """Deletes every copy of some objects, which were unreachable when `bookmark` was taken.

    Those that a writer has made reachable since are kept, and listed in `wanted_again`. Being
    interrupted loses no other object.
    """

    def __init__(self, repository: Repository, objects: Set[Oid], bookmark: Bookmark) -> None:
        self.wanted_again: set[Oid] = set()
        self._repository = repository
        self._folder = repository.common_dir / "objects"
        self._bookmark = bookmark
        self._unwanted = set(objects)
        self._checked_tips: list[Oid] = []
        self._is_replaced: dict[Path, bool] = {}  # For each pack that has been looked at.

    def run(self) -> None:
        self._replace_packs()
        self._spare_what_writers_reach()
        with self._repository.locked():
            self._spare_what_writers_reach()
            self._repository.objects.packs.remove_leftovers()
            for pattern in _INDEXES + _LEFT_BY_A_KILL:
                for path in self._folder.glob(pattern):
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
            self._replace_packs()
            self._delete()
        self._repository.objects.close()

    def _spare_what_writers_reach(self) -> None:
        """Keep the unwanted objects that are reachable from refs moved since the bookmark."""
        repository = self._repository
        moved, self._bookmark = repository.ref_changes.since(self._bookmark)
        if moved is None:
            reached = Inventory(repository).reachable()
        else:
            tips = set(filter(None, map(repository.refs.resolve, moved)))
            new_tips = tips.difference(self._checked_tips)
            if not new_tips:
                return
            reached = list_objects(repository, new_tips, self._checked_tips)
            self._checked_tips += new_tips
        if wanted := self._unwanted & reached.keys():
            self.wanted_again |= wanted
            self._unwanted -= wanted
            self._is_replaced.clear()  # The packs that were copied so far lack these objects.

    def _replace_packs(self) -> None:
        """Copy the other objects of each pack that holds an unwanted one into a new pack."""
        unwanted = set(map(unhexlify, self._unwanted))
        others: set[bytes] = set()
        affected = []
        unseen = set(self._folder.glob("pack/*.idx")) - self._is_replaced.keys()
        for pack in open_packs(unseen):
            index = pack.index_path
            names = pack.names()
            self._is_replaced[index] = not unwanted.isdisjoint(names)
            if self._is_replaced[index]:
                affected.append(index)
                if index.with_suffix(".pack").exists():
                    others.update(names)
        others -= unwanted
        if others:
            self._write_pack(others, replacing=affected)

    def _write_pack(self, names: set[bytes], replacing: list[Path]) -> None:
        """Have Git pack these objects, with any marker files that the replaced packs have."""
        stem = self._folder / "pack/pack"
        command = ("pack-objects", "--quiet", "--delta-base-offset", str(stem))
        ids = b"\n".join([*map(hexlify, names), b""])
        name = Git(self._repository.path).check(*DURABLY, *command, input=ids).strip()
        self._is_replaced[Path(f"{stem}-{name}.idx")] = False
        for marker in (".keep", ".promisor"):
            if any(index.with_suffix(marker).exists() for index in replacing):
                Path(f"{stem}-{name}{marker}").touch()
        disk.sync_folder(stem.parent)

    def _delete(self) -> None:
        """Delete the packs that have been replaced, and the unwanted loose objects."""
        for index, is_replaced in self._is_replaced.items():
            if not is_replaced:
                continue
            # The index goes last, since it is how a second run finds the rest.
            for path in sorted(index.parent.glob(f"{index.stem}.*"), key=lambda e: e == index):
                path.unlink()
        for oid in map(os.fsdecode, self._unwanted):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{oid[:2]}/{oid[2:]}")
                disk.sync_folder(self._folder / oid[:2])
        disk.sync_folder(self._folder / "pack")
