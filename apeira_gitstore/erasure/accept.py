"""`erasures accept` and `erasures restore`: destroying or bringing back a clone's old copies."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count

from apeira import SessionError
from apeira.backend import check_free
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import stage_approval, stage_record, unapproved_branches
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite
from apeira_gitstore.erasure.ref_contents import kind_and_name
from apeira_gitstore.erasure.remains import find_remains
from apeira_gitstore.erasure.replacement import EntryVersions, Replacement
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import OLD_COPIES, branch_names, original_of, parse_ref
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot


def old_copies(history: GitHistory, erasure_id: str) -> dict[str, Oid]:
    """Return the hidden refs that hold an erasure's old copies, with their tips."""
    prefix = f"{OLD_COPIES}{erasure_id}/"
    return {prefix + name: tip for name, tip in history.tips_under(prefix).items()}


def accept(
    history: GitHistory, record: ErasureRecord, options: ErasureOptions, *, widen: bool = True
) -> Erased:
    """Destroy this clone's old copies, except on branches where a remote still has them too.

    In the clone that made the erasure, `widen` extends it to those branches, for the next push.
    """
    history = history.within(None)
    id = record.id
    is_own = history.erasures.notes.of(id).made_here

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        hidden = old_copies(history, id)
        tips = {ref: tip for ref, tip in history.tips(now).items() if ref not in hidden}
        still_on_remotes = _tips_still_on_remotes(history, record, tips)
        rewrite: Rewrite
        if record.kind == "purge":
            rewrite = PurgeRewrite(history, record, hidden.values(), tips)
        else:
            sources = (tip for ref, tip in tips.items() if parse_ref(ref).kind != "erased")
            rewrite = Replacement(history, [record], sources, drop_unmatched=True)
        if not is_own:
            rewrite.spare(still_on_remotes)
        elif not widen:
            rewrite.spare(tips.values())
        names = branch_names(map(original_of, hidden))
        unapproved = unapproved_branches(history, record) if is_own and widen else []

        def finish(transaction: Transaction, erased: Erased) -> None:
            if is_own:
                stage_approval(history, transaction, record, erased.branches)
            if record.kind == "purge":
                gone = names - set(history.view().names())
                transaction.update(dict.fromkeys(history.repository.forget_branches(gone)))

        return ErasurePlan(id, rewrite, tips, finish, hidden, [*names, *unapproved])

    erased = erase(history, make_plan, options)
    if not options.dry_run:
        left = find_remains(history, [record])[id].leftovers
        note = {id: {"is_clean": not left}}
        history.transact(lambda transaction: history.erasures.notes.stage(transaction, note))
        erased.leftovers = list(dict.fromkeys([*erased.leftovers, *left]))
    erased.added_here = [each for each in erased.entries if not record.names_entry(each)]
    if is_own:
        erased.leftovers += unfinished_remotes(history, record)
    return erased


def _tips_still_on_remotes(
    history: GitHistory, record: ErasureRecord, tips: dict[str, Oid]
) -> Iterator[Oid]:
    """Select the fetched tips, and ours of each ref whose remote side still has old copies."""
    copies = EntryVersions(history, [record])
    fetched = {ref: tip for ref, tip in tips.items() if parse_ref(ref).is_fetched}
    with_old_copies = {
        kind_and_name(ref) for ref, tip in fetched.items() if copies.has_old_copies(tip, record)
    }
    return (
        tip for ref, tip in tips.items() if ref in fetched or kind_and_name(ref) in with_old_copies
    )


def restore(history: GitHistory, record: ErasureRecord) -> list[str]:
    """Bring back the old copies and undo the erasure. Return the branches that this creates."""
    history = history.within(None)
    has_copies = old_copies(history, record.id) or any(
        EntryVersions(history, [record]).has_old_copies(tip, record)
        for tip in history.tips_under(history.ref_names.heads).values()
    )
    if history.erasures.is_published(record.id) and not (has_copies or record.restored_by):
        raise SessionError(
            "not_found",
            f"This clone has no old copies of {record.id} to bring back. "
            "Run this in a clone that has not accepted it, and had them before.",
        )

    def plan(transaction: Transaction) -> list[str]:
        now = transaction.before
        hidden = old_copies(history, record.id)
        made: dict[str, Oid] = {}
        targets: Targets = {}
        for ref, tip in hidden.items():
            original = original_of(ref)
            info = parse_ref(original)
            if info.is_branch:
                taken = history.tips_under(history.ref_names.heads) | made
                if name := _restored_name(history, info.name, tip, taken):
                    targets[history.ref_names.heads + name] = tip
                    made[name] = tip
            elif now.value(original) or original in targets or info.remote:
                targets[history.ref_names.replaced + tip.decode()] = tip
            else:
                targets[original] = tip
        transaction.update(targets)
        if not record.restored_by:
            undone = replace(record, restored_by=history.writer.committer.decode())
            stage_record(history, transaction, undone, fingerprint=None)
        transaction.update(dict.fromkeys(hidden))
        return sorted(made)

    return history.transact(plan)


def _restored_name(history: GitHistory, name: str, tip: Oid, taken: dict[str, Oid]) -> str | None:
    """Pick a free name for a restored branch, the old one first. `None` if it is already back."""
    numbered = (f"{name}-restored-{number}" for number in count(2))
    for candidate in chain([name, f"{name}-restored"], numbered):
        if candidate in taken and history.ancestry.contains(taken[candidate], tip):
            break
        if not any(f"{each}/".startswith(f"{candidate}/") for each in taken):
            check_free(candidate, list(taken))
            return candidate
    return None
