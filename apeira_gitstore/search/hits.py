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
    """A conversation that a search has found, with the entry in it that matches best.

    `conversation` is its name, `title` its title, and `project` the project in its metadata, if
    any. `entry_id` and `timestamp`, in milliseconds since the epoch, are those of the entry.
    `snippet` is about 200 characters around the match, on one line. `role` says where the match
    is: `user`, `assistant`, `reasoning`, `tool`, `context` or `title`. A higher `score` is a better
    match, but scores from different queries cannot be compared.
    """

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
        if self.roles and _role_of(kind) not in self.roles:
            return False
        return self.period.has(timestamp)


class _Text(NamedTuple):
    entry_id: str
    kind: str
    timestamp: int
    content: bytes


def search(
    history: GitHistory, text: str, limit: int, where: Conditions, progress: Progress | None = None
) -> list[SearchHit]:
    """Return up to `limit` hits, one for each conversation, the best first."""
    history.check_is_a_store()
    if limit < 0:
        raise ValueError("The limit must be 0 or more.")
    if unknown := set(where.roles) - set(ROLES):
        raise ValueError(f"{min(unknown)!r} is no role. Choose among {', '.join(ROLES)}.")
    query = Query(text)
    limit = min(limit, sys.maxsize)
    if not (query.words and limit):
        return []
    return list(islice(_Search(history, query, where, progress).hits(limit), limit))


def merged(first: list[SearchHit], second: list[SearchHit], limit: int) -> list[SearchHit]:
    """Join the hits of two stores. A conversation that is in both is listed once."""
    names = {each.conversation for each in first}
    both = [*first, *(each for each in second if each.conversation not in names)]
    return sorted(both, key=lambda each: -each.score)[:limit]


class _Search:
    """One search. It scores all conversations from the index, then reads the best in batches."""

    def __init__(
        self, history: GitHistory, query: Query, where: Conditions, progress: Progress | None
    ) -> None:
        self._names = history.ref_names
        self._query = query
        self._where = where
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
        """List the namespaces that meet the conditions on prefix, metadata and edited file."""
        where = self._where
        names = self._catalog.namespaces()
        if len(self._tops) > 1:  # The prefix has several spellings.
            folders = tuple(f"{each}/" for each in self._tops)
            names = [each for each in names if f"{each}/".startswith(folders)]
        if where.choose:
            summaries = self._catalog.read(SUMMARIES, names)
            names = where.choose({name: each["meta"] for name, each in summaries})
        if where.file is not None:
            ending = "/" + str(PurePosixPath(where.file)).lstrip("/")
            edited = self._catalog.read(EDITED_FILES, names)
            names = [
                name for name, paths in edited if any(f"/{path}".endswith(ending) for path in paths)
            ]
        return names

    def _best_of(self, found: list[Candidate], limit: int) -> Iterator[SearchHit]:
        names = [each.namespace for each in found]
        passages = {name: Passages(*each) for name, each in self._catalog.read(PASSAGES, names)}
        summaries = dict(self._catalog.read(SUMMARIES, names))
        ranked = []
        for candidate in found:
            if candidate.namespace in passages and candidate.namespace in summaries:
                own = passages[candidate.namespace]
                admits = partial(self._admits, own)
                ranked.append(rank(self._query, self._weights, candidate, own, admits))
        for each in sorted(ranked, key=lambda each: -each.score):
            namespace = each.candidate.namespace
            if text := self._matching_text(each, passages[namespace]):
                yield self._hit(each.score, summaries[namespace], text)

    def _admits(self, passages: Passages, at: int) -> bool:
        return self._where.admits(passages.kinds[at], passages.timestamps[at])

    def _matching_text(self, ranked: Ranked, passages: Passages) -> _Text | None:
        """Find the text to show, or `None` if a phrase is missing or only a hash has matched."""
        texts = self._likeliest_first(ranked, passages)
        if self._query.phrases:
            return self._first_with_a_phrase(texts)
        for text in texts:
            if not distinct_terms_in(text.content).isdisjoint(self._query.words):
                return text
        return None

    def _first_with_a_phrase(self, texts: Iterator[_Text]) -> _Text | None:
        """Return the first text that has a phrase, provided that each phrase is in some text."""
        missing = list(self._query.phrases)
        first = None
        for text in texts:
            plain = folded(text.content.decode())
            still_missing = [phrase for phrase in missing if not phrase.search(plain)]
            if first is None and len(still_missing) < len(missing):
                first = text
            missing = still_missing
            if not missing:
                return first
        return None

    def _likeliest_first(self, ranked: Ranked, passages: Passages) -> Iterator[_Text]:
        """Yield the best passage and then, only if asked for more, all of the other texts."""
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
            conversation=relative_name(self._names, summary["name"]),
            entry_id=text.entry_id,
            title=summary["title"],
            timestamp=text.timestamp,
            snippet=snippet_of(text.content.decode(), self._query, self._weights),
            role=_role_of(text.kind),
            project=str(project) if project else None,
            score=round(score, 3),
        )


def _role_of(kind: str) -> str:
    if kind in (*SPOKEN, TITLE, "reasoning"):
        return kind
    return "context" if kind in CONTEXT else "tool"
