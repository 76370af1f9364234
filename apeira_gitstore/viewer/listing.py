"""The page's questions about a whole store, answered by the catalog. Blocking I/O.

The page knows a conversation by its `id`, which is its namespace within the store's.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from apeira_gitstore.audit.conversations import summarise
from apeira_gitstore.audit.totals import daily_totals, project_label
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.edits import EDITED_FILES
from apeira_gitstore.catalog.failures import FAILURES
from apeira_gitstore.catalog.ref_state import RefState
from apeira_gitstore.catalog.summaries import SUMMARIES, Summary
from apeira_gitstore.format.imported import digest
from apeira_gitstore.history.conversation import times_in
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.search import hits
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.snippets import matches_in
from apeira_gitstore.viewer.selection import Selection, parent_of

Row = dict[str, Any]

_FIRST_ROWS = 30
_MOST_HITS = 50


def latest_rows(history: GitHistory) -> dict[str, Any]:
    """List enough of the latest conversations to fill a screen, and say whether those are all."""
    catalog = Catalog(history)
    summaries: dict[str, Summary] = {}
    listed = 0
    for namespace, summary in catalog.latest_first(SUMMARIES, None):
        summaries[namespace] = summary
        if parent_of(namespace, summary["meta"]) is None:
            listed += 1
        if listed == _FIRST_ROWS:
            return {"rows": _rows(history, summaries), "isAll": False}
    return {"rows": _with_remains(history, catalog, summaries), "isAll": True}


def all_rows(history: GitHistory) -> list[Row]:
    """List the conversations, the latest first, and then those that have no branch left."""
    catalog = Catalog(history)
    return _with_remains(history, catalog, dict(catalog.latest_first(SUMMARIES, None)))


def rows_of(selections: Sequence[Selection]) -> list[Row]:
    """Describe some conversations, each by no more than what is selected of it."""
    history = selections[0].history
    names = [history.ref_names.absolute(each.namespace) for each in selections]
    summaries = dict(Catalog(history).read(SUMMARIES, names))
    known = {row["id"]: row for row in _rows(history, summaries)}
    rows = []
    for each in selections:
        row = known.get(each.namespace) or _bare_row(each)
        if each.part:
            times = times_in(history.reader, (tip.node for tip in each.tips))
            row |= {"title": each.title, "time": max(times, default=0)}
            row["branchNames"] = [tip.name for tip in each.tips]
            row["project"] = str(each.meta.get("project") or "")  # And not where its code is.
        rows.append(row)
    return rows


def search(history: GitHistory, text: str, among: Collection[str] | None) -> dict[str, Any]:
    """Search as `store.search` does, in all conversations or `among` some.

    A hit's `words` are the query's as its snippet spells them.
    """
    chosen = set(map(history.ref_names.absolute, among or ()))

    def choose(metas: hits.Metas) -> list[str]:
        return [each for each in metas if each in chosen]

    where = hits.Conditions(choose=None if among is None else choose)
    query, found = Query(text), []
    for hit in hits.search(history, text, _MOST_HITS, where):
        words = {hit.snippet[start:end] for start, end, _ in matches_in(hit.snippet, query)}
        entry = None if hit.role == "title" else hit.entry_id
        found.append(
            {"name": hit.conversation, "entry": entry, "snippet": hit.snippet, "words": [*words]}
        )
    return {"hits": found, "isAll": len(found) < _MOST_HITS}


def store_version(history: GitHistory) -> str:
    """Return a value that changes whenever any conversation does."""
    state = RefState.of(history)
    return digest(repr([state.setting, sorted(state.loose.items()), state.packed_refs.stamp]))


def _spending(history: GitHistory) -> list[tuple[object, ...]]:
    """List the turns, cost, tokens and unpriced tokens of each conversation, day and model."""
    rows: list[tuple[object, ...]] = []
    for (namespace, day, model), totals in daily_totals(Catalog(history)).items():
        tokens = totals.input_tokens + totals.output_tokens
        numbers = totals.turns, totals.cost, tokens, totals.unpriced_tokens
        rows.append((history.ref_names.relative(namespace), day, model, *numbers))
    return rows


def _files(history: GitHistory) -> list[tuple[object, ...]]:
    """List the files that each conversation has changed."""
    found = Catalog(history).read(EDITED_FILES)
    return [(history.ref_names.relative(name), paths) for name, paths in found if paths]


def _failures(history: GitHistory) -> list[tuple[object, ...]]:
    """List how many failures each conversation has, and its first."""
    found = Catalog(history).read(FAILURES)
    return [(history.ref_names.relative(name), len(ids), ids[0]) for name, ids in found if ids]


TABLES: dict[str, Callable[[GitHistory], list[tuple[object, ...]]]] = {
    "spending": _spending,
    "files": _files,
    "failures": _failures,
}
"""What the filters and the overview go by. The page asks for each only once it needs it."""


def _rows(history: GitHistory, summaries: dict[str, Summary]) -> list[Row]:
    described = zip(summarise(history, summaries), summaries.values(), strict=True)
    return [
        {
            "id": each.namespace,
            "name": each.name if each.namespace else "",
            "title": each.title,
            "source": each.source,
            "project": project_label(summary["meta"]),
            "parent": parent_of(each.namespace, summary["meta"]),
            "time": each.updated,
            "branchNames": [branch["name"] for branch in summary["branches"]],
        }
        for each, summary in described
    ]


def _with_remains(
    history: GitHistory, catalog: Catalog, summaries: dict[str, Summary]
) -> list[Row]:
    """Describe the conversations of all the summaries, and then those that have none."""
    names = (history.ref_names.relative(e) for e in catalog.namespaces() if e not in summaries)
    others = (Selection(history, each) for each in names)
    remains = [_bare_row(each) for each in others if each.tips or each.errors]
    return _rows(history, summaries) + remains


def _bare_row(selection: Selection) -> Row:
    """Describe a conversation that has no summary."""
    title = "Unreadable branches" if selection.errors else "Deleted branches"
    name = name_of(selection.namespace)
    return {"id": selection.namespace, "name": name, "title": title, "time": 0, "branchNames": []}
