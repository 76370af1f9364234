"""Reading Git's pack and index files, and building packs.

dulwich does both too, but is several times slower per object, and leaks file descriptors on a
damaged file. Here damage raises one of `DAMAGE`.
"""

import hashlib
import mmap
import os
import struct
import sys
from array import array
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from isal import isal_zlib

_BAD_STREAM: Any = isal_zlib.error  # Its type stub takes it for an instance.
DAMAGE: tuple[type[Exception], ...] = (ValueError, LookupError, struct.error, _BAD_STREAM)
LARGEST_OBJECT = 2**30

Buffer = bytes | bytearray | mmap.mmap
Raw = tuple[int, bytes]
"""An object's type number and content."""

_OFS_DELTA = 6
_REF_DELTA = 7
_NAME = 20  # An object's "name" is its binary SHA-1.
_HEADER_SIZE = 12
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_FANOUT = struct.Struct(">256L")
_OFFSET = struct.Struct(">L")
_SCANNED_NAMES = 64  # Up to this, a scan in C beats a search in Python.
_NAMES_START = len(_INDEX_HEADER) + _FANOUT.size
_LARGE_OFFSET = 2**31  # This bit marks an index into the table of 64-bit offsets.
_MAPPED_FROM = 2**16  # A smaller file is read whole, and holds no descriptor.
_REMEMBERED_BYTES = 2**22
_HASHED_AT_ONCE = 2**24
_WORTH_COMPRESSING = 300
_LONGEST_CHAIN = 10_000
_STORED = b"\x78\x01\x01"  # The start of a zlib stream of one block that is not compressed.
_STORED_HEAD = struct.Struct("<3sHH")
# A copy's seven low bits say which bytes of its offset and length follow.
_SHIFTS = [[8 * bit for bit in range(7) if bits >> bit & 1] for bits in range(128)]


class PackBody:
    """Reads objects from a pack's bytes, resolving deltas against others in the same pack."""

    def __init__(self) -> None:
        self._bases: dict[int, Raw] = {}
        self._remembered = 0

    @property
    def body(self) -> Buffer:
        raise NotImplementedError

    def offset_of(self, name: bytes) -> int | None:
        raise NotImplementedError

    def read(self, offset: int) -> Raw:
        """Read the object at an offset, following its chain of deltas down to a whole object."""
        body = self.body
        bases = self._bases
        deltas = []
        while (found := bases.get(offset)) is None:
            kind, size, start, base = self._header(body, offset)
            if size > LARGEST_OBJECT:
                raise ValueError("an object of over 1 GiB")
            # No compressor makes a longer stream, and zlib ignores what follows its end.
            content = _inflated(body[start : start + size + (size >> 3) + 64], size)
            if base is None:
                found = self._remember(offset, (kind, content))
                break
            deltas.append((offset, content))
            offset = base
            if len(deltas) > _LONGEST_CHAIN:
                raise ValueError("a loop of deltas")
        for offset, delta in reversed(deltas):
            found = self._remember(offset, (found[0], _patched(found[1], delta)))
        return found

    def _header(self, body: Buffer, offset: int) -> tuple[int, int, int, int | None]:
        """Parse an object's header into its type, size, data offset and delta base's offset."""
        byte = body[offset]
        at = offset + 1
        kind = byte >> 4 & 7
        size = byte & 15
        shift = 4
        while byte & 128:  # The high bit says that another byte of the size follows.
            byte = body[at]
            size |= (byte & 127) << shift
            shift += 7
            at += 1
        if kind == _REF_DELTA:
            base = self.offset_of(bytes(body[at : at + _NAME]))
            if base is None:
                raise ValueError("a delta without its base")
            return kind, size, at + _NAME, base
        if kind != _OFS_DELTA:
            return kind, size, at, None
        distance, at = read_offset(body, at)
        return kind, size, at, offset - distance

    def _remember(self, offset: int, raw: Raw) -> Raw:
        self._remembered += len(raw[1])
        if self._remembered > _REMEMBERED_BYTES:
            self._bases.clear()
            self._remembered = 0
        else:
            self._bases[offset] = raw
        return raw


