"""Read-only queries over a store's history. `docs/audit.md` is the guide."""

from typing import TYPE_CHECKING

from apeira.backend import late_imports

if TYPE_CHECKING:
    from apeira_gitstore.audit.attribution import BlamedLine, TurnBehind, blame, turns_behind
    from apeira_gitstore.audit.comparison import Comparison, compare
    from apeira_gitstore.audit.conversations import (
        BranchSummary,
        ConversationSummary,
        find_conversation,
        list_branches,
        list_conversations,
    )
    from apeira_gitstore.audit.grep import Hit, search
    from apeira_gitstore.audit.recorded_edits import Origin
    from apeira_gitstore.audit.reviews import ConversationBehind, Review, review
    from apeira_gitstore.audit.selection import Detail, Filter, describe, select
    from apeira_gitstore.audit.totals import Stats, Totals, stats
    from apeira_gitstore.history.turns import TurnRecord
    from apeira_gitstore.progress import Progress
    from apeira_gitstore.store.git_store import GitStore
else:
    _NAMES = {
        "audit.attribution": "BlamedLine TurnBehind blame turns_behind",
        "audit.comparison": "Comparison compare",
        "audit.conversations": (
            "BranchSummary ConversationSummary find_conversation list_branches list_conversations"
        ),
        "audit.grep": "Hit search",
        "audit.recorded_edits": "Origin",
        "audit.reviews": "ConversationBehind Review review",
        "audit.selection": "Detail Filter describe select",
        "audit.totals": "Stats Totals stats",
        "history.turns": "TurnRecord",
    }
    __getattr__, __dir__ = late_imports(__name__, "apeira_gitstore", _NAMES)

__all__ = [
    "BlamedLine",
    "BranchSummary",
    "Comparison",
    "ConversationBehind",
    "ConversationSummary",
    "Detail",
    "Filter",
    "Hit",
    "Origin",
    "Review",
    "Stats",
    "Totals",
    "TurnBehind",
    "TurnRecord",
    "blame",
    "compare",
    "describe",
    "find_conversation",
    "list_branches",
    "list_conversations",
    "render_page",
    "review",
    "search",
    "select",
    "stats",
    "turns_behind",
]


async def render_page(store: "GitStore", progress: "Progress | None" = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    from apeira_gitstore.viewer import page  # Imported here to avoid an import cycle.

    return await page.render_page(store, progress)
