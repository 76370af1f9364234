"""After a rewrite: ending what still holds the old history."""

import asyncio
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from apeira.errors import SessionError
from apeira_gitstore.erasure.leftovers import Leftover, git_command
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.lockfile import LockFile
from apeira_gitstore.repo.objects import Oid

_GITS_NOTES = ("ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "MERGE_MSG", "SQUASH_MSG")


def all_reflogs(history: GitHistory, refs: list[str]) -> list[Path]:
    """Those that may be rewritten. One can outlive its branch."""
    repository = history.repository
    logs = repository.common_dir / "logs"
    heads = ["HEAD", *(f"refs/remotes/{each}/HEAD" for each in repository.refs.remotes())]
    return [
        *(logs / ref for ref in refs),
        *(logs / history.ref_names.branches).rglob("*"),
        *(folder / "logs" / head for folder in _own_git_dirs(history) for head in heads),
    ]


def read_reflogs(paths: Iterable[Path]) -> dict[Path, list[list[bytes]]]:
    """Each line as its two commits and the rest."""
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
        if new != lines and path.exists():  # That of a purged branch went with it.
            with LockFile(path, history.repository.own_folder) as lock:
                lock.commit(*(b" ".join(line) + b"\n" for line in new))


def destroy(history: GitHistory) -> Iterator[Leftover]:
    """Call while writing, which makes it safe to prune."""
    repository = history.repository
    shutil.rmtree(repository.cache_folder, ignore_errors=True)
    history.reader.forget()
    prune = git_command(repository.path, "gc", "--prune=now")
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


def _own_git_dirs(history: GitHistory) -> set[Path]:
    repository = history.repository
    if history.holds_other_work():
        return set()
    return {repository.common_dir, *(each.git_dir for each in repository.worktrees())}