class Pack(PackBody):
    """A pack on disk. Its files close when it is garbage-collected."""

    def __init__(self, index_path: Path) -> None:
        super().__init__()
        self.index_path = index_path
        self._index = _contents(index_path)
        if self._index[: len(_INDEX_HEADER)] != _INDEX_HEADER:
            raise ValueError("not a pack index of version 2")
        self._fanout = (0, *_FANOUT.unpack_from(self._index, len(_INDEX_HEADER)))
        self._count: int = self._fanout[-1]
        self._offsets_start = _NAMES_START + self._count * (_NAME + 4)

    @cached_property
    def body(self) -> Buffer:
        return _contents(self.index_path.with_suffix(".pack"))

    def offset_of(self, name: bytes) -> int | None:
        """Find an object in the index: narrow down its sorted names, then scan the last few."""
        index = self._index
        low, high = self._fanout[name[0]], self._fanout[name[0] + 1]
        if high - low > _SCANNED_NAMES:  # Hashes are spread evenly, so a guess is seldom far off.
            guess = low + ((high - low) * (name[1] << 8 | name[2]) >> 16)
            first = max(low, guess - _SCANNED_NAMES // 2)
            last = min(high, guess + _SCANNED_NAMES // 2)
            near = index[_NAMES_START + first * _NAME : _NAMES_START + last * _NAME]
            if near[:_NAME] <= name <= near[-_NAME:]:
                low, high = first, last
        while high - low > _SCANNED_NAMES:
            middle = (low + high) // 2
            at = _NAMES_START + middle * _NAME
            if name < index[at : at + _NAME]:
                high = middle
            else:
                low = middle
        at = index[_NAMES_START + low * _NAME : _NAMES_START + high * _NAME].find(name)
        if at < 0:
            return None
        (offset,) = _OFFSET.unpack_from(index, self._offsets_start + 4 * (low + at // _NAME))
        if offset >= _LARGE_OFFSET:
            wide = self._offsets_start + self._count * 4 + (offset - _LARGE_OFFSET) * 8
            (offset,) = struct.unpack_from(">Q", index, wide)
        return int(offset)

    def names(self, first_byte: int | None = None) -> list[bytes]:
        """List the binary ids of all objects, or of those that start with a byte."""
        if first_byte is None:
            low, high = 0, self._count
        else:
            low, high = self._fanout[first_byte : first_byte + 2]
        table = bytes(self._index[_NAMES_START + low * _NAME : _NAMES_START + high * _NAME])
        return [table[at : at + _NAME] for at in range(0, len(table), _NAME)]

    def offsets_and_names(self, part: int = 0, parts: int = 1) -> list[tuple[int, bytes]]:
        """List the offset and name of each object in one slice of the pack, in order."""
        offsets = array(
            "I", self._index[self._offsets_start : self._offsets_start + 4 * self._count]
        )
        if sys.byteorder == "little":
            offsets.byteswap()
        size = min(len(self.body), _LARGE_OFFSET) // parts
        low = part * size
        is_last_part = part + 1 >= parts
        high = 2**32 if is_last_part else low + size
        located = []
        for at in [at for at, offset in enumerate(offsets) if low <= offset < high]:
            name = bytes(self._index[_NAMES_START + at * _NAME : _NAMES_START + (at + 1) * _NAME])
            offset = offsets[at]
            if offset >= _LARGE_OFFSET:
                offset = self.offset_of(name) or 0
            located.append((offset, name))
        return sorted(located)

    def checksums_match(self) -> bool:
        """Whether the checksums of the pack and its index are correct."""
        for content in (memoryview(self.body), memoryview(self._index)):
            checksum = hashlib.sha1()
            for start in range(0, len(content), _HASHED_AT_ONCE):
                checksum.update(content[:-_NAME][start : start + _HASHED_AT_ONCE])
                self.release_memory()
            if checksum.digest() != content[-_NAME:]:
                return False
        return True

    def release_memory(self) -> None:
        """Give back the mapped pages, which would add up to the whole pack."""
        for each in (self._index, vars(self).get("body")):
            if isinstance(each, mmap.mmap):
                each.madvise(mmap.MADV_DONTNEED)

    def movable_entries(self) -> dict[bytes, bytes]:
        """Map each name to its packed bytes, in a form that can be copied into another pack.

        A delta that gives its base by offset is changed to give it by name.
        """
        body = bytes(self.body)
        index = bytes(self._index)
        if not self.checksums_match():
            raise ValueError("a wrong checksum")
        offsets = struct.unpack_from(f">{self._count}L", index, self._offsets_start)
        names = dict(zip(offsets, self.names(), strict=True))
        starts = sorted(offsets)
        spans = map(slice, starts, [*starts[1:], len(body) - _NAME])
        entries = dict(
            zip(map(names.__getitem__, starts), map(body.__getitem__, spans), strict=True)
        )
        for start in [each for each in starts if body[each] >> 4 & 7 == _OFS_DELTA]:
            _, size, data, base = self._header(body, start)
            stream = entries[names[start]][data - start :]
            entries[names[start]] = _object_header(_REF_DELTA, size) + names[base or 0] + stream
        return entries


class PackBuilder(PackBody):
    """A pack being built in memory. Its objects can be read before it is finished."""

    def __init__(self) -> None:
        super().__init__()
        self._body = bytearray(_HEADER_SIZE)
        self._offsets: dict[bytes, int] = {}
        self._crcs: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def body(self) -> Buffer:
        return self._body

    def offset_of(self, name: bytes) -> int | None:
        return self._offsets.get(name)

    def add(self, name: bytes, kind: int, content: bytes) -> None:
        self._add_packed(name, _object_header(kind, len(content)) + _deflated(content))

    def add_delta(self, name: bytes, base: bytes, base_size: int, shared: int, rest: bytes) -> None:
        """Add the first `shared` bytes of an object that is in this pack, followed by `rest`.

        dulwich would search for the common prefix again, which makes a bulk append much slower.
        """
        sizes = _varint(base_size), _varint(shared + len(rest))
        # 0xf0 copies from the start of the base, and is followed by a length of three bytes.
        delta = b"%b%b\xf0%b" % (*sizes, shared.to_bytes(3, "little"))
        while rest:
            piece, rest = rest[:127], rest[127:]
            delta += b"%c%b" % (len(piece), piece)
        self._add_packed(name, _object_header(_REF_DELTA, len(delta)) + base + _deflated(delta))

    def add_all(self, entries: dict[bytes, bytes]) -> None:
        """Add packed objects. Those already here are skipped, so deltas never form a loop."""
        for name in entries.keys() & self._offsets.keys():
            del entries[name]
        starts = accumulate(map(len, entries.values()), initial=len(self._body))
        self._offsets.update(zip(entries, starts, strict=False))
        self._crcs.update(zip(entries, map(isal_zlib.crc32, entries.values()), strict=True))
        self._body += b"".join(entries.values())

    def _add_packed(self, name: bytes, packed: bytes) -> None:
        if name not in self._offsets:
            self._offsets[name] = len(self._body)
            self._crcs[name] = isal_zlib.crc32(packed)
            self._body += packed

    def finish(self) -> tuple[str, bytes, bytes]:
        """Return the checksum, the pack and its index."""
        self._body[:_HEADER_SIZE] = struct.pack(">4sLL", b"PACK", 2, len(self))
        checksum = hashlib.sha1(self._body).digest()
        return checksum.hex(), b"".join([self._body, checksum]), self._index(checksum)

    def _index(self, checksum: bytes) -> bytes:
        names = sorted(self._offsets)
        offsets = list(map(self._offsets.__getitem__, names))
        large: list[int] = []
        if len(self._body) >= _LARGE_OFFSET:
            for at, offset in enumerate(offsets):
                if offset >= _LARGE_OFFSET:
                    offsets[at] = _LARGE_OFFSET + len(large)
                    large.append(offset)
        counts = [0] * 256
        for name in names:
            counts[name[0]] += 1
        crcs = map(self._crcs.__getitem__, names)
        numbers = struct.pack(f">{2 * len(names)}L{len(large)}Q", *crcs, *offsets, *large)
        fanout = _FANOUT.pack(*accumulate(counts))
        index = b"".join([_INDEX_HEADER, fanout, *names, numbers, checksum])
        return index + hashlib.sha1(index).digest()


@lru_cache(maxsize=8192)
def _object_header(kind: int, size: int) -> bytes:
    first = kind << 4 | size & 15
    return bytes([first]) if size < 16 else bytes([first | 128]) + _varint(size >> 4)


def _deflated(content: bytes) -> bytes:
    size = len(content)
    if size > _WORTH_COMPRESSING:
        return isal_zlib.compress(content, 1)
    # A stored block saves setting up a compressor.
    head = _STORED_HEAD.pack(_STORED, size, size ^ 0xFFFF)
    return head + content + isal_zlib.adler32(content).to_bytes(4)


def _inflated(stream: Buffer, size: int) -> bytes:
    if stream[:3] == _STORED:  # The object's hash is checked, so its Adler sum need not be.
        return bytes(stream[_STORED_HEAD.size : _STORED_HEAD.size + size])
    return isal_zlib.decompress(stream, 15, size + 1)


def _patched(base: bytes, delta: bytes) -> bytes:
    """Apply a delta: two sizes, then instructions that copy from the base or insert."""
    parts = []
    at = 0
    size = 0
    for _ in range(2):  # Skip the sizes.
        while delta[at] & 128:
            at += 1
        at += 1
    while at < len(delta):
        command = delta[at]
        at += 1
        if command & 128:
            fields = 0
            for shift in _SHIFTS[command & 127]:
                fields |= delta[at] << shift
                at += 1
            offset = fields & 0xFFFFFFFF
            length = (fields >> 32) or 0x10000  # Git writes this length as zero.
            parts.append(base[offset : offset + length])
            size += length
            if size > LARGEST_OBJECT:
                raise ValueError("an object of over 1 GiB")
        else:
            parts.append(delta[at : at + command])
            at += command
    return b"".join(parts)


def _contents(path: Path) -> Buffer:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_FROM:
            return file.readall()
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


@lru_cache(maxsize=4096)
def _varint(value: int) -> bytes:
    """Encode a size in a delta: seven bits to a byte, the lowest first."""
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def read_offset(content: bytes | bytearray | mmap.mmap, at: int) -> tuple[int, int]:
    """Read a number in Git's offset encoding, which the index uses too. Also return its end."""
    number = -1
    byte = 128
    while byte & 128:
        byte = content[at]
        number = (number + 1) << 7 | byte & 127
        at += 1
    return number, at
