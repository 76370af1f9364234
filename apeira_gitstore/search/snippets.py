"""Cutting the part that matches a query out of a text. Pure functions."""

from collections.abc import Iterator

from apeira_gitstore.format.words import Term, distinct_terms_in, folded, pieces_in, term_of
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.ranking import Weights

_WIDTH = 200
_LEAD = 50  # How much to show before the match.
_STRETCHES_COMPARED = 8

Match = tuple[int, int, Term]
"""Where a term of the query starts and ends in a text."""


def snippet_of(text: str, query: Query, weights: Weights | None = None) -> str:
    """Return about 200 characters, on one line, from where the query's terms are closest."""
    weights = weights or dict.fromkeys(query.words, 1.0)
    whole = " ".join(text.split())
    if len(whole) <= _WIDTH:
        return whole
    start = max(0, _best_start(whole, query, weights) - _LEAD)
    start = min(start, len(whole) - _WIDTH)
    end = start + _WIDTH
    # Cut at spaces where there are any nearby.
    if start > 0:
        space = whole.find(" ", start, start + _LEAD)
        if space >= 0:
            start = space + 1
    if end < len(whole):
        space = whole.rfind(" ", end - _LEAD, end)
        if space > 0:
            end = space
    before = "…" if start > 0 else ""
    after = "…" if end < len(whole) else ""
    return before + whole[start:end] + after


def matches_in(text: str, query: Query) -> Iterator[Match]:
    """Yield each place in a text that has one of the query's terms."""
    known: dict[str, set[Term]] = {}
    for piece in pieces_in(text):
        start = piece.start()
        word = piece[0]
        if piece[1]:  # A script without spaces, where each character and pair is a term.
            parts = ((at, word[at : at + size]) for at in range(len(word)) for size in (1, 2))
            for at, part in parts:
                term = term_of(folded(part))
                if term in query.words:
                    yield start + at, start + at + len(part), term
            continue
        if word not in known:
            known[word] = distinct_terms_in(word.encode()) & query.words.keys()
        yield from ((start, piece.end(), term) for term in known[word])


def likely_weight(text: bytes, query: Query, weights: Weights) -> float:
    """Guess how much of a query a text has, by substrings, which is quick."""
    lowered = text.lower()
    return sum(weights[term] for term, stem in query.words.items() if _start_of(stem) in lowered)


def _start_of(stem: str) -> bytes:
    """Return what every form of a word has: the stem of `happy` is `happi`."""
    return stem.removesuffix("i").encode(errors="replace")


def _best_start(text: str, query: Query, weights: Weights) -> int:
    for phrase in query.phrases:
        plain = folded(text)
        if match := phrase.search(plain):
            return match.start() * len(text) // len(plain)  # Folding hardly changes a length.
    # Cutting a long text into terms is slow, so only its likeliest stretches are.
    starts = range(0, len(text), _WIDTH)
    stretches = {at: text[at : at + 2 * _WIDTH] for at in starts}
    likeliest = sorted(
        starts, key=lambda at: -likely_weight(stretches[at].encode(), query, weights)
    )
    best_weight = 0.0
    best_start = 0
    for tried, at in enumerate(likeliest):
        if best_weight and (tried >= _STRETCHES_COMPARED or len(weights) == 1):
            break
        found = list(matches_in(stretches[at], query))
        for start, _, _ in found:
            near = {term for other, _, term in found if 0 <= other - start < _WIDTH - _LEAD}
            weight = sum(map(weights.__getitem__, near))
            if weight > best_weight:
                best_weight = weight
                best_start = at + start
    return best_start
