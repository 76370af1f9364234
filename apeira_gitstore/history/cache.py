"""A disk cache of parsed conversations. Any of it can safely be deleted.

A segment is a stretch of one conversation. It is named after the commit at its end, whose history
cannot change, and it names the commit that it follows.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice, repeat
from pathlib import Path
from typing import NamedTuple

import orjson
import zstandard

from apeira.backend import Group, Node, Record, disk
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.removals import Removals

LIMIT_BYTES = 2**30

_LAYOUT = b"2"
_APPENDED = ".appended"
_BYTES_BETWEEN_PRUNINGS = 2**23


class Segment(NamedTuple):
    base: Oid
    depth: int
    keys: list[str | None]
    groups: Iterator[Group]
    removed_paths: frozenset[bytes]
    removed_origins: frozenset[str]
    records: list[Record]
    size: int


class CacheFiles:
    """Writes to the cache what is read from now on, unless an erasure begins meanwhile."""

    def __init__(self, folder: Path, removals: Removals) -> None:
        self.folder, self.epoch = folder, removals.epoch()
        self._removals = removals

    def write(self, name: str, content: bytes, mode: int = 0o666) -> bool:
        """Write a file, neither synced nor renamed. Return false if an erasure forbids that."""
        disk.make_folders(self.folder)
        path = self.folder / name
        # The file comes before the check, so an erasure that begins later finds and deletes it.
        with open(path, "wb", opener=partial(os.open, mode=mode)) as file:
            if self.epoch is None or self.epoch != self._removals.epoch():
                path.unlink(missing_ok=True)
                return False
            file.write(content)
        disk.share(path)
        return True


class Cache:
    def __init__(self, files: CacheFiles, shallow: frozenset[Oid]) -> None:
        self.files, self._folder = files, files.folder
        # Seeding the checksum invalidates every segment when a shallow clone is deepened.
        self._seed = zlib.crc32(b"".join([_LAYOUT, *sorted(shallow)]))

    def has(self, commit: Oid) -> bool:
        return os.access(f"{self._folder}/{commit.decode()}", os.F_OK)

    def read(self, commit: Oid) -> Segment | None:
        if not self.has(commit):  # As for most commits, and an exception is slow.
            return None
        try:
            with open(f"{self._folder}/{commit.decode()}", "rb", buffering=0) as file:
                content = file.readall()
        except OSError:
            return None
        if content[-4:] != self._checksum(commit, memoryview(content)[:-4]):
            return None
        content = zstandard.decompress(memoryview(content)[:-4])
        start = content.index(b"\n") + 1
        base, depth, keys, sizes, paths, gone, *columns = orjson.loads(content[:start])
        ids, types, times, origins, lengths = columns
        cuts = list(accumulate(lengths, initial=start))
        texts = map(content.__getitem__, map(slice, cuts, cuts[1:]))
        fields = zip(ids, types, times, texts, texts, origins or ids, repeat(None), strict=False)
        records = list(map(tuple.__new__, repeat(Record), fields))
        groups = map(tuple, map(islice, repeat(iter(records)), sizes))
        removed = frozenset(map(bytes.fromhex, paths)), frozenset(gone)
        return Segment(base.encode(), depth, keys, groups, *removed, records, len(content))

    def write(
        self,
        base: Oid,
        nodes: list[Node],
        depth: int,
        paths: Iterable[bytes],
        origins: Iterable[str],
    ) -> None:
        """Save `nodes`, which follow the commit `base`, with the removed paths and origins."""
        tip, records = nodes[-1], [record for node in nodes for record in node.records]
        ids, types, times, _, _, firsts, _ = zip(*records, strict=True) if records else [()] * 7
        texts = [text for record in records for text in (record.data, record.meta)]
        header = [
            *(base.decode(), depth),
            *([node.key for node in nodes], [len(node.records) for node in nodes]),
            *([path.hex() for path in paths], list(origins)),
            *(ids, types, times, None if firsts == ids else firsts, list(map(len, texts))),
        ]
        content = zstandard.compress(b"".join([orjson.dumps(header), b"\n", *texts]), 6)
        checksum = self._checksum(str(tip.key).encode(), content)
        with suppress(OSError):  # A torn file fails its check.
            self.files.write(str(tip.key), content + checksum)
            # Prune at random, not by a counter, so that short-lived processes prune too.
            if int.from_bytes(checksum) % _BYTES_BETWEEN_PRUNINGS < len(content):
                self._prune()

    def appended_since(self, tip: Oid) -> Oid | None:
        """Return an ancestor since which every commit up to `tip` was a plain append, if noted."""
        with suppress(OSError):
            content = (self._folder / f"{tip.decode()}{_APPENDED}").read_bytes()
            if content[-4:] == self._checksum(b"", content[:-4]):
                return content[:-4]
        return None

    def note_appended(self, old: Oid, new: Oid) -> None:
        """Move the note of `old` on to `new`, or else begin one."""
        before, after = (f"{self._folder}/{each.decode()}{_APPENDED}" for each in (old, new))
        with suppress(OSError):
            try:
                os.rename(before, after)
            except FileNotFoundError:
                disk.make_folders(self._folder)
                Path(after).write_bytes(old + self._checksum(b"", old))
                disk.share(after)

    def _checksum(self, commit: Oid, content: bytes | memoryview) -> bytes:
        return zlib.crc32(content, zlib.crc32(commit, self._seed)).to_bytes(4)

    def _prune(self) -> None:
        with os.scandir(self._folder) as found:
            files = sorted(found, key=lambda file: -file.stat().st_mtime)
        total = 0
        for file in files:
            if (total := total + file.stat().st_size) > LIMIT_BYTES:
                os.unlink(file)


class NoCache(Cache):
    """A cache that keeps nothing, for a reader that must go by the commits alone."""

    def __init__(self) -> None:
        pass

    def has(self, commit: Oid) -> bool:
        return False

    def write(self, *segment: object, **more: object) -> None:
        pass
