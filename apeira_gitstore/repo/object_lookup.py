"""Finding an object on disk: packed, loose, or in an alternate object store."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from apeira_gitstore.repo.lanes import yield_to_sessions
from apeira_gitstore.repo.packfile import DAMAGE, LARGEST_OBJECT, Pack, Raw

_KINDS = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}

_MOST_OPEN_PACKS = 24  # Each holds up to two descriptors.
_MAX_ALTERNATE_DEPTH = 5
_INDEX_BYTES_IN_A_SHARE = 2**21
_READS_BETWEEN_RELEASES = 4096


class Share(NamedTuple):
    """A piece of the stored objects that one process can verify.

    It is one of the `parts` of a pack or, without an `index_file`, all the loose objects.
    """

    index_file: Path | None
    part: int = 0
    parts: int = 1


class ObjectLookup:
    """Reads objects by their binary ids. `saw_damage` is set on meeting a corrupt copy."""

    def __init__(self, folder: Path) -> None:
        self._top = folder
        self._folders = [folder]
        self._open: list[Pack] = []  # Most recently used first.
        self._closed: list[Path] = []
        self._reads = 0
        self.saw_damage = False

    def find(self, name: bytes) -> Raw | None:
        """Read an object and verify its hash. New packs are seen only after `refresh`."""
        yield_to_sessions()
        self._reads += 1
        if self._reads % _READS_BETWEEN_RELEASES == 0:
            for pack in self._open:
                pack.release_memory()
        for pack in self._open:
            if raw := self._from_pack(pack, name):
                return raw
        for folder in self._folders:
            try:
                return _checked(name, _loose(f"{folder}/{name[:1].hex()}/{name[1:].hex()}"))
            except FileNotFoundError:
                continue
            except DAMAGE:
                self.saw_damage = True
        for pack in self._open_the_others():
            if raw := self._from_pack(pack, name):
                return raw
        return None

    def starting_with(self, prefix: str) -> set[str]:
        """Find the hexadecimal ids that start with a prefix of at least two digits."""
        self.refresh()
        packs = chain(self._open[:], self._open_the_others())
        names = [name.hex() for pack in packs for name in pack.names(int(prefix[:2], 16))]
        for folder in self._folders:
            names += (prefix[:2] + each.name for each in folder.glob(f"{prefix[:2]}/*"))
        return {name for name in names if name.startswith(prefix)}

    def shares(self) -> list[Share]:
        """Divide the stored objects, loose ones included, into shares of a bounded size."""
        found = [Share(None)]
        for path in _indexes(self._top / "pack"):
            with suppress(FileNotFoundError):
                parts = path.stat().st_size // _INDEX_BYTES_IN_A_SHARE + 1
                found += (Share(path, part, parts) for part in range(parts))
        return found

    def every_copy(self, share: Share) -> Iterator[tuple[str, bool]]:
        """Yield the id of each stored copy, or of a damaged pack, and whether it is intact."""
        if share.index_file:
            with suppress(FileNotFoundError):
                yield from _every_packed(share.index_file, share.part, share.parts)
            return
        for path in self._top.glob("[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 38):
            name = path.parent.name + path.name
            try:
                yield name, bool(_checked(bytes.fromhex(name), _loose(str(path))))
            except FileNotFoundError:
                continue
            except DAMAGE:
                yield name, False

    def refresh(self) -> None:
        """List the packs and alternates again."""
        self._folders = list(_with_alternates(self._top, _MAX_ALTERNATE_DEPTH))
        present = {path for folder in self._folders for path in _indexes(folder / "pack")}
        self._open = [pack for pack in self._open if pack.index_path in present]
        self._closed = list(present - {pack.index_path for pack in self._open})

    def close(self) -> None:
        self._open = []
        self._closed = []

    def _from_pack(self, pack: Pack, name: bytes) -> Raw | None:
        try:
            offset = pack.offset_of(name)
            if offset is None:
                return None
            raw = _checked(name, pack.read(offset))
        except FileNotFoundError:  # It has been merged into another.
            return None
        except DAMAGE:
            self.saw_damage = True
            return None
        if pack is not self._open[0]:
            self._open.remove(pack)
            self._open.insert(0, pack)
        return raw

    def _open_the_others(self) -> Iterator[Pack]:
        """Open and yield each closed pack, closing others to stay within the limit."""
        for path in self._closed[:]:
            self._closed.remove(path)
            try:
                pack = Pack(path)
            except FileNotFoundError:
                continue
            except DAMAGE:
                continue
            if len(self._open) == _MOST_OPEN_PACKS:
                self._closed.append(self._open.pop().index_path)
            self._open.append(pack)
            yield pack


def name_of(kind: int, content: bytes) -> bytes:
    """Compute an object's binary id."""
    return hashlib.sha1(b"%b %d\0%b" % (_KINDS[kind], len(content), content)).digest()


def _checked(name: bytes, raw: Raw) -> Raw:
    if name_of(*raw) != name:
        raise ValueError("a wrong hash")
    return raw


def _every_packed(path: Path, part: int, parts: int) -> Iterator[tuple[str, bool]]:
    try:
        pack = Pack(path)
        located = pack.offsets_and_names(part, parts)
        if part == 0 and not pack.checksums_match():
            yield path.stem, False
    except DAMAGE:
        yield path.stem, False
        return
    for done, (offset, name) in enumerate(located):
        yield_to_sessions()
        if done % _READS_BETWEEN_RELEASES == 0:
            pack.release_memory()
        try:
            yield name.hex(), name_of(*pack.read(offset)) == name
        except DAMAGE:
            yield name.hex(), False


def _loose(path: str) -> Raw:
    with open(path, "rb", buffering=0) as file:
        whole = isal_zlib.decompressobj().decompress(file.readall(), LARGEST_OBJECT)
    header, _, content = whole.partition(b"\0")
    kinds = {word: kind for kind, word in _KINDS.items()}
    return kinds[header.partition(b" ")[0]], content


def _indexes(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [folder / name for name in os.listdir(folder) if name.endswith(".idx")]
    return []


def _with_alternates(folder: Path, depth: int) -> Iterator[Path]:
    yield folder
    with suppress(FileNotFoundError):
        for line in (folder / "info/alternates").read_bytes().splitlines():
            if depth and line and not line.startswith(b"#"):
                yield from _with_alternates(folder / os.fsdecode(line), depth - 1)
