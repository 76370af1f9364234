"""Finding an entry's author, which is that of the commit that first added it."""

from collections.abc import Sequence
from functools import cache

from apeira.backend import Group, Node
from apeira_gitstore.format import files
from apeira_gitstore.history.commit_diff import CommitDiffs
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Objects, Oid


def with_authors(
    objects: Objects, ancestry: Ancestry, tip: Node, nodes: Sequence[Node]
) -> list[Group]:
    """Return the records of `nodes`, which lead to `tip`, each with its author set."""

    @cache
    def first_commits() -> dict[str, Oid]:
        diffs, found = CommitDiffs(objects, ancestry), dict[str, Oid]()
        for commit in diffs.in_order(str(tip.key).encode()) if tip.key else ():
            for path, blob in diffs.of(commit).added.items():
                if record := files.entry_in(path, objects.blob(blob)):
                    found.setdefault(record.id, commit)
        return found

    def authored(node: Node) -> Group:
        own = node.key.encode() if node.key else None
        base = node.parent.key if node.parent else None
        # After a merge, an edit or a revert by Git, a node is not what one commit added.
        is_one_commit = own and base and ancestry.parents(own) == (base.encode(),)
        commits = (own if is_one_commit else first_commits().get(r.id) for r in node.records)
        return tuple(
            record._replace(author=str(objects.commit_text(commit).author) if commit else None)
            for record, commit in zip(node.records, commits, strict=True)
        )

    return list(map(authored, nodes))
