"""Verifying commit signatures with `git`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.objects import Oid

_PROBLEMS = {
    "G": None,
    "B": "Its signature is bad.",
    "U": "It is signed with a key that you do not trust.",
    "R": "It is signed with a key that was revoked.",
    "X": "Its signature has expired.",
    "Y": "It is signed with a key that has expired.",
}
_UNCHECKED = "Its signature cannot be checked. Import the key, or set gpg.ssh.allowedSignersFile."


def signature_problems(path: Path, commits: Sequence[Oid]) -> dict[str, str]:
    """Map each commit that is not validly signed to the reason. This blocks."""
    names = [each.decode() for each in commits]
    arguments = ("--no-replace-objects", "log", "--no-walk", "--no-show-signature")
    done = asyncio.run(Git(path).run(*arguments, "--format=%H %G?", *names, no_timeout=True))
    grades = dict(line.split() for line in done.output.splitlines())
    problems = {name: _PROBLEMS.get(grades.get(name, ""), _UNCHECKED) for name in names}
    return {name: problem for name, problem in problems.items() if problem}
