"""`purge`: deleting a conversation, and destroying the entries that no other branch has."""

from dataclasses import replace

from apeira import SessionError
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.accept import accept
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import new_record, note_made
from apeira_gitstore.erasure.purge_rewrite import (
    LOGS,
    PurgeRewrite,
    branch_names,
    names_in_logs,
    refs_named_after,
)
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.history.commits import entry_ids, oldest_first
from apeira_gitstore.history.erasure_records import in_force, read_records
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid


def purge(history: GitHistory, name: str, options: ErasureOptions) -> Erased:
    """Delete a branch, or all under `name/`, and destroy the entries that no other branch has."""
    everything, full_name = history.within(None), history.ref_names.folder + name
    if not _Selection(everything, full_name, everything.tips()).branches:
        earlier = [each for each in in_force(read_records(history)) if each.covers(full_name)]
        if not earlier:
            raise SessionError("not_found", f"There is no branch or conversation {name!r}.")
        return accept(history, earlier[-1], options)  # Finishes what a killed run left.
    record = new_record(history, "purge", options)

    def make_plan(view: GitView) -> ErasurePlan:
        tips = everything.tips(view)
        chosen = _Selection(everything, full_name, tips)
        if view.value("HEAD") in [history.ref_names.heads + each for each in chosen.branches]:
            raise SessionError(
                "conflict", f"{name!r} is checked out. Check out something else first."
            )
        named = chosen.select(record)
        staying = {ref: tip for ref, tip in tips.items() if ref not in chosen.going}
        rewrite = PurgeRewrite(history, named, [*chosen.going.values(), *chosen.logged], staying)
        rewrite.spare(tip for ref, tip in staying.items() if parse_ref(ref).kind not in LOGS)
        rewrite.run(chosen.logged)

        def finish(erased: Erased) -> Targets:
            history.sync_state.forget(map(everything.ref_names.digest, chosen.branches))
            history.repository.forget_branches(chosen.branches)
            return note_made(history, named, erased.branches)

        branches, sharing = sorted(chosen.branches), chosen.sharing()
        return ErasurePlan(record.id, rewrite, staying, finish, chosen.going, branches, sharing)

    erased = erase(history, make_plan, options)
    erased.leftovers[:0] = unfinished_remotes(history, record.id)
    return erased


class _Selection:
    """The branches to purge under a name, deleted ones too, and the refs that go with them."""

    def __init__(self, history: GitHistory, name: str, tips: dict[str, Oid]) -> None:
        self._history, self._name, self._tips = history, name, tips
        names = history.ref_names
        known = {each.name for each in map(parse_ref, tips) if each.kind in ("branch", "trash")}
        former = {name, *(each for _, each in names_in_logs(history, tips))}
        known |= {each for each in former if names.deleted(each) in tips}
        self.branches = {each for each in known if f"{each}/".startswith(f"{name}/")}
        self.going: dict[str, Oid] = {}  # Refs to delete.
        self.logged: list[Oid] = []  # Commits in their reflogs.

    def select(self, record: ErasureRecord) -> ErasureRecord:
        """Choose the refs and reflog commits to drop. Return the record, filled in with them."""
        names, tips = self._history.ref_names, self._tips
        alive = branch_names(tips) - self.branches
        # A namespace that loses its last branch loses its abandoned work too.
        namespace = self._name.rpartition("/")[0] if self._name in self.branches else ""
        is_emptied = namespace and not any(each.startswith(f"{namespace}/") for each in alive)
        asked = [self._name, *([namespace] if is_emptied else [])]
        record = replace(record, names=frozenset(name_digest(record.id, each) for each in asked))

        own = {ref for ref in tips if branch_names([ref]) & self.branches}
        own |= refs_named_after(record, tips, alive)
        own |= {names.incoming(each) for each in self.branches} & tips.keys()
        tombstones = {names.deleted(each): each for each in self.branches}
        # If the name is in use again, the work of its earlier branch stays, as kept work.
        own |= {
            ref for ref in tombstones.keys() & tips if names.heads + tombstones[ref] not in tips
        }
        logs = self._history.repository.common_dir / "logs"
        self.logged = cleanup.reflog_commits(self._history, (logs / ref for ref in own))

        others = {ref: tip for ref, tip in tips.items() if ref not in own}
        spared = entry_ids(self._history, (tip for ref, tip in others.items() if _is_visible(ref)))
        own_tips = [tips[ref] for ref in own if parse_ref(ref).kind not in LOGS]
        entries = entry_ids(self._history, [*own_tips, *self.logged]) - spared
        derived = {
            ref
            for ref, tip in others.items()
            if not _is_visible(ref) and not entries.isdisjoint(entry_ids(self._history, [tip]))
        }
        entries |= entry_ids(self._history, (tips[ref] for ref in derived)) - spared
        self.going = {ref: tips[ref] for ref in own | derived | tombstones.keys() & tips}
        return replace(record, entries=frozenset(entries))

    def sharing(self) -> list[str]:
        """List branches that share history with the purged ones. A local one hides a remote's."""
        ancestry, heads = self._history.ancestry, self._history.ref_names.heads
        shared = set(oldest_first(self._history, self.going.values())) - {root.COMMIT}
        beginnings = [each for each in shared if shared.isdisjoint(ancestry.parents(each))]
        return sorted(
            f"{info.remote}/{info.name}" if info.remote else info.name
            for ref, tip in self._tips.items()
            if (info := parse_ref(ref)).kind == "branch" and ref not in self.going
            if not info.remote or heads + info.name not in self._tips
            if any(ancestry.contains(tip, each) for each in beginnings)
        )


def _is_visible(ref: str) -> bool:
    return parse_ref(ref).kind in ("branch", "detached")
