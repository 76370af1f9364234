"""Writing packs durably, and merging ours so that they stay few. Hold the write lock."""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from apeira.backend import disk
from apeira_gitstore.repo.packfile import DAMAGE, Pack, PackBuilder

logger = logging.getLogger("apeira")

_PREFIX = "apeira-"  # Marks the packs that are ours to merge.
_PACKS_IN_A_TIER = 12
_SMALL = 1024
_STALE_SECONDS = 600
_LARGEST_MERGE = 16 * 2**20  # Bounds how long one write can be held up.


class PackFolder:
    """The `objects/pack` folder of a repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}  # A pack is named after its content, so never stale.
        self._damaged: set[str] = set()

    @contextmanager
    def writing_pack(self, builder: PackBuilder) -> Iterator[str]:
        """Write a pack durably, with three fsyncs whatever its size, and yield its name.

        Git deletes a pack that has no index yet, or that no ref leads to yet, so a `.keep` file
        protects it until the block ends.
        """
        checksum, pack, index = builder.finish()
        name = _PREFIX + checksum
        base = f"{self._folder}/{name}"
        disk.make_folders(self._folder)
        scratch = {kind: f"{self._folder}/tmp_{kind}_apeira" for kind in ("pack", "idx")}
        disk.write_durably({scratch["pack"]: pack, scratch["idx"]: index})
        with suppress(FileExistsError):  # Any content will do, and a link costs less than a file.
            os.link(scratch["idx"], f"{base}.keep")
        for kind, path in scratch.items():
            os.replace(path, f"{base}.{kind}")
        disk.sync_folder(self._folder)
        self._sizes[name] = len(pack)
        yield name
        with suppress(OSError):  # `tidy` removes a leftover `.keep` file.
            os.unlink(f"{base}.keep")

    def remove_leftovers(self) -> tuple[set[str], list[str]]:
        """Remove what a failed writer left. Return our packs, and the folder's files."""
        files = os.listdir(self._folder)
        present = set(files)
        indexed = {each[:-4] for each in files if each.endswith(".idx")}
        ours = {name for name in indexed if name.startswith(_PREFIX) and f"{name}.pack" in present}
        for each in files:
            name, _, kind = each.partition(".")
            if name.startswith(_PREFIX) and (kind == "keep" or name not in ours):
                (self._folder / each).unlink(missing_ok=True)
        return ours, files

    def tidy(self) -> None:
        """Merge packs of like size, so that they stay few and objects are copied O(log n) times."""
        ours, files = self.remove_leftovers()
        self._sizes = {name: self._sizes.get(name) or self._size(name) for name in ours}
        tiers: dict[int, list[str]] = defaultdict(list)
        for name, size in self._sizes.items():
            if size < _LARGEST_MERGE // 2:
                level = int(math.log(max(size, _SMALL) / _SMALL, _PACKS_IN_A_TIER))
                tiers[level].append(name)
        for _, tier in sorted(tiers.items()):
            if len(tier) < _PACKS_IN_A_TIER:
                continue
            names = sorted(self._movable(tier, files), key=self._sizes.__getitem__)
            totals = accumulate(map(self._sizes.__getitem__, names))
            fitting = sum(total <= _LARGEST_MERGE for total in totals)
            names = names[:fitting]
            if len(names) > 1 and not self._git_is_packing():
                self._merge(names)
                return

    def is_partial(self) -> bool:
        """Whether this is a partial clone, whose remote has promised the objects that it lacks."""
        return any(self._folder.glob("*.promisor"))

    def git_packs(self) -> set[str]:
        """List the packs that Git wrote, as opposed to Apeira."""
        return {each.stem for each in self._folder.glob("pack-*.idx")}

    def adopt(self, fetched: Iterable[str], tips: Iterable[bytes]) -> None:
        """Rewrite the fetched packs that hold these tips as ours, so that `tidy` merges them."""
        disk.sync_folder(self._folder)  # Git syncs a pack that it has fetched, but not its name.
        names = list(tips)
        for name in self._movable(fetched, os.listdir(self._folder)):
            with suppress(FileNotFoundError, *DAMAGE):
                pack = Pack(self._folder / f"{name}.idx")
                if self._size(name) < _LARGEST_MERGE and any(map(pack.offset_of, names)):
                    self._merge([name])

    def _git_is_packing(self) -> bool:
        """Whether `git gc` or `git maintenance` is running, which fails if a pack disappears."""
        for sign in ("../gc.pid", "maintenance.lock"):
            with suppress(FileNotFoundError):
                if time.time() - (self._folder.parent / sign).stat().st_mtime < _STALE_SECONDS:
                    return True
        return False

    def _size(self, name: str) -> int:
        return os.stat(f"{self._folder}/{name}.pack").st_size

    def _movable(self, names: Iterable[str], files: list[str]) -> list[str]:
        """List the packs safe to merge: not kept, promisor, damaged or in a multi-pack index."""
        marked = {each.partition(".")[0] for each in files if each.endswith((".keep", ".promisor"))}
        indexes = [self._folder / each for each in files if each == "multi-pack-index"]
        if "multi-pack-index.d" in files:
            indexes += self._folder.glob("multi-pack-index.d/*.midx")
        indexed = b"".join(each.read_bytes() for each in indexes)
        candidates = set(names) - marked - self._damaged
        return [name for name in candidates if name.encode() not in indexed]

    def _merge(self, names: list[str]) -> None:
        builder = PackBuilder()
        for name in names:
            try:
                builder.add_all(Pack(self._folder / f"{name}.idx").movable_entries())
            except DAMAGE:
                logger.warning("%s is damaged. Run `git fsck`.", self._folder / f"{name}.pack")
                self._damaged.add(name)
                return
        with self.writing_pack(builder) as merged:
            replaced = set(names) - {merged}
        for name in replaced:
            kinds = ["idx", "pack"]
            if not name.startswith(_PREFIX):  # Git also writes a reverse index.
                kinds.append("rev")
            for kind in kinds:
                with suppress(FileNotFoundError):
                    os.unlink(f"{self._folder}/{name}.{kind}")
