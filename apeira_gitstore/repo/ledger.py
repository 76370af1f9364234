"""What this clone knows of the erasures that it has carried out. None of it is pushed."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from apeira import disk
from apeira_gitstore.repo.objects import Oid


class Done(NamedTuple):
    """`ended` are objects that are gone. One that turns up again has come from a remote."""

    mark: str
    namespace: str
    dropped: list[str]
    length: int
    ended: list[str]


class Ledger:
    """Call `note` and `note_commits` while writing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: object = None
        self._content: dict[str, Any] = {"erasures": {}, "commits": {}}

    def erasures(self) -> list[Done]:
        return [Done(*each) for each in self._read()["erasures"].values()]

    def current(self, commit: Oid) -> Oid:
        """What a commit has become, for a session that still stands on it."""
        commits, name = self._read()["commits"], commit.decode()
        while name in commits:
            name = commits[name]
        return name.encode()

    def note(self, done: Done) -> None:
        erasures, key = self._read()["erasures"], f"{done.mark} {done.namespace}"
        known = Done(*erasures[key]).ended if key in erasures else []
        erasures[key] = list(done._replace(ended=sorted({*known, *done.ended})))
        self._write()

    def note_commits(self, rewritten: dict[Oid, Oid]) -> None:
        self._read()["commits"] |= {old.decode(): new.decode() for old, new in rewritten.items()}
        self._write()

    def _read(self) -> dict[str, Any]:
        try:
            if (stamp := disk.stamp(os.stat(self._path))) != self._stamp:
                self._content, self._stamp = orjson.loads(self._path.read_bytes()), stamp
        except FileNotFoundError:
            pass
        return self._content

    def _write(self) -> None:
        disk.replace_durably(self._path, orjson.dumps(self._content))
