"""Listing the objects that a repository reaches, and those that it merely holds."""

import os
from binascii import hexlify
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path

from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.packfile import Pack
from apeira_gitstore.repo.repository import Repository

_BESIDES_REFS = ("--reflog", "--indexed-objects")

Listing = dict[Oid, bytes]
"""Maps objects to a path at which each was found. The path is empty if there is none."""


class Inventory:
    """Lists the objects that the refs, reflogs, stashes and working trees reach.

    An erasure asks several times. To save work it can `settle` the tips that it leaves alone:
    those are walked once, and count as reachable from then on.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._tips: set[Oid] = set()
        self._settled: Listing = {}

    def settle(self, tips: Iterable[Oid]) -> Listing:
        """List what these tips reach, and remember it in place of any earlier call's result."""
        self._tips = set(tips)
        self._settled = list_objects(self._repository, self._tips) if self._tips else {}
        return self._settled

    def reachable(self) -> Listing:
        repository = self._repository
        if not self._tips:
            return list_objects(repository, (), (), "--all", *_BESIDES_REFS)
        # Telling Git to stop at the settled tips would have it read all their trees again.
        refs = Git(repository.path).check("rev-parse", "--all").encode().split()
        heads = [repository.refs.read("HEAD"), *(each.head() for each in repository.worktrees())]
        detached_heads = [each for each in heads if isinstance(each, bytes)]
        tips = {*refs, *detached_heads} - self._tips
        return self._settled | list_objects(repository, tips, (), *_BESIDES_REFS)

    def take(self) -> tuple[Listing, set[Oid]]:
        """Return the reachable objects, and the ids of the stored objects that are unreachable."""
        folder = self._repository.common_dir / "objects"
        # Under the lock, no pack is being merged or waiting for its ref. A read-only store
        # cannot be locked, but nothing can be deleted from it either.
        with self._repository.locked() if os.access(folder, os.W_OK) else nullcontext():
            packs = open_packs(folder.glob("pack/*.idx"))
        stored = {hexlify(name) for pack in packs for name in pack.names()}
        for loose in folder.glob("??/" + "?" * 38):
            stored.add(bytes(loose)[-41:].replace(b"/", b""))
        reachable = self.reachable()
        return reachable, stored - reachable.keys()


def list_objects(
    repository: Repository, tips: Iterable[Oid], known: Iterable[Oid] = (), *options: str
) -> Listing:
    """Run `git rev-list --objects` on some tips, stopping at the `known` commits."""
    command = ("--no-replace-objects", "-c", "core.commitGraph=false", "rev-list", "--objects")
    revisions = b"\n".join([*tips, *(b"^" + each for each in known), b""])
    output = Git(repository.path).check(
        *command, "--missing=allow-promisor", *options, "--stdin", input=revisions
    )
    return {line[:40]: line[41:] for line in os.fsencode(output).split(b"\n") if line}


def open_packs(indexes: Iterable[Path]) -> list[Pack]:
    packs = []
    for index in indexes:
        with suppress(FileNotFoundError):  # It has just been merged into another.
            packs.append(Pack(index))
    return packs
