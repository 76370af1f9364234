"""Searching the text of entries."""

import re
from dataclasses import dataclass

from apeira import ApeiraError
from apeira.backend import well_formed
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.texts import TEXTS, texts_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

# The plain characters at a pattern's start, but for one that a quantifier makes optional.
_LEADING_TEXT = re.compile(r"(?:\^|\\b)?((?:(?:[^\\.^$*+?{}\[\]|()]|\\[^\w\n])(?![*?{]))*)")


@dataclass(frozen=True, slots=True)
class Hit:
    """An entry's first matching line. The match is `line[start:end]`."""

    branch: str
    entry_id: str
    kind: str
    timestamp: int
    line: str
    start: int
    end: int


async def search(
    store: GitStore,
    pattern: str,
    *,
    ignore_case: bool = False,
    nested: bool = True,
    progress: Progress | None = None,
) -> list[Hit]:
    """Find the entries that match a regular expression, once each, kept work included."""
    try:
        compiled = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
    except (re.error, OverflowError) as error:
        raise ApeiraError(
            f"That is not a regular expression: {error}. Escape its special characters."
        ) from None
    return await store.backend.run(lambda history: _hits(history, compiled, nested, progress))


def _hits(
    history: GitHistory, pattern: re.Pattern[str], nested: bool, progress: Progress | None
) -> list[Hit]:
    catalog, top = Catalog(history, progress), history.conversation()
    head = top.head()
    current = top.owner_of(head)[0].namespace if isinstance(head, str) else top.namespace
    namespaces = catalog.namespaces() if nested else [top.namespace]
    namespaces.sort(key=lambda each: each != current)
    literal = _required_text(pattern)
    on_branches, elsewhere = dict[object, Hit](), dict[object, Hit]()
    for namespace, stored in catalog.read(TEXTS, namespaces):
        folder = f"{history.ref_names.relative(namespace)}/".removeprefix("/")
        for place, text in texts_in(stored, literal):
            if match := pattern.search(text):
                start = text.rfind("\n", 0, match.start()) + 1
                line = text[start:].partition("\n")[0]
                span = match.start() - start, min(match.end() - start, len(line))
                name = folder + place.tip if place.is_branch else place.tip
                hit = Hit(name, place.entry_id, place.kind, place.timestamp, line, *span)
                hits = on_branches if place.is_branch else elsewhere
                hits.setdefault(place.version, hit)
    catalog.report_errors()
    return [*on_branches.values(), *(e for key, e in elsewhere.items() if key not in on_branches)]


def _required_text(pattern: re.Pattern[str]) -> str:
    """Return a text that every match has, or "" if that is not plain to see."""
    leading = _LEADING_TEXT.match(pattern.pattern)
    if not leading or "|" in pattern.pattern or pattern.flags & (re.IGNORECASE | re.VERBOSE):
        return ""
    return well_formed(re.sub(r"\\(.)", r"\1", leading[1]))
