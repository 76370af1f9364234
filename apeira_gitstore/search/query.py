"""What a search looks for. Nothing in its text is syntax, except a phrase in quotes."""

import re
from datetime import datetime

from apeira_gitstore.format.english import QUESTION_FRAME, STOP_WORDS
from apeira_gitstore.format.words import (
    Term,
    folded,
    neighbours_in,
    pieces_in,
    stem,
    term_of,
    words_to_find,
)
from apeira_gitstore.search.dates import spans_in

_MOST_WORDS = 64
_LONGEST_QUERY = 10_000
_QUOTED = re.compile(r'["“”]([^"“”]*)["“”]')


class Query:
    """A parsed query. A conversation matches if it has any of the `words`, and all `phrases`.

    `words` maps each term to its stem. `required` are the terms of the phrases, `neighbours` those
    of adjacent pairs of words, and `spans` the periods that the query mentions.
    """

    def __init__(self, text: str) -> None:
        text = text[:_LONGEST_QUERY]
        phrases = [each for each in _QUOTED.findall(text) if words_to_find(each)]
        quoted = [word for each in phrases for word in words_to_find(each)][:_MOST_WORDS]
        asked = words_to_find(QUESTION_FRAME.sub(" ", text))
        significant = [each for each in asked if each not in STOP_WORDS]
        if not significant:
            significant = words_to_find(text)
        chosen = list(dict.fromkeys(significant))[:_MOST_WORDS]
        self.words: dict[Term, str] = {term_of(each): stem(each) for each in [*chosen, *quoted]}
        self.required = set(map(term_of, quoted))
        self.neighbours = set(neighbours_in(map(term_of, significant[:_MOST_WORDS])))
        self.phrases = list(map(_pattern, phrases))
        self.spans = spans_in(text, datetime.now())


def _pattern(phrase: str) -> re.Pattern[str]:
    """Match a phrase's words in a folded text, with any spaces or punctuation between them."""
    parts = []
    for piece in pieces_in(folded(phrase)):
        word = re.escape(piece[0])
        # The lookbehind follows the word, so that the regex engine can skip ahead to the word.
        parts.append(word if piece[1] else f"{word}(?<![a-z0-9]{word})(?![a-z0-9])")
    return re.compile(r"\W*".join(parts))
