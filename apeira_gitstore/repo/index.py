"""Git's index, kept encoded so that an append does not parse and serialise it again."""

import hashlib
import os
import struct
from binascii import hexlify, unhexlify
from contextlib import suppress
from pathlib import Path

from apeira import SessionError
from apeira_gitstore.repo.objects import Leaf, Oid
from apeira_gitstore.repo.packfile import read_offset

_VERSION = 3  # The first that keeps `git add -N` and sparse checkouts.
_HEADER = struct.Struct(">4sLL")
_FIELDS = struct.Struct(">10L20sH")  # Two times, device, inode, mode, owner, size, id and flags.
_MTIME = slice(8, 16)
_SIZE = slice(36, 40)
_OID = slice(40, 60)
# Masks for the first byte of the flags.
_EXTENDED = 0x40
_STAGE = 0x30
_CHECKSUM_SIZE = 20


class Index:
    """The entries of an index file, each held as the bytes that Git stores for it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._clear()

    def _clear(self) -> None:
        self._entries: dict[bytes, bytes] = {}
        self._content: bytearray | None = None  # The encoded file, while appends keep it sorted.
        self._racy: list[bytes] = []  # The files that are at least as new as the index.
        self._checksum: bytes | None = None  # Of the file on disk that `_entries` matches.

    def refresh(self) -> bool:
        """Reload the file unless we wrote it. If missing or damaged, clear and return false."""
        if self._checksum and self._checksum == self._checksum_on_disk():
            return True
        self._clear()
        try:
            with self.path.open("rb") as file:
                content = file.read()
                written = int(os.fstat(file.fileno()).st_mtime)
        except FileNotFoundError:
            return False
        if not _is_intact(content):
            return False
        try:
            self._entries = self._split(content)
        except (IndexError, ValueError, struct.error):
            return False
        since = written.to_bytes(4)
        self._racy = [name for name, entry in self._entries.items() if entry[_MTIME] >= since]
        return True

    @property
    def is_blank(self) -> bool:
        """Whether the file exists but lacks its header, as after a power cut before a sync."""
        with suppress(FileNotFoundError), self.path.open("rb", buffering=0) as file:
            return file.read(4) != b"DIRC"
        return False

    def expose_edits(self, root: Path) -> None:
        """Keep edits to "racily clean" files visible to Git once the index is rewritten.

        Git rereads only files as new as the index. So, as Git does, zero the recorded size of each
        such file that has changed.
        """
        if not self._racy:
            return
        since = int(self.path.stat().st_mtime).to_bytes(4)
        self._racy = [name for name in self._racy if self._entries.get(name, b"")[_MTIME] >= since]
        for name in self._racy:
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.lstat(os.path.join(bytes(root), name))
                entry = self._entries[name]
                recorded_mtime = struct.unpack(">LL", entry[_MTIME])
                if recorded_mtime != divmod(status.st_mtime_ns, 10**9):
                    self._set(name, entry[: _SIZE.start] + bytes(4) + entry[_SIZE.stop :])

    def oid(self, name: bytes) -> Oid | None:
        entry = self._entries.get(name)
        return hexlify(entry[_OID]) if entry else None

    def put(self, name: bytes, leaf: Leaf, status: os.stat_result | None) -> None:
        """Add or replace an entry. Without `status`, Git will compare the file's content."""
        mode, oid = leaf
        numbers: tuple[int, ...]
        if status:
            times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
            rest = (status.st_dev, status.st_ino, mode, status.st_uid, status.st_gid)
            numbers = tuple(each % 2**32 for each in (*times, *rest, status.st_size))
        else:
            numbers = (0, 0, 0, 0, 0, 0, mode, 0, 0, 0)
        fields = _FIELDS.pack(*numbers, unhexlify(oid), len(name))
        self._set(name, _padded(fields + name))

    def remove(self, name: bytes) -> None:
        self._checksum = self._content = None
        self._entries.pop(name, None)

    def encode(self) -> tuple[bytearray, bytes]:
        """Return the file's content and its trailing checksum."""
        if self._content is None:
            self._entries = dict(sorted(self._entries.items()))
            self._content = bytearray().join([bytes(_HEADER.size), *self._entries.values()])
        _HEADER.pack_into(self._content, 0, b"DIRC", _VERSION, len(self._entries))
        self._checksum = hashlib.sha1(self._content).digest()
        return self._content, self._checksum

    def _set(self, name: bytes, entry: bytes) -> None:
        if self._content is not None and name > next(reversed(self._entries), b""):
            self._content += entry
        else:
            self._content = None
        self._checksum = None
        self._entries[name] = entry

    def _split(self, content: bytes) -> dict[bytes, bytes]:
        """Split the file into version 3 entries, by path. Optional extensions are dropped."""
        _, version, count = _HEADER.unpack_from(content)
        entries = {}
        at = _HEADER.size
        name = b""
        for _ in range(count):
            flags = content[at + 60]
            name_start = at + (64 if flags & _EXTENDED else 62)
            if version < 4:
                name = content[name_start : content.index(0, name_start)]
                padded_size = (name_start - at + len(name) + 8) & ~7
                entry = content[at : at + padded_size]
                at += len(entry)
            else:
                fields = content[at:name_start]
                name, at = _read_compressed_name(content, name_start, previous=name)
                entry = _padded(fields + name)
            if flags & _STAGE:
                raise SessionError(
                    "conflict", f"{os.fsdecode(name)!r} has a merge conflict. Resolve it first."
                )
            entries[name] = entry
        self._check_extensions(content, at)
        return entries

    def _check_extensions(self, content: bytes, at: int) -> None:
        """Raise if an extension from the offset `at` on is one that cannot be dropped."""
        while at < len(content) - _CHECKSUM_SIZE:
            if content[at : at + 1].islower():  # Lower case marks a required extension.
                raise SessionError(
                    "storage",
                    f"Cannot update {self.path}: it is split or sparse. "
                    "Delete it and run `git reset`, with core.splitIndex and index.sparse off.",
                )
            at += 8 + int.from_bytes(content[at + 4 : at + 8])

    def _checksum_on_disk(self) -> bytes | None:
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE))
                return file.readall()
        except FileNotFoundError:
            return None


def _read_compressed_name(content: bytes, at: int, previous: bytes) -> tuple[bytes, int]:
    """Read a path of a version 4 index, and return it with the offset of the next entry.

    It is stored as the number of bytes to cut from the previous path, then a suffix to add.
    """
    dropped, at = read_offset(content, at)
    end = content.index(0, at)
    return previous[: len(previous) - dropped] + content[at:end], end + 1


def _padded(entry: bytes) -> bytes:
    return entry + bytes(8 - len(entry) % 8)


def _is_intact(content: bytes) -> bool:
    """Verify the header and the checksum, which is zero under `index.skipHash`."""
    body, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
    return body.startswith(b"DIRC") and checksum in (hashlib.sha1(body).digest(), bytes(20))
