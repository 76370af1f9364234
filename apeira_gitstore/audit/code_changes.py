"""Asking Git about the user's code: what a commit or a range changes, and when. Blocking I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from apeira import ApeiraError
from apeira_gitstore.errors import SyncError
from apeira_gitstore.repo.git_process import Git

CLOCK_SLACK_MS = 60_000

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_BLAMED = re.compile(r"^committer-time (\d+)$", re.MULTILINE)
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "-M")


class ChangedFile(NamedTuple):
    """A text file as a change leaves it, with the numbers of its new lines and the lost ones."""

    name: str
    lines: list[str]
    added: set[int]
    deleted: list[str]


class CodeChange(NamedTuple):
    commit: str
    timestamp: int
    files: list[ChangedFile]


def change_in(folder: str, revision: str) -> CodeChange:
    """Read a commit's change, or for `A..B` all that B has done since it left A."""
    git = partial(Git(Path(folder)).check, "--literal-pathspecs")

    def commit_of(name: str) -> str:
        try:
            return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except SyncError:
            raise ApeiraError(
                f"{name!r} is no commit in {folder}. Run this in the project."
            ) from None

    if is_range(revision):
        base, tip = (
            commit_of(each or "HEAD") for each in re.split(r"\.{2,3}", revision, maxsplit=1)
        )
        diff = partial(git, "diff", *_PLAIN_DIFF, f"{base}...{tip}")
    else:
        tip = commit_of(revision)
        diff = partial(git, "show", "--format=", "--first-parent", *_PLAIN_DIFF, tip)
    files = []
    for names in _text_files(diff("-z", "--numstat")):
        patch = diff("-U0", "--inter-hunk-context=0", "--", *names)
        header, _, body = patch.partition("\n@@ ")
        if re.search(r"^(?:index .*|\w+ file mode) 160000$", header, re.MULTILINE):
            continue  # It is a submodule.
        is_gone = "\ndeleted file mode " in header
        lines = [] if is_gone else lines_of(git("cat-file", "blob", f"{tip}:{names[-1]}"))
        hunks = ((int(start), int(size or 1)) for start, size in _HUNK.findall(patch))
        added = {number for start, size in hunks for number in range(start, start + size)}
        deleted = [each[1:] for each in lines_of(body)[1:] if each.startswith("-")]
        files.append(ChangedFile(names[-1], lines, added, deleted))
    made = int(git("log", "-1", "--no-show-signature", "--format=%ct", tip))
    return CodeChange(tip, 1000 * made, files)


def is_range(revision: str) -> bool:
    return ".." in revision


def former_names(folder: str, name: str, revision: str) -> set[str]:
    log = "log", "--follow", "--diff-filter=R", "--name-status", "--format=", "-z"
    with suppress(SyncError):  # There may be no repository.
        listed = Git(Path(folder)).check("--literal-pathspecs", *log, revision, "--", name)
        return set(listed.split("\0")[1::3])
    return set()


class LineDates:
    """When each line of a file was committed. `None` as the revision is the working tree."""

    def __init__(self, folder: str, name: str, revision: str | None) -> None:
        self._folder, self._name, self._revision = folder, name, revision

    def was_there(self, index: int, timestamp: int) -> bool:
        return index < len(self._times) and self._times[index] + CLOCK_SLACK_MS < timestamp

    @cached_property
    def _times(self) -> list[int]:
        command = "blame", "-w", "--line-porcelain", *filter(None, [self._revision]), "--"
        with suppress(SyncError):  # Git does not have the file.
            blamed = Git(Path(self._folder)).check(*command, self._name)
            return [1000 * int(each) for each in _BLAMED.findall(blamed)]
        return []


def lines_of(text: str) -> list[str]:
    text = text.removeprefix("\ufeff")
    return re.split(r"\r?\n", text.removesuffix("\n").removesuffix("\r")) if text else []


def _text_files(numstat: str) -> Iterator[list[str]]:
    """Yield the name of each text file whose lines change, after its old name if it has one."""
    fields = iter(numstat.split("\0"))
    for row in filter(None, fields):
        added, deleted, name = row.split("\t", 2)
        names = [name] if name else [next(fields), next(fields)]
        if added != "-" and (added, deleted) != ("0", "0"):
            yield names
