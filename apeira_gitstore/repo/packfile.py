"""Reading Git's pack and index files, and building packs with dulwich's encoder.

dulwich reads these too, but is several times slower per object, and leaks file descriptors on a
damaged file. Here damage raises one of `DAMAGE`.
"""

import hashlib
import io
import mmap
import os
import struct
import zlib
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from dulwich.errors import ApplyDeltaError
from dulwich.object_format import SHA1
from dulwich.pack import (
    OFS_DELTA,
    REF_DELTA,
    apply_delta,
    pack_header_chunks,
    pack_object_header,
    write_pack_index_v2,
)

DAMAGE = (ValueError, LookupError, struct.error, zlib.error, ApplyDeltaError)
LARGEST_OBJECT = 2**30

Buffer = bytes | bytearray | mmap.mmap
Raw = tuple[int, bytes]
"""An object's type number and content."""

_NAME = 20  # An object's "name" is its binary SHA-1.
_HEADER_SIZE = 12
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_FANOUT = struct.Struct(">256L")
_NAMES_START = len(_INDEX_HEADER) + _FANOUT.size
_LARGE_OFFSET = 2**31  # This bit marks an index into the table of 64-bit offsets.
_MAPPED_FROM = 2**16  # A smaller file is read whole, and holds no descriptor.
_REMEMBERED_BYTES = 2**22
_WORTH_COMPRESSING = 300
_LONGEST_CHAIN = 10_000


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
        body, bases = self.body, self._bases
        deltas = []
        while (found := bases.get(offset)) is None:
            kind, size, start, base = self._header(body, offset)
            if size > LARGEST_OBJECT:
                raise ValueError("an object of over 1 GiB")
            # No compressor makes a longer stream, and zlib ignores what follows its end.
            content = zlib.decompress(body[start : start + size + (size >> 3) + 64], 15, size or 1)
            if base is None:
                found = self._remember(offset, (kind, content))
                break
            deltas.append((offset, content))
            offset = base
            if len(deltas) > _LONGEST_CHAIN:
                raise ValueError("a loop of deltas")
        for offset, delta in reversed(deltas):
            found = self._remember(offset, (found[0], b"".join(apply_delta(found[1], delta))))
        return found

    def _header(self, body: Buffer, offset: int) -> tuple[int, int, int, int | None]:
        """Parse an object's header into its type, size, data offset and delta base's offset."""
        byte, at = body[offset], offset + 1
        kind, size, shift = byte >> 4 & 7, byte & 15, 4
        while byte & 128:
            byte = body[at]
            size, shift, at = size | (byte & 127) << shift, shift + 7, at + 1
        if kind == REF_DELTA:
            if (base := self.offset_of(bytes(body[at : at + _NAME]))) is None:
                raise ValueError("a delta without its base")
            return kind, size, at + _NAME, base
        if kind != OFS_DELTA:
            return kind, size, at, None
        distance, byte = -1, 128
        while byte & 128:
            byte = body[at]
            distance, at = (distance + 1) << 7 | byte & 127, at + 1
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
        index = self._index
        low, high = self._fanout[name[0]], self._fanout[name[0] + 1]
        while high - low > 64:  # Below that, a scan in C beats a search in Python.
            at = _NAMES_START + (middle := (low + high) // 2) * _NAME
            low, high = (low, middle) if name < index[at : at + _NAME] else (middle, high)
        at = index.find(name, _NAMES_START + low * _NAME, _NAMES_START + high * _NAME)
        if at < 0:
            return None
        (offset,) = struct.unpack_from(">L", index, self._offsets_start + (at - _NAMES_START) // 5)
        if offset >= _LARGE_OFFSET:
            wide = self._offsets_start + self._count * 4 + (offset - _LARGE_OFFSET) * 8
            (offset,) = struct.unpack_from(">Q", index, wide)
        return int(offset)

    def names(self, first_byte: int | None = None) -> list[bytes]:
        low, high = (0, self._count) if first_byte is None else self._fanout[first_byte:][:2]
        table = bytes(self._index[_NAMES_START + low * _NAME : _NAMES_START + high * _NAME])
        return [table[at : at + _NAME] for at in range(0, len(table), _NAME)]

    def offsets_and_names(self) -> list[tuple[int, bytes]]:
        """List each object's offset and name, in pack order."""
        return sorted((self.offset_of(name) or 0, name) for name in self.names())

    def checksums_match(self) -> bool:
        """Whether the checksums of the pack and its index are correct."""
        files = (memoryview(self.body), memoryview(self._index))
        return all(hashlib.sha1(each[:-_NAME]).digest() == each[-_NAME:] for each in files)

    def movable_entries(self) -> dict[bytes, bytes]:
        """Map each name to its packed bytes, with offset deltas made ref deltas for reuse."""
        body, index = bytes(self.body), bytes(self._index)
        if not self.checksums_match():
            raise ValueError("a wrong checksum")
        offsets = struct.unpack_from(f">{self._count}L", index, self._offsets_start)
        names = dict(zip(offsets, self.names(), strict=True))
        starts = sorted(offsets)
        spans = map(slice, starts, [*starts[1:], len(body) - _NAME])
        entries = dict(
            zip(map(names.__getitem__, starts), map(body.__getitem__, spans), strict=True)
        )
        for start in [each for each in starts if body[each] >> 4 & 7 == OFS_DELTA]:
            _, size, data, base = self._header(body, start)
            header = pack_object_header(REF_DELTA, names[base or 0], size, SHA1)
            stream = entries[names[start]][data - start :]
            entries[names[start]] = bytes(header) + stream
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
        header = pack_object_header(kind, None, len(content), SHA1)
        self._add_packed(name, header + _deflated(content))

    def add_delta(self, name: bytes, base: bytes, base_size: int, shared: int, rest: bytes) -> None:
        """Add the first `shared` bytes of an object that is in this pack, followed by `rest`.

        dulwich would search for the common prefix again, which makes a bulk append much slower.
        """
        sizes = _varint(base_size), _varint(shared + len(rest))
        delta = b"%b%b\xf0%b" % (*sizes, shared.to_bytes(3, "little"))
        while rest:
            piece, rest = rest[:127], rest[127:]
            delta += b"%c%b" % (len(piece), piece)
        header = pack_object_header(REF_DELTA, base, len(delta), SHA1)
        self._add_packed(name, header + _deflated(delta))

    def add_all(self, entries: dict[bytes, bytes]) -> None:
        """Add packed objects. Those already here are skipped, so deltas never form a loop."""
        for name in entries.keys() & self._offsets.keys():
            del entries[name]
        starts = accumulate(map(len, entries.values()), initial=len(self._body))
        self._offsets.update(zip(entries, starts, strict=False))
        self._crcs.update(zip(entries, map(zlib.crc32, entries.values()), strict=True))
        self._body += b"".join(entries.values())

    def _add_packed(self, name: bytes, packed: bytearray) -> None:
        if name not in self._offsets:
            self._offsets[name] = len(self._body)
            self._crcs[name] = zlib.crc32(packed)
            self._body += packed

    def finish(self) -> tuple[str, bytes, bytes]:
        """Return the checksum, the pack and its index."""
        self._body[:_HEADER_SIZE] = b"".join(pack_header_chunks(len(self)))
        checksum, index = hashlib.sha1(self._body).digest(), io.BytesIO()
        rows = [(name, self._offsets[name], self._crcs[name]) for name in sorted(self._offsets)]
        write_pack_index_v2(index, rows, checksum)
        return checksum.hex(), b"".join([self._body, checksum]), index.getvalue()


def _deflated(content: bytes) -> bytes:
    if len(content) > _WORTH_COMPRESSING:
        return zlib.compress(content, 1)
    # A stored block saves setting up a compressor.
    block = struct.pack("<3sHH", b"\x78\x01\x01", len(content), len(content) ^ 0xFFFF)
    return block + content + zlib.adler32(content).to_bytes(4)


def _contents(path: Path) -> Buffer:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_FROM:
            return file.readall()
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


@lru_cache(maxsize=4096)
def _varint(value: int) -> bytes:
    """Encode a size in a delta: seven bits to a byte, the lowest first."""
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
