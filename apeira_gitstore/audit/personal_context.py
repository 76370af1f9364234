"""Asking whether a store holds anyone's personal context."""

from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.store.git_store import GitStore


async def count_personal_context(store: GitStore) -> int:
    """Count the entries that have personal instructions or memory in them."""

    def work(history: GitHistory) -> int:
        return sum(count for _, count in Catalog(history).read(Section("personal", _count)))

    return await store.backend.run(work)


def _count(contents: Contents) -> int:
    context = PersonalContext()
    for node in contents.owners:
        for record in node.records:
            context.left_out_of(record)
    return len(context.found)
