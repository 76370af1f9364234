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
    """Deletes every copy of some objects that were unreachable at a bookmark.

    An interruption loses no other. `wanted_again` are those that a writer has made reachable since.
    """

    def __init__(self, repository: Repository, objects: Set[Oid], bookmark: Bookmark) -> None:
        self.wanted_again: set[Oid] = set()
        self._repository, self._folder = repository, repository.common_dir / "objects"
        self._bookmark, self._unwanted = bookmark, set(objects)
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
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            self._replace_packs()
            self._delete()
        self._repository.objects.close()

    def _spare_what_writers_reach(self) -> None:
        repository = self._repository
        moved, self._bookmark = repository.ref_changes.since(self._bookmark)
        tips = set(filter(None, map(repository.refs.resolve, moved or ())))
        if moved is None:
            reached = Inventory(repository).reachable()
        elif new := tips.difference(self._checked_tips):
            reached = list_objects(repository, new, self._checked_tips)
            self._checked_tips += new
        else:
            return
        if wanted := self._unwanted & reached.keys():
            self.wanted_again |= wanted
            self._unwanted -= wanted
            self._is_replaced.clear()  # The copies so far lack them.

    def _replace_packs(self) -> None:
        """Copy the other objects of each pack that holds an unwanted one into a new pack."""
        unwanted, others = set(map(unhexlify, self._unwanted)), set[bytes]()
        affected = []
        for pack in open_packs({*self._folder.glob("pack/*.idx")} - self._is_replaced.keys()):
            index = pack.index_path
            self._is_replaced[index] = not unwanted.isdisjoint(names := pack.names())
            if self._is_replaced[index]:
                affected.append(index)
                others.update(names if index.with_suffix(".pack").exists() else ())
        if others := others - unwanted:
            stem = self._folder / "pack/pack"
            command = ("pack-objects", "--quiet", "--delta-base-offset", str(stem))
            ids = b"\n".join([*map(hexlify, others), b""])
            name = Git(self._repository.path).check(*DURABLY, *command, input=ids).strip()
            self._is_replaced[Path(f"{stem}-{name}.idx")] = False
            for marker in (".keep", ".promisor"):
                if any(index.with_suffix(marker).exists() for index in affected):
                    Path(f"{stem}-{name}{marker}").touch()
            disk.sync_folder(stem.parent)

    def _delete(self) -> None:
        for index in (index for index, is_replaced in self._is_replaced.items() if is_replaced):
            # The index goes last, since it is how a second run finds the rest.
            for path in sorted(index.parent.glob(f"{index.stem}.*"), key=index.__eq__):
                path.unlink()
        for oid in map(os.fsdecode, self._unwanted):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{oid[:2]}/{oid[2:]}")
                disk.sync_folder(self._folder / oid[:2])
        disk.sync_folder(self._folder / "pack")
