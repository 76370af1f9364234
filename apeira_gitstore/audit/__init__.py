"""Read-only queries over a store's history. `docs/audit.md` is the guide."""

from apeira_gitstore.audit.blame import BlamedLine, TurnBehind, blame, turns_behind
from apeira_gitstore.audit.comparison import Comparison, compare
from apeira_gitstore.audit.listing import (
    BranchSummary,
    ConversationSummary,
    list_branches,
    list_conversations,
)
from apeira_gitstore.audit.naming import find_conversation
from apeira_gitstore.audit.recorded_edits import Origin
from apeira_gitstore.audit.search import Hit, search
from apeira_gitstore.audit.selection import Detail, Filter, describe, select
from apeira_gitstore.audit.stats import Stats, Totals, stats
from apeira_gitstore.audit.turns import TurnRecord
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

__all__ = [
    "BlamedLine",
    "BranchSummary",
    "Comparison",
    "ConversationSummary",
    "Detail",
    "Filter",
    "Hit",
    "Origin",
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
    "search",
    "select",
    "stats",
    "turns_behind",
]


async def render_page(store: GitStore, progress: Progress | None = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    from apeira_gitstore.viewer import page  # Imported here to avoid an import cycle.

    return await page.render_page(store, progress)
