"""Finding the conversations that best match a query. Blocking I/O."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.edits import EDITED_FILES
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.catalog.summaries import SUMMARIES, Summary
from apeira_gitstore.catalog.texts import TEXTS, encoded_texts
from apeira_gitstore.catalog.words import (
    CONTEXT,
    PASSAGES,
    SPOKEN,
    TITLE,
    WORDS,
    Passages,
    shard_of,
)
from apeira_gitstore.format.words import distinct_terms_in, folded
from apeira_gitstore.history.conversation_names import (
    as_a_name,
    find_namespaces,
    parts_of,
    relative_name,
)
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.ranking import Candidate, Ranked, Weights, candidates, rank
from apeira_gitstore.search.snippets import likely_weight, snippet_of

ROLES = ("user", "assistant", "reasoning", "tool", "context", "title")

_RANKED_AT_ONCE = 30

Metas = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class SearchHit:
    """A conversation's best match. `role` is that entry's, or `title`."""

    conversation: str
    entry_id: str
    title: str
    timestamp: int
    snippet: str
    role: str
    project: str | None
    score: float


@dataclass(frozen=True)
class Conditions:
    """What narrows a search. Given each conversation's metadata, `choose` names those to search."""

    prefix: str = ""
    period: Period = field(default_factory=Period)
    roles: Sequence[str] = ()
    file: str | None = None
    choose: Callable[[Metas], list[str]] | None = None

    def admits(self, kind: str, timestamp: int) -> bool:
        return (not self.roles or _role_of(kind) in self.roles) and self.period.has(timestamp)


class _Text(NamedTuple):
    entry_id: str
    kind: str
    timestamp: int
    content: bytes


def search(
    history: GitHistory, text: str, limit: int, where: Conditions, progress: Progress | None = None
) -> list[SearchHit]:
    history.check_is_a_store()
    if limit < 0:
        raise ValueError("The limit must be 0 or more.")
    if unknown := {*where.roles} - {*ROLES}:
        raise ValueError(f"{min(unknown)!r} is no role. Choose among {', '.join(ROLES)}.")
    query, limit = Query(text), min(limit, sys.maxsize)
    if not (query.words and limit):
        return []
    return list(islice(_Search(history, query, where, progress).hits(limit), limit))


def merged(first: list[SearchHit], second: list[SearchHit], limit: int) -> list[SearchHit]:
    """Join the hits of two stores. A conversation that is in both is listed once."""
    names = {each.conversation for each in first}
    both = [*first, *(each for each in second if each.conversation not in names)]
    return sorted(both, key=lambda each: -each.score)[:limit]


class _Search:
    def __init__(
        self, history: GitHistory, query: Query, where: Conditions, progress: Progress | None
    ) -> None:
        self._names, self._query, self._where = history.ref_names, query, where
        parts = parts_of(as_a_name(where.prefix))
        self._tops = find_namespaces(history.repository.refs, history.ref_names, parts)
        scope = history.within(self._tops[0] or None) if len(self._tops) == 1 else history
        self._catalog = Catalog(scope, progress)
        self._weights: Weights = {}

    def hits(self, limit: int) -> Iterator[SearchHit]:
        numbers = {*map(shard_of, [*self._query.words, *self._query.neighbours])}
        shards = self._catalog.read_shards(WORDS, numbers, self._namespaces(), also=[PASSAGES])
        self._catalog.skip_errors("search")
        found, self._weights = candidates(self._query, shards)
        period = self._where.period
        found = [each for each in found if period.overlaps(each.extent.first, each.extent.last)]
        step = max(_RANKED_AT_ONCE, limit)
        for start in range(0, len(found), step):
            yield from self._best_of(found[start : start + step], limit)

    def _namespaces(self) -> list[str]:
        names, where = self._catalog.namespaces(), self._where
        if self._tops[1:]:  # The prefix has several spellings.
            folders = tuple(f"{each}/" for each in self._tops)
            names = [each for each in names if f"{each}/".startswith(folders)]
        if where.choose:
            summaries = self._catalog.read(SUMMARIES, names)
            names = where.choose({name: each["meta"] for name, each in summaries})
        if where.file is not None:
            ending = "/" + str(PurePosixPath(where.file)).lstrip("/")
            edited = self._catalog.read(EDITED_FILES, names)
            names = [name for name, paths in edited if any(f"/{e}".endswith(ending) for e in paths)]
        return names

    def _best_of(self, found: list[Candidate], limit: int) -> Iterator[SearchHit]:
        names = [each.namespace for each in found]
        passages = {name: Passages(*each) for name, each in self._catalog.read(PASSAGES, names)}
        summaries = dict(self._catalog.read(SUMMARIES, names))
        ranked = [
            rank(self._query, self._weights, each, said, partial(self._admits, said))
            for each in found
            if (said := passages.get(each.namespace)) and each.namespace in summaries
        ]
        for each in sorted(ranked, key=lambda each: -each.score):
            namespace = each.candidate.namespace
            if text := self._matching_text(each, passages[namespace]):
                yield self._hit(each.score, summaries[namespace], text)

    def _admits(self, passages: Passages, at: int) -> bool:
        return self._where.admits(passages.kinds[at], passages.timestamps[at])

    def _matching_text(self, ranked: Ranked, passages: Passages) -> _Text | None:
        """Find the text to show. There is none if only a hash matched, or a phrase does not."""
        texts = self._likeliest_first(ranked, passages)
        missing, shown = list(self._query.phrases), None
        for text in texts:
            if not missing:
                if not distinct_terms_in(text.content).isdisjoint(self._query.words):
                    return text
                continue
            plain = folded(text.content.decode())
            if matched := [each for each in missing if each.search(plain)]:
                missing, shown = [each for each in missing if each not in matched], shown or text
                if not missing:
                    return shown
        return None

    def _likeliest_first(self, ranked: Ranked, passages: Passages) -> Iterator[_Text]:
        columns = passages.entry_ids, passages.kinds, passages.timestamps, passages.texts
        if ranked.passage is not None:
            yield _Text._make(column[ranked.passage] for column in columns)
        texts = list(map(_Text._make, zip(*columns, strict=True)))
        for _, stored in self._catalog.read(TEXTS, [ranked.candidate.namespace]):
            spoken = {(each.entry_id, each.content) for each in texts}
            for place, content in encoded_texts(stored):
                id = place.entry_id
                if id not in passages.unsearched and (id, content) not in spoken:
                    kind = "context" if place.kind in SPOKEN else place.kind
                    texts.append(_Text(id, kind, place.timestamp, content))

        def likelihood(text: _Text) -> tuple[float, bool]:
            return likely_weight(text.content, self._query, self._weights), text.kind not in CONTEXT

        admitted = (each for each in texts if self._where.admits(each.kind, each.timestamp))
        yield from sorted(admitted, key=likelihood, reverse=True)

    def _hit(self, score: float, summary: Summary, text: _Text) -> SearchHit:
        project = summary["meta"].get("project")
        return SearchHit(
            relative_name(self._names, summary["name"]),
            text.entry_id,
            summary["title"],
            text.timestamp,
            snippet_of(text.content.decode(), self._query, self._weights),
            _role_of(text.kind),
            str(project) if project else None,
            round(score, 3),
        )


def _role_of(kind: str) -> str:
    if kind in (*SPOKEN, TITLE, "reasoning"):
        return kind
    return "context" if kind in CONTEXT else "tool"
