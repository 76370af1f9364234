"""Asking whether a store holds anyone's personal context."""

from apeira_gitstore.audit.tips import each_node, named_tips
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.store.git_store import GitStore


async def count_personal_context(store: GitStore) -> int:
    """Count the entries that have personal instructions or memory in them."""

    def work(history: GitHistory) -> int:
        context = PersonalContext()
        for _, node in each_node(named_tips(history)):
            for record in node.records:
                context.left_out_of(record)
        return len(context.found)

    return await store.backend.run(work)
