"""Questions about a history, answered from the store. `docs/audit.md` is the guide."""

from apeira_gitstore.audit.comparison import Comparison, compare
from apeira_gitstore.audit.listing import BranchSummary, list_branches
from apeira_gitstore.audit.page import data_in_page, default_page_path, render_page
from apeira_gitstore.audit.search import Hit, search
from apeira_gitstore.audit.selection import Detail, Filter, describe, select
from apeira_gitstore.audit.stats import Stats, Totals, stats
from apeira_gitstore.audit.turns import TurnRecord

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
    "data_in_page",
    "default_page_path",
    "describe",
    "list_branches",
    "render_page",
    "search",
    "select",
    "stats",
]
