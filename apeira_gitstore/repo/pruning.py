"""Destroying chosen objects, and no others. `git gc --prune=now` would take all unreachable ones.

Call while writing.
"""

import os
import shutil
from binascii import hexlify
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from apeira.backend import disk
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.packfile import Pack
from apeira_gitstore.repo.repository import Repository

# Git's caches that list objects. They are optional, and Git rebuilds them.
_INDEXES = ("info/commit-graph*", "info/packs", "pack/multi-pack-index*")
_LEFT_BY_A_KILL = ("pack/tmp_*", "pack/.tmp-*")


def unreachable_objects(repository: Repository) -> dict[Oid, str]:
    """Map each object that no ref, reflog, stash, index or working tree reaches to its type."""
    options = ("--unreachable", "--connectivity-only", "--no-progress")
    listing = Git(repository.path).check("-c", "core.commitGraph=false", "fsck", *options)
    rows = (line.split() for line in listing.splitlines() if line.startswith("unreachable "))
    return {name.encode(): kind for _, kind, name in rows}


def remove_objects(repository: Repository, unwanted: Set[Oid]) -> None:
    """Delete every copy of these objects. An interruption loses no other object."""
    folder = repository.common_dir / "objects"
    repository.objects.packs.tidy()
    for path in (each for pattern in _INDEXES + _LEFT_BY_A_KILL for each in folder.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    affected_packs: list[Path] = []
    others: set[Oid] = set()
    for index in folder.glob("pack/*.idx"):
        if not unwanted.isdisjoint(names := set(map(hexlify, Pack(index).names()))):
            affected_packs.append(index)
            others |= names - unwanted if index.with_suffix(".pack").exists() else set()
    if others:
        command = ("pack-objects", "--quiet", "--delta-base-offset", str(folder / "pack/pack"))
        name = Git(repository.path).check(*DURABLY, *command, input=b"\n".join([*others, b""]))
        for marker in (".keep", ".promisor"):
            if any(index.with_suffix(marker).exists() for index in affected_packs):
                (folder / f"pack/pack-{name.strip()}{marker}").touch()
        disk.sync_folder(folder / "pack")
    for index in affected_packs:
        # The index goes last, since it is how a second run finds the rest.
        for path in sorted(index.parent.glob(f"{index.stem}.*"), key=index.__eq__):
            path.unlink()
    for oid in map(os.fsdecode, unwanted):
        with suppress(FileNotFoundError):
            (folder / oid[:2] / oid[2:]).unlink()
            disk.sync_folder(folder / oid[:2])
    disk.sync_folder(folder / "pack")
    repository.objects.close()
