"""Syncing kept work and logs, for `--kept`. Blocking I/O.

Each ref is shared under its commit's id, so those of different clones never collide.
"""

import re

from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import RefNames, tracking_ref
from apeira_gitstore.repo.objects import Oid

_SHAREABLE = re.compile(r"(ns/[^/]+/)?(?:(kept|replaced|logs)/[0-9a-f]{40}|log)")


def refspecs(ref_names: RefNames, remote: str) -> list[str]:
    """Return refspecs for the shared refs only: a remote that is a store has private ones too."""
    private = ref_names.private
    stems = [private.removesuffix("/") + "%2F"] if ref_names.namespace else [f"{private}ns/"]
    stems += [f"{private}{kind}" for kind in ("kept/", "replaced/", "log")]
    return [f"+{stem}*:{tracking_ref(stem, remote)}*" for stem in stems]


def unsent(history: GitHistory, remote: str) -> dict[str, Oid]:
    """Return the kept work and logs that the remote lacks, by the ref to push each to."""
    private = history.ref_names.private
    return _missing_from(history, private, tracking_ref(private, remote))


def take(history: GitHistory, remote: str) -> None:
    """Create local refs for the fetched kept work and logs that this clone lacks."""
    new = _missing_from(
        history, tracking_ref(history.ref_names.private, remote), history.ref_names.private
    )
    targets: Targets = {ref: tip for ref, tip in new.items() if history.reader.is_conversation(tip)}
    history.set_refs(targets)


def _missing_from(history: GitHistory, source: str, destination: str) -> dict[str, Oid]:
    present = _shareable_tips(history, destination)
    return {ref: tip for ref, tip in _shareable_tips(history, source).items() if ref not in present}


def _shareable_tips(history: GitHistory, prefix: str) -> dict[str, Oid]:
    """Return the shareable tips under a prefix, by the ref that each is shared as."""
    return {
        f"{history.ref_names.private}{match[1] or ''}{match[2] or 'logs'}/{tip.decode()}": tip
        for name, tip in history.tips_under(prefix).items()
        if (match := _SHAREABLE.fullmatch(name))
    }
