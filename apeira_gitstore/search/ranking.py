"""Scoring conversations for a query: all by their shards, then the best by their passages.

A term counts by its rarity, and by where it is. Pure functions.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from math import log
from typing import NamedTuple

from apeira_gitstore.catalog.words import (
    IN_CONTEXT,
    IN_TOOLS,
    ONCE_SPOKEN,
    Extent,
    Passages,
    extent_in,
    occurrence_in,
    shard_of,
)
from apeira_gitstore.format.words import Term
from apeira_gitstore.search.query import Query

# What a term is worth, against 1 in the middle of the best passage.
_IN_TOOLS_WORTH = 0.4
_IN_CONTEXT_WORTH = 0.1
_IN_TITLE_WORTH = 0.5
_NEIGHBOURS_WORTH = 0.5
_WHOLE_WORTH = 0.4  # Of the score of the whole conversation.
_DATE_WORTH = 8.0

_PASSAGE_TERMS = 100
_HALVING_DISTANCE = 30  # In terms.
_WITHIN_A_MESSAGE = 0.3  # A distance counts for less there.
_MOST_CENTRES = 30
_SATURATION = 1.5  # BM25's k1.
_LENGTH_EFFECT = 0.5  # BM25's b.
_DAYS_AFTER_MS = 7 * 86_400_000  # People speak of a day for some time after it.

Weights = Mapping[Term, float]


class Candidate(NamedTuple):
    """A conversation that has some of the terms. `occurrences` has each one's byte in the index."""

    score: float
    namespace: str
    occurrences: dict[Term, int]
    extent: Extent


class Ranked(NamedTuple):
    """A candidate with the index of its best passage, or `None` if it matches mostly elsewhere."""

    score: float
    candidate: Candidate
    passage: int | None


