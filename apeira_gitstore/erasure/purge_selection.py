"""Which entries go when a conversation is purged."""

from apeira_gitstore.erasure import traces
from apeira_gitstore.erasure.edits import RECORD_TYPE, digest_of
from apeira_gitstore.format import files, root
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.commits import changes_in, oldest_first, refs_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS


def extent_of(history: GitHistory, doomed: list[str]) -> tuple[frozenset[str], list[str]]:
    """The digests of those that no other branch has, here or on a remote, and of kept work that
    belongs to them. With it come the branches that have the others.
    """
    repository, ref_names, view = history.repository, history.ref_names, history.view()
    names = {ref_names.branches.removeprefix(HEADS) + each for each in doomed}
    logs = traces.read_reflogs(repository.common_dir / "logs" / HEADS / each for each in names)
    going = traces.logged_commits(history, logs)
    deleted = (
        ref_names.deleted(each) for each in doomed if not view.value(ref_names.branches + each)
    )
    going += filter(None, map(view.commit, deleted))
    staying: dict[str, Oid] = {}
    kept: dict[str, Oid] = {}
    everything = history.within(None)
    for ref in refs_of(repository, everything.ref_names):
        if not (tip := repository.refs.resolve(ref)) or not history.reader.is_conversation(tip):
            continue
        if ref.startswith((HEADS, "refs/remotes/")):
            if (branch := _branch_of(ref)) in names:
                going.append(tip)
            elif not _was_purged(everything, branch, tip):
                staying[ref] = tip
        elif "/kept/" in ref:
            kept[ref] = tip

    spared = _digests(history, list(staying.values()))
    own = _digests(history, going) - spared
    # A namespace that loses its last branch loses its abandoned work too.
    inhabited = {_namespace_of(_branch_of(ref)) for ref in staying}
    emptied = {_namespace_of(name) for name in names} - {"", *inhabited}
    abandoned = tuple(RefNames(namespace).kept for namespace in emptied)
    for ref, tip in kept.items():
        its = _digests(history, [tip]) - spared
        if ref.startswith(abandoned) or not own.isdisjoint(its):
            own |= its
    return frozenset(own), _sharing(history, going, staying)


def record_of_purge(history: GitHistory, branch: str) -> Oid | None:
    """The commit that tells other clones that a branch was purged, unless it is back."""
    view, ref_names = history.view(), history.ref_names
    last = (
        None if view.value(ref_names.branches + branch) else view.commit(ref_names.deleted(branch))
    )
    records = history.reader.load(last).records if last else ()
    return last if any(each.type == RECORD_TYPE for each in records) else None


def _was_purged(history: GitHistory, branch: str, tip: Oid) -> bool:
    record = record_of_purge(history, branch)
    return record is not None and history.reader.ancestry.contains(record, tip)


def _sharing(history: GitHistory, going: list[Oid], staying: dict[str, Oid]) -> list[str]:
    """A remote's branch is named only if there is none of its name here."""
    ancestry = history.reader.ancestry
    shared = set(oldest_first(ancestry, going)) - {root.COMMIT}
    beginnings = [each for each in shared if shared.isdisjoint(ancestry.parents(each))]
    return sorted(
        ref.split("/", 2)[2]
        for ref, tip in staying.items()
        if ref.startswith(HEADS) or HEADS + _branch_of(ref) not in staying
        if any(ancestry.contains(tip, each) for each in beginnings)
    )


def _branch_of(ref: str) -> str:
    return ref.split("/", 2 if ref.startswith(HEADS) else 3)[-1]


def _digests(history: GitHistory, tips: list[Oid]) -> set[str]:
    objects, ancestry = history.repository.objects, history.reader.ancestry
    return {
        digest_of(objects.blob(change.new[1]))
        for commit in oldest_first(ancestry, tips)
        for change in changes_in(objects, ancestry, commit)
        if change.new and is_file(change.new) and files.position_in(change.path) is not None
    }


def _namespace_of(branch: str) -> str:
    return branch.rpartition("/")[0]
