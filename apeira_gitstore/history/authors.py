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
        """Map each entry's id to the commit that first added it."""
        found: dict[str, Oid] = {}
        if not tip.key:
            return found
        diffs = CommitDiffs(objects, ancestry)
        for commit in diffs.in_order(tip.key.encode()):
            for path, blob in diffs.of(commit).added.items():
                if record := files.entry_in(path, objects.blob(blob)):
                    found.setdefault(record.id, commit)
        return found

    def authored(node: Node) -> Group:
        own = node.key.encode() if node.key else None
        base = node.parent.key if node.parent else None
        # After a merge, an edit or a revert by Git, a node is not what one commit added.
        is_one_commit = own and base and ancestry.parents(own) == (base.encode(),)
        records = []
        for record in node.records:
            commit = own if is_one_commit else first_commits().get(record.id)
            author = str(objects.commit_text(commit).author) if commit else None
            records.append(record._replace(author=author))
        return tuple(records)

    return list(map(authored, nodes))