def candidates(
    query: Query, shards: Mapping[int, Mapping[str, bytes]]
) -> tuple[list[Candidate], Weights]:
    """List the conversations that may match, the best first, and give each term's weight."""
    extents = {name: extent_in(row) for name, row in next(iter(shards.values())).items()}
    total_length = sum(each.length for each in extents.values())
    passage_count = len(extents) + total_length / _PASSAGE_TERMS
    found: dict[str, dict[Term, int]] = {}
    weights = {}
    for term in [*query.words, *query.neighbours]:
        rows = dict(_rows_with(term, shards[shard_of(term)]))
        for namespace, value in rows.items():
            if term in query.words or namespace in found:
                found.setdefault(namespace, {})[term] = value
        # A term that occurs only outside the messages counts as used once.
        uses = sum(max(1, value // ONCE_SPOKEN) for value in rows.values())
        rarity = _rarity(uses, passage_count) + _rarity(len(rows), len(extents)) / 2
        weights[term] = rarity if term in query.words else rarity * _NEIGHBOURS_WORTH
    usual_length = total_length / len(extents) if total_length else 1
    listed = []
    for namespace, occurrences in found.items():
        if query.required <= occurrences.keys():
            extent = extents[namespace]
            half = _SATURATION * (1 + _LENGTH_EFFECT * (extent.length / usual_length - 1))
            score = sum(weights[term] * _worth(value, half) for term, value in occurrences.items())
            score += _date_score(query, extent.first, extent.last) / 2
            listed.append(Candidate(score, namespace, occurrences, extent))
    listed.sort(key=lambda each: (-each.score, -each.extent.last, each.namespace))
    return listed, {term: weights[term] for term in query.words}


def rank(
    query: Query,
    weights: Weights,
    candidate: Candidate,
    passages: Passages,
    admits: Callable[[int], bool],
) -> Ranked:
    """Score a candidate by the place where most of the query comes closest together.

    A place is an index into the passages' terms. `admits` says whether a passage may be matched.
    """
    present = {term: value for term, value in candidate.occurrences.items() if term in weights}
    unspoken = {term: _unspoken_worth(value) for term, value in present.items()}
    places = _spoken_places(present, passages, admits)
    rarest_first = sorted(places, key=weights.__getitem__, reverse=True)
    centres = [at for term in rarest_first for at in places[term]][:_MOST_CENTRES]
    bounds = [*passages.starts, len(passages.terms) // 4]
    title_end = bounds[1]

    def score_at(centre: int) -> float:
        at = _passage_at(passages, centre)
        message = range(bounds[at], bounds[at + 1])
        time = passages.timestamps[at]
        near = {term: _nearness(found, centre, message) for term, found in places.items()}
        terms = sum(weights[term] * max(near.get(term, 0), unspoken[term]) for term in present)
        return terms + _date_score(query, time, time)

    scores = {centre: score_at(centre) for centre in centres}
    spoken_score = max(scores.values(), default=0)
    unspoken_score = sum(weights[term] * worth for term, worth in unspoken.items())
    unspoken_score += _date_score(query, candidate.extent.first, candidate.extent.last)
    in_title = sum(weights[term] for term, found in places.items() if found[0] < title_end)
    score = (
        max(spoken_score, unspoken_score)
        + _IN_TITLE_WORTH * in_title
        + _WHOLE_WORTH * candidate.score
    )

    spoken_weight = sum(weights[term] for term in places)
    is_mostly_spoken = spoken_weight >= sum(weights[term] for term in present) / 2
    if not (centres and is_mostly_spoken):
        return Ranked(score, candidate, None)
    # Among equal scores, prefer a message to the title, and then the earliest.
    best = max(centres, key=lambda centre: (scores[centre], centre >= title_end, -centre))
    return Ranked(score, candidate, _passage_at(passages, best))


def _spoken_places(
    occurrences: Mapping[Term, int], passages: Passages, admits: Callable[[int], bool]
) -> dict[Term, list[int]]:
    """Map each term that occurs in the admitted passages to its places there."""
    places = {}
    for term, value in occurrences.items():
        if value < ONCE_SPOKEN:
            continue
        found = [at for at in _places(passages.terms, term) if admits(_passage_at(passages, at))]
        if found:
            places[term] = found
    return places


def _rows_with(term: Term, shard: Mapping[str, bytes]) -> Iterator[tuple[str, int]]:
    encoded = _encoded(term)
    for namespace in [name for name, row in shard.items() if encoded in row]:
        if value := occurrence_in(shard[namespace], term):
            yield namespace, value


def _rarity(count: int, among: float) -> float:
    return log(1 + among / (count + 0.5))


def _worth(value: int, half: float) -> float:
    """Rate a term's byte. `half` is how often it has to be spoken to be worth half the most."""
    count = value // ONCE_SPOKEN
    spoken = (1 + _SATURATION) * count / (count + half)
    return max(spoken, _IN_TOOLS_WORTH) if count else _unspoken_worth(value) / 2


def _unspoken_worth(value: int) -> float:
    if value & IN_TOOLS:
        return _IN_TOOLS_WORTH
    return _IN_CONTEXT_WORTH if value & IN_CONTEXT else 0


def _date_score(query: Query, first: int, last: int) -> float:
    if any(start <= last and first < end for start, end in query.spans):
        return _DATE_WORTH
    if any(start <= last and first < end + _DAYS_AFTER_MS for start, end in query.spans):
        return _DATE_WORTH * 0.7
    return 0


def _places(terms: bytes, term: Term) -> Iterator[int]:
    encoded = _encoded(term)
    at = terms.find(encoded)
    while at >= 0:
        if at % 4 == 0:
            yield at // 4
        at = terms.find(encoded, at + 1)


def _passage_at(passages: Passages, place: int) -> int:
    return bisect_right(passages.starts, place) - 1


def _nearness(places: list[int], centre: int, message: range) -> float:
    """Rate how close the nearest of some places is to `centre`, from 1 down towards 0."""
    at = bisect_left(places, centre)
    distance = min(
        abs(each - centre) * (_WITHIN_A_MESSAGE if each in message else 1)
        for each in places[max(0, at - 1) : at + 1]
    )
    return 1 / (1 + distance / _HALVING_DISTANCE)


def _encoded(term: Term) -> bytes:
    return term.to_bytes(4, sys.byteorder)
