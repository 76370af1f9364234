"""Looking at a working tree of the user's code. Blocking I/O."""

import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.objects import Objects

_REFLOG_LINE = re.compile(rb"^\w+ (\w+) [^\t\n]*> (\d+) ", re.MULTILINE)


class WorkingTree(NamedTuple):
    """A checkout of the user's code.

    `git_dir` is its own Git directory, and `common_dir` the one that a clone's worktrees share.
    """

    top: Path
    git_dir: Path
    common_dir: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """Find the working tree that contains a folder, without running Git."""
        tops = (each for each in (folder, *folder.parents) if os.path.exists(each / ".git"))
        top = next(tops, None)
        if top is None:
            return None
        git_dir = _followed(top / ".git", "gitdir:") or top / ".git"
        return cls(top, git_dir, _followed(git_dir / "commondir", "") or git_dir)

    def all_tops(self) -> list[Path]:
        """List the tops of this working tree and of the clone's others, even if they are gone."""
        links = (_followed(each, "") for each in self.common_dir.glob("worktrees/*/gitdir"))
        main = [self.common_dir.parent] if self.common_dir.name == ".git" else []
        return [self.top, *main, *(each.parent for each in links if each)]

    def made_by(self) -> float:
        """Return a time by which this working tree was at its path.

        It is an estimate, since not every file system records when a file was created.
        """
        dot_git = self.top / ".git"
        made = _oldest_time_in(dot_git) if dot_git.is_dir() else dot_git.stat().st_mtime
        top = self.top.stat()
        was_moved = top.st_ctime_ns > top.st_mtime_ns  # A rename sets only the first.
        return max(made, top.st_ctime) if was_moved else made

    def cloned_by(self) -> float:
        """Return a time by which the clone existed."""
        return _oldest_time_in(self.common_dir)

    def origin(self) -> str:
        return self.output("config", "--get", "remote.origin.url")

    def root_commit(self) -> str | None:
        return self.output("rev-list", "--first-parent", "--max-parents=0", "HEAD") or None

    def branch(self) -> str | None:
        return self.output("symbolic-ref", "--short", "--quiet", "HEAD") or None

    def has_commit(self, commit: str) -> bool:
        return bool(
            self.output("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
        )

    def has_any_of(self, abbreviated_commits: Iterable[str]) -> bool:
        """Whether any of these commits is here. This runs for each session, so it avoids Git."""
        with closing(Objects(self.common_dir / "objects")) as objects:
            return any(map(objects.starting_with, abbreviated_commits))

    def head_at(self, moment: float) -> str | None:
        """Return the commit that was checked out at some time, if the reflog still tells."""
        with suppress(OSError):
            moves = _REFLOG_LINE.findall((self.git_dir / "logs/HEAD").read_bytes())
            earlier = [commit.decode() for commit, when in moves if int(when) <= moment]
            return earlier[-1] if earlier else None
        return None

    def output(self, *command: str) -> str:
        """Run `git` here and return what it prints, or "" if it fails."""
        with suppress(SyncError):  # No such setting, no commit yet, or no Git.
            return Git(self.top).check(*command).strip()
        return ""


def _followed(file: Path, label: str) -> Path | None:
    """Read a file in which Git has put the path of a folder."""
    with suppress(OSError):
        target = os.fsdecode(file.read_bytes()).removeprefix(label).strip()
        return (file.parent / target).resolve()
    return None


def _oldest_time_in(folder: Path) -> float:
    times = []
    for each in folder.glob("*"):
        with suppress(FileNotFoundError):
            times.append(each.stat().st_mtime)
    return min(times, default=float("inf"))
