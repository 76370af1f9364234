"""`clone_store`: cloning a remote repository as a store."""

import asyncio
import logging
import os
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from apeira import SessionError
from apeira.backend import disk, printable, rules
from apeira_gitstore.errors import SyncError
from apeira_gitstore.format import root
from apeira_gitstore.history.changes import apply_rule
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import (
    DEFAULT_BRANCH,
    ERASURES,
    INFO,
    PRIVATE,
    PRIVATE_HEADS,
    TRASH,
    tracking_ref,
)
from apeira_gitstore.migrations import ACTIVE
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.hook import install_pre_push
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.repo.repository import NEEDS_SHA1
from apeira_gitstore.store.git_store import GitStore, git_storage
from apeira_gitstore.store.sync_run import exchange
from apeira_gitstore.sync.plan import SyncRequest
from apeira_gitstore.sync.remote import Remote

logger = logging.getLogger("apeira")


async def clone_store(
    url: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    bare: bool = False,
    interactive: bool = False,
) -> GitStore:
    """Clone the store at `url` into a new private folder at `path`, and return it.

    Every branch of the store, or of `namespace`, is created locally. `bare` leaves out the working
    tree, and `interactive` lets Git prompt for a password.
    """
    store = git_storage(path, namespace=namespace)
    with disk.storage_errors(store.path):
        staged = await asyncio.to_thread(_staging_folder, store.path)
        try:
            arguments = _clone_arguments(os.fspath(url), staged, bare)
            done = await Git(None, interactive).run(*DURABLY, *arguments)
            if not done.succeeded:
                raise SyncError(
                    "storage", f"Cannot clone: {done.reason}. Check the address and your login."
                )
            await _set_up(staged, namespace, os.fspath(url), interactive)
            await asyncio.to_thread(_move, staged, store.path)
        finally:
            await asyncio.to_thread(shutil.rmtree, staged, ignore_errors=True)
    return store


def _clone_arguments(url: str, destination: Path, bare: bool) -> list[str]:
    # A local clone would copy every object, those of deleted work too.
    arguments = ["clone", "--progress", "--no-local", "--origin=origin"]
    if bare:
        arguments += ["--bare", _refspec_option(HEADS)]
    arguments += map(_refspec_option, (PRIVATE_HEADS, ERASURES, TRASH, ACTIVE, INFO))
    arguments.append("--config=receive.denyCurrentBranch=updateInstead")
    return [*arguments, "--", url, str(destination)]


def _refspec_option(folder: str) -> str:
    return f"--config=remote.origin.fetch=+{folder}*:{tracking_ref(folder, 'origin')}*"


def _staging_folder(destination: Path) -> Path:
    if destination.exists() and os.listdir(destination):
        raise SyncError("exists", f"{destination} is not empty. Clone into a new folder.")
    disk.make_folders(destination.parent)
    return Path(tempfile.mkdtemp(prefix=".apeira-clone-", dir=destination.parent))


async def _set_up(staged: Path, namespace: str | None, url: str, interactive: bool) -> None:
    """Turn a fresh `git clone` into a store: create branches, and set HEAD, upstream and hook."""
    git = Git(staged, interactive)
    if (await git.run("rev-parse", "--show-object-format")).output.strip() != "sha1":
        raise SyncError("storage", f"Cannot clone: {url} {NEEDS_SHA1}")
    # So that a plain `git fetch` stays as Git would have set it up.
    await git.run("config", "--unset-all", "remote.origin.fetch", PRIVATE)
    # A private remote of a repository of code has its conversations, and nothing else.
    is_private = await _has_refs(git, PRIVATE_HEADS) and not await _has_refs(git, HEADS)
    if is_private:
        await git.run("config", "remote.origin.apeiraBranches", PRIVATE_HEADS)
    store = git_storage(staged, namespace=namespace)
    try:
        if not namespace and (await store.backend.open()).ref_names.is_beside_code:
            raise SyncError("conflict", f"{url} holds code. Pass --namespace to clone it.")
        await _pull(store, interactive, SyncRequest(pull=True, is_fetched=not is_private))
        if branch := await store.backend.run(_choose_head):
            remote = await store.backend.run(partial(Remote.find, name="origin", interactive=False))
            await remote.set_upstream(branch)
    finally:
        await store.aclose()


async def _has_refs(git: Git, folder: str) -> bool:
    listed = await git.run("for-each-ref", "--count=1", tracking_ref(folder, "origin"))
    return bool(listed.output)


async def _pull(store: GitStore, interactive: bool, request: SyncRequest) -> None:
    try:
        await exchange(store.backend, "origin", interactive, request)
    except SyncError as error:
        if error.report is None:
            raise
        for name, each in error.report.branches.items():
            if each.error:
                logger.warning(
                    "The branch %s is left on the remote: %s", printable(name), each.error
                )


def _choose_head(history: GitHistory) -> str | None:
    """Install the hook, and check out the latest conversation's active branch.

    Return the branch, except in a namespace, whose head is not Git's HEAD.
    """
    if not history.ref_names.is_beside_code:
        install_pre_push(history.repository.common_dir)
    view = history.view()
    names = view.names()
    if not names:
        return None

    def last_activity(name: str) -> int:
        tip = view.refs.commit(history.ref_names.branches + name) or root.COMMIT
        return history.objects.commit_text(tip).author.time

    # The store's own conversation comes first, since that is where a plain session writes.
    top_level = [name for name in names if "/" not in name]
    latest = max(top_level or names, key=last_activity)
    conversation, own_name = view.conversation.owner_of(latest)
    branch = latest
    with suppress(SessionError):  # It cannot be read, and the pull has said so.
        active = conversation.recorded_branch() or DEFAULT_BRANCH
        if conversation.is_local(active):
            branch = latest.removesuffix(own_name) + active
        if view.conversation.checked_out() != branch:
            apply_rule(history, lambda view: rules.checkout(view, view.root, branch))
    return None if history.ref_names.namespace else branch


def _move(staged: Path, destination: Path) -> None:
    staged.rename(destination)
    disk.sync_folder(destination.parent)
