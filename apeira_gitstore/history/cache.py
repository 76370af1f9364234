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
BYTES_BETWEEN_PRUNINGS = 2**23

_LAYOUT = b"2"
_APPENDED = ".appended"


class Segment(NamedTuple):
    """The nodes that follow the commit `base`, as a key and a group of records for each.

    `depth` is that of its last commit, and `size` is its uncompressed size in bytes.
    """

    base: Oid
    depth: int
    keys: list[str | None]
    groups: Iterator[Group]
    removed_paths: frozenset[bytes]
    removed_origins: frozenset[str]
    records: list[Record]
    size: int


class CacheFiles:
    """Writes files to the cache folder, unless an erasure has begun since this was created.

    What was read before an erasure may hold the erased text, and must not reach the disk again.
    """

    def __init__(self, folder: Path, removals: Removals) -> None:
        self.folder = folder
        self.epoch = removals.epoch()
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
    """Reads and writes segments.

    A segment's file is compressed, and ends in a checksum. It holds one line of JSON, with the
    records' fields by column, and then the data and meta of each record.
    """

    def __init__(self, files: CacheFiles, shallow: frozenset[Oid]) -> None:
        self.files = files
        self._folder = files.folder
        # Seeding the checksum invalidates every segment when a shallow clone is deepened.
        self._seed = zlib.crc32(b"".join([_LAYOUT, *sorted(shallow)]))

    def has(self, commit: Oid) -> bool:
        return os.access(f"{self._folder}/{commit.decode()}", os.F_OK)

    def read(self, commit: Oid) -> Segment | None:
        if not self.has(commit):  # Most commits have no segment, and an exception is slow.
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
        base, depth, keys, sizes, paths, removed_origins, *columns = orjson.loads(content[:start])
        ids, types, times, origins, lengths = columns
        # A long conversation opens through here, so the records are built without a Python loop.
        cuts = list(accumulate(lengths, initial=start))
        texts = map(content.__getitem__, map(slice, cuts, cuts[1:]))
        # Naming `texts` twice takes two at a time: a record's data, then its meta.
        fields = zip(ids, types, times, texts, texts, origins or ids, repeat(None), strict=False)
        records = list(map(tuple.__new__, repeat(Record), fields))
        groups = map(tuple, map(islice, repeat(iter(records)), sizes))
        return Segment(
            base=base.encode(),
            depth=depth,
            keys=keys,
            groups=groups,
            removed_paths=frozenset(map(bytes.fromhex, paths)),
            removed_origins=frozenset(removed_origins),
            records=records,
            size=len(content),
        )

    def write(
        self,
        base: Oid,
        nodes: list[Node],
        depth: int,
        paths: Iterable[bytes],
        origins: Iterable[str],
    ) -> None:
        """Save `nodes`, which follow the commit `base`, with the removed paths and origins."""
        tip = nodes[-1]
        records = [record for node in nodes for record in node.records]
        columns = list(zip(*records, strict=True)) or [()] * len(Record._fields)
        ids, types, times, _, _, record_origins, _ = columns
        texts = [text for record in records for text in (record.data, record.meta)]
        header = [
            base.decode(),
            depth,
            [node.key for node in nodes],
            [len(node.records) for node in nodes],
            [path.hex() for path in paths],
            list(origins),
            ids,
            types,
            times,
            None if record_origins == ids else record_origins,
            list(map(len, texts)),
        ]
        content = zstandard.compress(b"".join([orjson.dumps(header), b"\n", *texts]), 6)
        checksum = self._checksum(str(tip.key).encode(), content)
        with suppress(OSError):  # A torn file fails its check.
            self.files.write(str(tip.key), content + checksum)
            # Prune at random, not by a counter, so that short-lived processes prune too.
            if int.from_bytes(checksum) % BYTES_BETWEEN_PRUNINGS < len(content):
                self._prune()

    def appended_since(self, tip: Oid) -> Oid | None:
        """Return an ancestor since which every commit up to `tip` was a plain append, if noted."""
        with suppress(OSError):
            content = (self._folder / f"{tip.decode()}{_APPENDED}").read_bytes()
            if content[-4:] == self._checksum(b"", content[:-4]):
                return content[:-4]
        return None

    def note_appended(self, old: Oid, new: Oid) -> None:
        """Note that `new` only appends to `old`, carrying over any such note that `old` has."""
        before = f"{self._folder}/{old.decode()}{_APPENDED}"
        after = f"{self._folder}/{new.decode()}{_APPENDED}"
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
        """Delete the oldest files, until the cache is within its limit."""
        with os.scandir(self._folder) as found:
            files = sorted(found, key=lambda file: -file.stat().st_mtime)
        total = 0
        for file in files:
            total += file.stat().st_size
            if total > LIMIT_BYTES:
                os.unlink(file)


class NoCache(Cache):
    """A cache that keeps nothing, for a reader that must trust only the commits."""

    def __init__(self) -> None:
        pass

    def has(self, commit: Oid) -> bool:
        return False

    def write(self, *segment: object, **more: object) -> None:
        pass
