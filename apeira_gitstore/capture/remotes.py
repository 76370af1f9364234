"""Connecting one of capture's stores to a Git remote, on the first machine and on every other."""

import hashlib
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from apeira import ApeiraError
from apeira_gitstore.errors import SyncError
from apeira_gitstore.format import front_page, root
from apeira_gitstore.format.addresses import is_url, without_login
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.projects import repository_at
from apeira_gitstore.locator.settings import Destination, Settings, data_folder
from apeira_gitstore.locator.stores import is_repository
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.store.git_store import git_storage

# What a host puts into a new repository, and what a store has.
_NOT_CODE = re.compile(r"(?i)readme.*|licen[sc]e.*|\.git\w+|\.apeira-.*")


def team_store_for(url: str) -> Path:
    """Return where this machine keeps its clone of a team's remote."""
    identity = _identity(url)
    name = re.sub(r"[^\w.-]+", "-", identity.rpartition("/")[2])[:40]
    return (
        data_folder() / "teams" / f"{name}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"
    )


async def connect(
    settings: Settings, destination: Destination, url: str, interactive: bool
) -> None:
    """Make `url` the store's remote, creating the store if need be, and pull what is there.

    Nothing changes if the remote cannot be reached, holds code, or is another store's.
    """
    url = url if is_url(url) else os.path.abspath(url)
    for other in (each for each in settings.stores if each.path != destination.path):
        if _identity(url) in map(_identity, await _remotes_of(other)):
            raise ApeiraError(
                f"{without_login(url)} is already the remote of {other.path}, and would mix the "
                "sessions of both stores. Use another repository."
            )
    existing = await _remotes_of(destination)
    is_connected = _identity(url) in map(_identity, existing)
    if existing and not is_connected:
        raise ApeiraError(
            f"{destination.path} already syncs with {without_login(existing[0])}. To change that, "
            f"run `git -C {destination.path} remote set-url origin URL`."
        )
    with TemporaryDirectory() as scratch:
        await _prepare(url, Path(scratch), interactive)
    async with git_storage(destination.path, namespace=destination.namespace) as store:
        if not is_connected:
            await _checked(Git(store.path), "remote", "add", "--", "origin", url)
        try:
            await store.pull(interactive=interactive)
        except SyncError as error:
            if error.report is None:  # One branch's failure is reported by the sync that follows.
                raise


async def _remotes_of(destination: Destination) -> list[str]:
    def urls(history: GitHistory) -> list[str]:
        if history.ref_names.is_beside_code and not history.conversation_remotes():
            return []
        return [
            history.settings.get("remote", e, "url") or "" for e in history.conversation_remotes()
        ]

    if not is_repository(destination.path):
        return []
    async with git_storage(destination.path, namespace=destination.namespace) as store:
        return await store.backend.run(urls)


async def _prepare(url: str, scratch: Path, interactive: bool) -> None:
    """Refuse a remote that holds code, and give one that has no default branch its front page."""
    await _checked(Git(None), "init", "--bare", "--object-format=sha1", str(scratch))
    git = Git(scratch, interactive)
    listed = await _checked(git, "ls-remote", "--", url, "HEAD", f"{HEADS}*")
    refs = [line.partition("\t")[2] for line in listed.splitlines()]
    refs = [each for each in refs if each == "HEAD" or each.startswith(HEADS)]
    if refs:
        await _checked(git, "fetch", "--progress", "--depth=1", "--", url, refs[0])
        names = (await _checked(git, "ls-tree", "--name-only", "FETCH_HEAD")).splitlines()
        if root.VERSION_FILE.decode() not in names and not all(map(_NOT_CODE.fullmatch, names)):
            raise ApeiraError(
                f"{without_login(url)} holds code, and all who can read it could read the "
                "sessions. Make an empty, private repository for them."
            )
    if "HEAD" in refs:
        return
    branch = HEADS + front_page.BRANCH
    if branch not in refs:
        await _checked(git, "fast-import", "--quiet", input=front_page.fast_import_stream(branch))
        await _checked(git, "push", "--progress", "--no-verify", "--", url, branch)
    # A host makes its first branch the default. A plain repository has to be told.
    folder = Path(url.removeprefix("file://"))
    if is_repository(folder) and not (folder / ".git").exists():
        await _checked(Git(folder), "symbolic-ref", "HEAD", branch)


async def _checked(git: Git, *command: str, input: bytes = b"") -> str:
    done = await git.run(*command, input=input)
    if not done.succeeded:
        raise SyncError(
            "storage", f"Cannot use that remote: {done.reason}. Check the address and your login."
        )
    return done.output


def _identity(url: str) -> str:
    return repository_at(url) or os.path.realpath(url.removeprefix("file://")).removesuffix(".git")
