"""The states of the synced refs other than branches: kept work, logs and erasures. Blocking I/O.

Kept work and logs are shared under their commits' ids, so those of different clones never collide.
"""

import re
from collections.abc import Iterable

from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import ERASURES, NAMESPACES, PRIVATE, RefNames, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.decision import RefState

_SHAREABLE = re.compile(rf"({PRIVATE}(?:ns/[^/]+/)?)(?:(kept|replaced|logs)/[0-9a-f]{{40}}|log)")


def kept_refspecs(ref_names: RefNames, remote: str) -> list[str]:
    """Return refspecs for the shared refs only: a remote that is a store has private ones too."""
    stems = [NAMESPACES + ref_names.nested_stem]
    stems += [ref_names.private + kind for kind in ("kept/", "replaced/", "log")]
    return [f"+{stem}*:{tracking_ref(stem, remote)}*" for stem in stems]


def kept_states(history: GitHistory, remote: str) -> dict[str, RefState]:
    """Return the kept work and logs that only one side has, by the refs that they are shared as."""
    private = history.ref_names.private
    ours = _shareable_tips(history, private)
    theirs = _shareable_tips(history, tracking_ref(private, remote))
    return {
        ref: RefState(ours.get(ref), theirs.get(ref))
        for ref in sorted(ours.keys() ^ theirs.keys())
        if ref in ours or history.reader.is_conversation(theirs[ref])
    }


def record_states(history: GitHistory, remote: str, ids: Iterable[str]) -> dict[str, RefState]:
    """Return the states of erasure records that the remote lacks, or has from before a restore."""
    now = history.snapshot()
    states = {}
    for id in ids:
        ref = ERASURES + id
        theirs = now.commit(tracking_ref(ref, remote))
        states[ref] = RefState(now.commit(ref), theirs, synced_tip=theirs)
    return states


def _shareable_tips(history: GitHistory, folder: str) -> dict[str, Oid]:
    tips = {}
    for name, tip in history.tips_under(folder).items():
        if match := _SHAREABLE.fullmatch(history.ref_names.private + name):
            stem = match[1]
            kind = match[2] or "logs"
            tips[f"{stem}{kind}/{tip.decode()}"] = tip
    return tips
