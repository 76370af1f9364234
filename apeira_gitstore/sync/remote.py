"""Running `git fetch` and `git push` for one remote, on only the refs that are given."""

import asyncio
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from apeira_gitstore.errors import SyncError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import PRIVATE_HEADS, parse_ref
from apeira_gitstore.repo.git_process import DURABLY, Finished, Git
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.repo.repository import NEEDS_SHA1

_LOCK_ATTEMPTS = 5
_REFS_PER_COMMAND = 500


class Update(NamedTuple):
    """A ref to push. `new=None` deletes it. A `lease` is the tip for `--force-with-lease`."""

    ref: str
    new: Oid | None
    lease: Oid | None = None


@dataclass(frozen=True)
class Remote:
    """A Git remote. `heads` is the ref prefix under which it keeps conversations."""

    git: Git
    name: str
    url: str
    heads: str
    has_usual_refspec: bool

    @classmethod
    def find(cls, history: GitHistory, name: str | None, interactive: bool) -> "Remote":
        """Find the remote by `name`, else by `apeira.remote`, else the only one, else `origin`."""
        settings = history.settings
        path = history.path
        names = settings.remote_names()
        chosen = settings.get_all("apeira", "remote")
        if not name and chosen and chosen[0] not in names:
            raise SyncError(
                "not_found",
                f"The setting apeira.remote names {chosen[0]!r}, which is no remote here. Run "
                f"`git -C {shlex.quote(str(path))} config --replace-all apeira.remote NAME`.",
            )
        if not name and chosen:
            name = chosen[0]
        elif not name:
            name = names[0] if len(names) == 1 else "origin"
        if name not in names:
            others = f"Name one of {', '.join(names)}, or add" if names else "Add"
            command = f"git -C {shlex.quote(str(path))} remote add origin URL"
            raise SyncError(
                "not_found", f"This store has no remote {name!r}. {others} one with `{command}`."
            )
        heads = settings.get("remote", name, "apeiraBranches") or history.ref_names.heads
        if heads not in (HEADS, PRIVATE_HEADS):
            raise SyncError(
                "invalid_ref", f"Set remote.{name}.apeiraBranches to {HEADS} or {PRIVATE_HEADS}."
            )
        url = settings.get("remote", name, "url")
        is_usual = f"+{HEADS}*:refs/remotes/{name}/*" in settings.get_all("remote", name, "fetch")
        return cls(Git(path, interactive), name, url or "", heads, is_usual)

    def copies_notice(self) -> str:
        """Say what the remote keeps of an erasure's entries, beyond the reach of a push."""
        folder = Path(self.git.folder or "", self.url.removeprefix("file://"))
        if os.path.isdir(folder):
            command = shlex.join(["apeira", "-C", os.path.normpath(folder), "erasures", "accept"])
            return f"{self.name} keeps the old objects on its disk, until you run `{command}`."
        return (
            f"The host of {self.name} keeps copies that no push reaches: the old objects until it "
            "collects garbage, its backups, and on Gitea and Forgejo commit subjects in the "
            "activity feed. Ask its administrator, or delete the repository and push to a new one."
        )

    def check_chosen(self, history: GitHistory) -> None:
        """Refuse to push from a repository of code to a remote that may be the code's."""
        chosen = history.settings.get_all("apeira", "remote")
        if not history.ref_names.is_beside_code or self.name in chosen:
            return
        remotes = history.settings.remote_names()
        setting = shlex.join(
            ["git", "-C", str(self.git.folder), "config", "--add", "apeira.remote"]
        )
        if chosen:
            advice = f"They go to {chosen[0]!r} if you name no remote. `{setting} NAME` adds one."
        elif len(remotes) > 1:
            advice = f"Choose one of {', '.join(remotes)} for them: `{setting} NAME`."
        else:
            advice = (
                f"Add a private remote, or choose this one: `{setting} {shlex.quote(self.name)}`."
            )
        raise SyncError(
            "conflict",
            f"Nothing was pushed: all who can read {self.name!r} could read the conversations. "
            + advice,
        )

    async def fetch(self, refspecs: Iterable[str]) -> bool:
        """Fetch, and return whether a ref may have changed. Git says nothing if none has."""
        for attempt in range(_LOCK_ATTEMPTS):
            await asyncio.sleep(0.05 * attempt)
            done = await self.git.run(
                *DURABLY,
                *("-c", "fetch.unpackLimit=1"),  # One pack to fsync, and no loose objects.
                *("-c", f"remote.{self.name}.followRemoteHEAD=never"),
                *("fetch", "--progress", "--prune", "--refmap=", "--no-tags", "--no-filter"),
                *("--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance"),
                *("--", self.name, *refspecs),
            )
            if done.succeeded:
                return attempt > 0 or bool(done.errors.strip())
            if not any(sign in done.errors for sign in ("lock ref", "incorrect old value")):
                break  # Retry only after a race with another fetch.
        raise self._failure("fetch from", done)

    async def is_wiped(self) -> bool:
        """Whether the remote has no branches and no Apeira refs, not even in its trash."""
        done = await self.git.run("ls-remote", "--", self.name, f"{HEADS}*", "refs/apeira/*")
        if not done.succeeded:
            raise self._failure("fetch from", done)
        return not done.output.strip()

    async def foreign_refs(self, only_tags: bool) -> dict[str, Oid]:
        """Map the remote's refs that are neither branches nor Apeira's to their peeled ids."""
        options = ["--tags"] if only_tags else []
        done = await self.git.run("ls-remote", *options, "--", self.name)
        if not done.succeeded:
            raise self._failure("fetch from", done)
        rows = (line.partition("\t") for line in done.output.splitlines())
        return {
            ref.removesuffix("^{}"): oid.encode()
            for oid, _, ref in rows
            if ref.startswith("refs/") and parse_ref(ref).kind == "other"
            if not ref.startswith("refs/notes/")
        }

    async def default_branch(self) -> str | None:
        """Return the ref that the remote's `HEAD` is on, if it tells."""
        done = await self.git.run("ls-remote", "--symref", "--", self.name, "HEAD")
        words = done.output.split()
        return words[1] if words[:1] == ["ref:"] else None

    async def push(self, updates: Sequence[Update]) -> dict[str, str]:
        """Push updates, forcing only under a lease. Return the reason for each refused ref."""
        refused: dict[str, str] = {}
        for start in range(0, len(updates), _REFS_PER_COMMAND):
            refused |= await self._push(updates[start : start + _REFS_PER_COMMAND])
        return refused

    async def push_all(self, folder: str) -> dict[str, str]:
        """Push each ref `folder/X` to `refs/X`, without force. Return the refusals."""
        return await self._run_push([], [f"{folder}*:refs/*"])

    async def set_upstream(self, branch: str) -> None:
        """Set a branch's upstream, for plain `git pull`. A failure is ignored: Git will advise."""
        await self.git.run("config", "--", f"branch.{branch}.merge", self.heads + branch)
        await self.git.run("config", "--", f"branch.{branch}.remote", self.name)

    async def _push(self, updates: Sequence[Update]) -> dict[str, str]:
        leases = [f"--force-with-lease={ref}:{old.decode()}" for ref, _, old in updates if old]
        refspecs = [f"{(new or b'').decode()}:{ref}" for ref, new, _ in updates]
        return await self._run_push(leases, refspecs)

    async def _run_push(self, options: list[str], refspecs: list[str]) -> dict[str, str]:
        setting = f"remote.{self.name}"
        # Git must not set tracking refs: it is slow to, and in a mirror they are the branches.
        config = ["-c", f"{setting}.mirror=false", "-c", f"{setting}.fetch=^refs/*"]
        if self.has_usual_refspec:
            # Git applies a negative refspec only with a matching positive one.
            config += ["-c", f"{setting}.fetch={HEADS}*:{HEADS}*"]
        push = ["push", "--porcelain", "--progress", "--no-follow-tags", "--no-recurse-submodules"]
        done = await self.git.run(*DURABLY, *config, *push, *options, "--", self.name, *refspecs)
        refused = _refusals(done)
        if not done.succeeded and not refused:
            raise self._failure("push to", done)
        return refused

    def _failure(self, doing: str, done: Finished) -> SyncError:
        command = shlex.join(["git", "-C", str(self.git.folder), "ls-remote", self.name])
        advice = f"`{command}` tries the address and your login."
        if any(sign in done.errors for sign in ("hash algorithm", "mismatched algorithms")):
            advice = f"The remote {NEEDS_SHA1}"
        return SyncError(
            "storage", f"Cannot {doing} {self.name!r}: {done.reason}. Nothing is lost. {advice}"
        )


def _refusals(push: Finished) -> dict[str, str]:
    """Map each ref that `git push --porcelain` reports as rejected to the reason."""
    host_lines = [
        line.removeprefix("remote:").strip()
        for line in push.errors.split("\n")
        if line.startswith("remote:")
    ]
    # A line with a percentage only shows progress.
    remark = " ".join(line for line in host_lines if line and "%" not in line)[:500]
    refused = {}
    for line in push.output.split("\n"):
        if line.startswith("!\t"):
            _, refspec, reason = line.split("\t")
            refused[refspec.partition(":")[2]] = f"{reason} {remark}".strip()
    return refused
