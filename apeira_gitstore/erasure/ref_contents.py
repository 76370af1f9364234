"""Reading what refs hold, for the selection of a purge. Blocking I/O."""

from collections.abc import Collection, Iterable, Mapping, Set
from functools import cache

from apeira_gitstore.format import files, root
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.format.info import info_from, origin_of
from apeira_gitstore.history.commits import oldest_first, versions_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, enclosing_namespaces, parse_ref, tracking_ref
from apeira_gitstore.repo.inventory import list_objects
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot


def kind_and_name(ref: str) -> tuple[str, str]:
    """Return what a local ref has in common with its remote-tracking refs."""
    parts = parse_ref(ref)
    return parts.kind, parts.name


class RefContents:
    """Implements `selection.Contents` for the refs in `tips`. It reads lazily, each commit once."""

    def __init__(self, history: GitHistory, now: RefSnapshot, tips: Mapping[str, Oid]) -> None:
        self.tips = tips
        self._history = history
        self._store = history.within(None).conversation(now)
        self._ids_added_by = cache(self._read_ids)
        self._ids_up_to = cache(self._collect_ids)

    @property
    def refs(self) -> Collection[str]:
        return self.tips.keys()

    def entries(self, ref: str) -> Set[str]:
        tip = self.tips[ref]
        is_empty = parse_ref(ref).kind in LOGS or not self._history.is_ours(tip)
        return set() if is_empty else self._ids_up_to(tip)

    def entries_of(self, refs: Iterable[str]) -> set[str]:
        return set[str]().union(*map(self.entries, refs))

    def name(self, ref: str) -> str:
        _, name, remote = parse_ref(ref)
        heads = self._history.ref_names.heads
        if remote and heads + name in self._store.refs.renames(heads):
            conversation, branch = self._store.owner_of(name)
            if new_ref := conversation.moved_to(branch, self.tips[ref]):
                return parse_ref(new_ref).name
        return name

    def origin(self, ref: str) -> str:
        parts = parse_ref(ref)
        info = self._history.ref_names.within(parts.namespace).info
        ref_here = tracking_ref(info, parts.remote) if parts.remote else info
        tip = self._store.refs.commit(ref_here)
        records = self._history.reader.load(tip or root.COMMIT).all_records()
        return info_from(records).origin or origin_of(parts.namespace)

    def near(self, record: ErasureRecord, refs: Collection[str], also: Set[str]) -> set[str]:
        """Select the refs that a purge names, `also`, and those of the namespaces around them."""
        covers = cache(record.covers)
        parts = {ref: parse_ref(ref) for ref in refs}
        named = {
            ref
            for ref, each in parts.items()
            if covers(each.name if each.is_branch else f"{each.name}/")
        }
        named |= also
        around = {""}.union(*(enclosing_namespaces(parts[ref].name) for ref in named))
        enclosing = {
            ref for ref, each in parts.items() if each.name in around and not each.is_branch
        }
        return named | enclosing

    def suspects(self, record: ErasureRecord, refs: Collection[str]) -> set[str]:
        """Select the refs that a purge may affect: the near ones, or all if entries have spread."""
        near = self.near(record, refs, set())
        far = {
            self.tips[ref] for ref in refs if ref not in near and parse_ref(ref).kind not in LOGS
        }
        marks = set(map(files.mark_of_id, record.entries))
        if not (far and marks):
            return near
        paths = list_objects(self._history.repository, far).values()
        has_spread = any(files.mark_in(path) in marks for path in paths)
        return set(refs) if has_spread else near

    def _read_ids(self, commit: Oid) -> list[str]:
        return [each.entry_id for each in versions_in(self._history, [commit]) if each.entry_id]

    def _collect_ids(self, tip: Oid) -> set[str]:
        commits = oldest_first(self._history, [tip])
        return {id for commit in commits for id in self._ids_added_by(commit)}
