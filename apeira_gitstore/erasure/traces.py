"""After a rewrite: ending what still holds the old history, and naming what may not be touched."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from apeira.errors import SessionError
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.history import GitHistory
from apeira_gitstore.repo.lockfile import LockFile
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.sync.program import DURABLY, Git

_GITS_NOTES = ("ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "MERGE_MSG", "SQUASH_MSG")


@dataclass(frozen=True, slots=True)
class Leftover:
    """Something that still holds what was erased, and the command that deals with it."""

    holder: str
    command: str


def reflogs(history: GitHistory, refs: list[str]) -> dict[Path, list[list[bytes]]]:
    """The lines of those that may be rewritten, each as its two commits and the rest."""
    repository = history.repository
    paths = [repository.common_dir / "logs" / ref for ref in refs]
    paths += (folder / "logs/HEAD" for folder in _own_git_dirs(history))
    found = {path: path.read_bytes().splitlines() for path in paths if path.is_file()}
    return {
        path: [line.split(b" ", 2) for line in lines if len(line) > 82]
        for path, lines in found.items()
    }


def logged_commits(history: GitHistory, logs: dict[Path, list[list[bytes]]]) -> list[Oid]:
    found = []
    for commit in {oid for lines in logs.values() for line in lines for oid in line[:2]}:
        with suppress(SessionError):
            if commit.strip(b"0") and history.reader.is_conversation(commit):
                found.append(commit)
    return found


def rewrite_reflogs(
    history: GitHistory, logs: dict[Path, list[list[bytes]]], rewrite: Rewrite
) -> None:
    """They go on leading to work that was reset away, but a line may quote an erased subject."""
    for path, lines in logs.items():
        new = []
        for *commits, rest in lines:
            now = [rewrite.commits.get(each, each) for each in commits]
            is_clean = now == commits and not rewrite.erasure.is_in(rest)
            new.append([*now, rest if is_clean else rest.partition(b"\t")[0] + b"\tapeira: erased"])
        if new != lines:
            with LockFile(path, history.repository.own_folder) as lock:
                lock.commit(*(b" ".join(line) + b"\n" for line in new))


def destroy(history: GitHistory) -> Iterator[Leftover]:
    """Call while writing, which makes it safe to prune."""
    repository = history.repository
    shutil.rmtree(repository.cache_folder, ignore_errors=True)
    history.reader.forget()
    git = _git(repository)
    prune = f"{git} gc --prune=now"
    if history.holds_other_work():
        yield Leftover("Unreachable objects, in a repository that holds other work", prune)
        return
    for folder in _own_git_dirs(history):
        for name in _GITS_NOTES:
            (folder / name).unlink(missing_ok=True)
    repository.objects.packs.tidy()  # A mark that a killed writer left would spare its pack.
    repository.objects.close()
    keep_reflogs = ("-c", "gc.reflogExpire=never", "-c", "gc.reflogExpireUnreachable=never")
    command = (*DURABLY, *keep_reflogs, "-c", "gc.bigPackThreshold=0", "gc", "--prune=now")
    try:
        done = asyncio.run(Git(repository.path).run(*command, patient=True))
        failure = None if done.succeeded else done.reason
    except SessionError as error:
        failure = str(error)
    if failure:
        yield Leftover(f"Unreachable objects ({failure})", prune)


def other_holders(history: GitHistory, rewrite: Rewrite, own_refs: list[str]) -> Iterator[Leftover]:
    """Tags, stashes, other namespaces and uncommitted files are the user's to change."""
    repository = history.repository
    git, own = _git(repository), set(own_refs)
    for ref in ("refs/" + name for name in repository.refs.names("refs/")):
        value = None if ref in own else repository.refs.read(ref)
        tip = repository.objects.peel(value) if isinstance(value, bytes) else None
        if tip and history.reader.is_conversation(tip):
            rewrite.run([tip])
            if rewrite.changes(tip):
                yield _ref_leftover(ref, git, shlex.quote(str(repository.path)))
    for worktree in () if history.holds_other_work() else repository.worktrees():
        for path in _loose_files(worktree.root) if rewrite.erasure.texts else ():
            if rewrite.erasure.is_in(path.read_bytes()):
                yield Leftover(f"The uncommitted file {path}", f"rm {shlex.quote(str(path))}")


def remaining_objects(history: GitHistory, rewrite: Rewrite) -> Iterator[Leftover]:
    """The proof: looks into every object that is left."""
    objects = history.repository.objects
    ended = {each.decode() for each in rewrite.files}
    for name, raw in objects.every_copy():
        if name in ended or (raw and raw[0] == 3 and rewrite.erasure.file(raw[1], False) != raw[1]):
            command = f"{_git(history.repository)} log --all --reflog --find-object={name}"
            yield Leftover(f"The object {name}, perhaps staged or in an older stash", command)
            return


def _ref_leftover(ref: str, git: str, path: str) -> Leftover:
    if ref.startswith("refs/tags/"):
        return Leftover(f"The tag {ref[10:]}", f"{git} tag -d {shlex.quote(ref[10:])}")
    if ref == "refs/stash":
        return Leftover("The stash", f"{git} stash clear")
    if ref.startswith(("refs/heads/", "refs/apeira/", "refs/remotes/")):
        return Leftover(f"{ref}, outside this namespace", f"apeira -C {path} redact")
    return Leftover(ref, f"{git} update-ref -d {shlex.quote(ref)}")


def _own_git_dirs(history: GitHistory) -> set[Path]:
    repository = history.repository
    if history.holds_other_work():
        return set()
    return {repository.common_dir, *(each.git_dir for each in repository.worktrees())}


def _loose_files(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - {".git"}
        paths = (Path(folder, name) for name in names)
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def _git(repository: Repository) -> str:
    return f"git -C {shlex.quote(str(repository.path))}"
