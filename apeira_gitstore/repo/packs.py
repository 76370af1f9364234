"""Writing packs durably, and merging our small ones so that they stay few."""

import hashlib
import io
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dulwich.object_format import SHA1
from dulwich.objects import RawObjectID, ShaFile
from dulwich.pack import load_pack_index, pack_object_chunks, write_pack_index_v2

from apeira import disk

_PREFIX = "apeira-"  # Marks the packs that we wrote: they have no deltas, and are ours to merge.
_MOST_PACKS = 16
_LARGE = 32 * 2**20
_HEADER_SIZE, _CHECKSUM_SIZE = 12, 20

Packed = tuple[RawObjectID, bytes]


def write_objects(folder: Path, objects: Collection[ShaFile]) -> None:
    """One pack costs three syncs, however many objects it holds."""
    _write(folder, len(objects), map(_pack, objects))


def merge_small(folder: Path) -> None:
    """Merging packs of like size copies each object a logarithmic number of times."""
    packs = list(folder.glob(f"{_PREFIX}*.idx"))
    if len(packs) <= _MOST_PACKS:
        return
    by_size = sorted((each.with_suffix(".pack").stat().st_size, each) for each in _movable(packs))
    chosen: list[Path] = []
    total = 0
    for size, index in by_size:
        if size > _LARGE or (len(chosen) >= _MOST_PACKS // 2 and size > total):
            break
        chosen.append(index)
        total += size
    if len(chosen) < _MOST_PACKS // 2:
        return
    objects = dict(packed for index in chosen for packed in _read(index))
    merged = _write(folder, len(objects), objects.items())
    for index in set(chosen) - {merged}:
        for suffix in (".idx", ".pack", ".keep"):  # A killed writer leaves the last.
            index.with_suffix(suffix).unlink(missing_ok=True)


def _pack(new: ShaFile) -> Packed:
    chunks = pack_object_chunks(new.type_num, new.as_raw_chunks(), SHA1)
    return RawObjectID(new.sha().digest()), b"".join(chunks)


def _movable(indexes: list[Path]) -> list[Path]:
    """Git relies on every pack that it has listed in a multi-pack index."""
    folder = indexes[0].parent
    lists = (*folder.glob("multi-pack-index"), *folder.glob("multi-pack-index.d/*.midx"))
    listed = b"".join(each.read_bytes() for each in lists)
    return [each for each in indexes if each.name.encode() not in listed]


def _read(index_path: Path) -> Iterator[Packed]:
    """The objects of a pack, still compressed."""
    content = index_path.with_suffix(".pack").read_bytes()
    index = load_pack_index(index_path, SHA1)
    try:
        entries = sorted(index.iterentries(), key=lambda entry: entry[1])
    finally:
        index.close()
    ends = [offset for _, offset, _ in entries[1:]] + [len(content) - _CHECKSUM_SIZE]
    for (name, offset, crc), end in zip(entries, ends, strict=True):
        if zlib.crc32(content[offset:end]) != crc:
            raise OSError(f"{index_path.with_suffix('.pack')} is damaged; run `git fsck`")
        yield name, content[offset:end]


def _write(folder: Path, count: int, objects: Iterable[Packed]) -> Path:
    chunks = [struct.pack(">4sLL", b"PACK", 2, count)]
    entries = []
    offset = _HEADER_SIZE
    for name, packed in objects:
        entries.append((name, offset, zlib.crc32(packed)))
        chunks.append(packed)
        offset += len(packed)
    pack = b"".join(chunks)
    checksum = hashlib.sha1(pack).digest()
    index = io.BytesIO()
    write_pack_index_v2(index, sorted(entries), checksum)

    base = folder / f"{_PREFIX}{checksum.hex()}"
    disk.make_folders(folder)
    # `git gc` deletes a pack that it finds without its index, unless told to keep it.
    keep = base.with_suffix(".keep")
    keep.touch()
    try:
        for suffix, content in (("pack", pack + checksum), ("idx", index.getvalue())):
            temporary = folder / f"tmp_{suffix}_apeira"  # The writers' lock guards this name.
            disk.write_durably(temporary, content)
            temporary.replace(base.with_suffix(f".{suffix}"))
    finally:
        keep.unlink()
    disk.sync_folder(folder)
    return base.with_suffix(".idx")
