"""The `git` command lines for one remote. They touch only the refs that they are given."""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.git_process import DURABLY, Finished, Git
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS

_LOCK_ATTEMPTS = 5
_REFS_IN_A_COMMAND = 500


@dataclass(frozen=True)
class Remote:
    git: Git
    name: str

    @staticmethod
    async def names(git: Git) -> list[str]:
        listing = await git.run("remote")
        if not listing.succeeded:
            raise SyncError("storage", f"Git cannot use {git.folder}: {listing.reason}.")
        return listing.output.split()

    @classmethod
    async def find(cls, git: Git, name: str | None) -> Self:
        """The remote of that name, else the only one, else `origin`."""
        names = await cls.names(git)
        name = name or (names[0] if len(names) == 1 else "origin")
        if name not in names:
            others = f"Name one of {', '.join(names)}, or add" if names else "Add"
            command = f"git -C {shlex.quote(str(git.folder))} remote add origin URL"
            raise SyncError(
                "not_found", f"This store has no remote {name!r}. {others} one with `{command}`."
            )
        return cls(git, name)

    async def fetch(self, *refspecs: str) -> None:
        for attempt in range(_LOCK_ATTEMPTS):
            await asyncio.sleep(0.05 * attempt)
            done = await self.git.run(
                *DURABLY,
                *("-c", "fetch.unpackLimit=1"),  # One pack to sync, and no loose objects.
                *("-c", f"remote.{self.name}.followRemoteHEAD=never"),
                *("fetch", "--progress", "--prune", "--refmap=", "--no-tags"),
                *("--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance"),
                *("--", self.name, *refspecs),
            )
            if done.succeeded:
                return
            if not any(sign in done.errors for sign in ("lock ref", "incorrect old value")):
                break  # Otherwise another fetch was at the same refs.
        raise self._failure("fetch from", done)

    async def push(self, tips: Mapping[str, Oid], leases: Mapping[str, Oid]) -> dict[str, str]:
        """Send commits to refs, by force only under a lease. Returns why any ref was refused."""
        refused: dict[str, str] = {}
        for start in range(0, len(tips), _REFS_IN_A_COMMAND):
            refs = list(tips)[start : start + _REFS_IN_A_COMMAND]
            refused |= await self._push(
                [
                    f"--force-with-lease={ref}:{leases[ref].decode()}"
                    for ref in refs
                    if ref in leases
                ],
                [f"{tips[ref].decode()}:{ref}" for ref in refs],
            )
        return refused

    async def set_upstream(self, branch: str) -> None:
        """For a plain `git pull`. Git's message says what to do if this fails."""
        await self.git.run("config", "--", f"branch.{branch}.merge", HEADS + branch)
        await self.git.run("config", "--", f"branch.{branch}.remote", self.name)

    async def _push(self, options: list[str], refspecs: list[str]) -> dict[str, str]:
        setting = f"remote.{self.name}"
        done = await self.git.run(
            *DURABLY,
            # In a mirror, Git would afterwards set the branch itself to what it had pushed.
            *("-c", f"{setting}.mirror=false", "-c", f"{setting}.fetch=^refs/*"),
            *("push", "--porcelain", "--progress", "--no-follow-tags", "--no-recurse-submodules"),
            *(*options, "--", self.name, *refspecs),
        )
        rows = (line.split("\t") for line in done.output.split("\n") if line.startswith("!\t"))
        said = [line[7:].strip() for line in done.errors.split("\n") if line.startswith("remote:")]
        remark = " ".join(line for line in said if line and "%" not in line)[:500]
        refused = {refs.partition(":")[2]: f"{why} {remark}".strip() for _, refs, why in rows}
        if not done.succeeded and not refused:
            raise self._failure("push to", done)
        return refused

    def _failure(self, doing: str, done: Finished) -> SyncError:
        command = shlex.join(["git", "-C", str(self.git.folder), "ls-remote", self.name])
        return SyncError(
            "storage",
            f"Cannot {doing} {self.name!r}: {done.reason}. "
            f"Nothing is lost. `{command}` tries the address and your login.",
        )
