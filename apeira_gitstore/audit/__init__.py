"""Read-only queries over a store's history. `docs/audit.md` is the guide."""

from apeira_gitstore.audit.comparison import Comparison, compare
from apeira_gitstore.audit.listing import BranchSummary, list_branches
from apeira_gitstore.audit.search import Hit, search
from apeira_gitstore.audit.selection import Detail, Filter, describe, select
from apeira_gitstore.audit.stats import Stats, Totals, stats
from apeira_gitstore.audit.turns import TurnRecord
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

__all__ = [
    "BranchSummary",
    "Comparison",
    "Detail",
    "Filter",
    "Hit",
    "Stats",
    "Totals",
    "TurnRecord",
    "compare",
    "describe",
    "list_branches",
    "render_page",
    "search",
    "select",
    "stats",
]


async def render_page(store: GitStore, progress: Progress | None = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    from apeira_gitstore.viewer import page  # Imported here to avoid an import cycle.

    return await page.render_page(store, progress)
