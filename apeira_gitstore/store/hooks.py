"""The check that Git's `pre-push` hook runs, and installing that hook."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from apeira import SessionError
from apeira_gitstore.checks.push_check import PushCheck
from apeira_gitstore.history.commits import oldest_first, versions_in
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import ERASURES
from apeira_gitstore.repo.hook import install_pre_push
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.sync.fetch import fetch_erasures
from apeira_gitstore.sync.remote import Remote

_UNPUSHED_ERASURE = (
    "Not pushed: other clones would not learn of the erasure. Run `apeira push --redacted`."
)


async def install_hook(store: GitStore) -> None:
    """Install the `pre-push` hook, or raise if the user has hooks of their own."""

    def work(history: GitHistory) -> None:
        repository = history.repository
        hooks_path = repository.settings.get("core", "hooksPath")
        if hooks_path or not install_pre_push(repository.common_dir):
            raise SessionError(
                "exists",
                "There is a pre-push hook already, or core.hooksPath is set. "
                'Call `apeira pre-push "$@"` from your own hook.',
            )

    await store.backend.run(work)


async def check_push(store: GitStore, remote: str | None, lines: Iterable[bytes]) -> None:
    """Raise if a push holds a credential or erased content. `lines` are the hook's stdin."""
    pushed = await store.backend.run(partial(_conversations_among, lines=list(lines)))
    if not pushed:
        return
    # A clone that uses only plain Git hears of erasures in no other way.
    with suppress(SessionError):
        found = await store.backend.run(partial(Remote.find, name=remote, interactive=False))
        await fetch_erasures(found)

    def work(history: GitHistory) -> None:
        # Tracking refs prove nothing here: no branch was fetched, and the URL may be a new one.
        check = PushCheck(history, remote or "")
        for new, old in pushed:
            replaced = history.objects.peel(old) if old and history.has_commit(old) else None
            if old and not replaced and _has_unpublished_redaction(history, new):
                raise SessionError("conflict", _UNPUSHED_ERASURE)
            if refusal := check.objection(new, replaced):
                raise SessionError("conflict", refusal)

    await store.backend.run(work)


def _conversations_among(history: GitHistory, lines: list[bytes]) -> list[tuple[Oid, Oid | None]]:
    """Parse the hook's input into each commit or tag to check, with the one it replaces."""
    found = []
    for line in lines:
        new, ref, old = line.split()[-3:]
        tip = None if _is_null(new) else history.objects.peel(new)
        if tip and (history.is_ours(tip) or ref.startswith(b"refs/notes/")):
            if ref.startswith(ERASURES.encode()):
                raise SessionError("conflict", _UNPUSHED_ERASURE)
            found.append((new, None if _is_null(old) else old))
    return found


def _is_null(oid: Oid) -> bool:
    """Whether an id is all zeros, which is how Git says that a ref does not exist."""
    return not oid.strip(b"0")


def _has_unpublished_redaction(history: GitHistory, new: Oid) -> bool:
    """Whether `new` has the mark of a redaction whose record was not pushed.

    Force-pushed without its record, it would look to other clones like a conflicting edit.
    """
    records = in_force(history.erasures.own())
    marks = [each.mark.encode() for each in records if not history.erasures.is_published(each.id)]
    tip = history.objects.peel(new)
    if not (marks and tip):
        return False
    versions = versions_in(history, oldest_first(history, [tip]))
    return any(mark in each.content for each in versions for mark in marks)
