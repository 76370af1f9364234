"""Cutting text into the terms that a search compares. Pure functions.

A term is a word without its case, accents or ending, as a 32-bit hash. An identifier also gives
its parts, and `a.b.c` also `a.b` and `b.c`. A script without spaces gives pairs of characters.
"""

import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from zlib import crc32

import Stemmer

from apeira_gitstore.format.english import BASE_FORMS, STOP_WORDS

Term = int

_LONGEST_WORD = 100  # A longer one is encoded data.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_PIECE = rf"([{_UNSPACED}]+)|{_LETTER}+(?:\.{_LETTER}+)*"
_ASCII_PIECE = re.compile(r"(?a)()\w+(?:\.\w+)*")
_PART = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")
_ACCENT = re.compile("[\u0300-\u036f]")
_FOREIGN = re.compile("[^\x00-\x7f\u2190-\u2bff]+")  # Arrows and the like need no folding.
_VERSION_MARK = re.compile(r"\A[a-z]+(?=\d+\Z)")
_WITHOUT_STROKES = str.maketrans("øłđı", "oldi")  # Unicode does not decompose these.
_SEPARATORS = bytes(
    code if code > 127 or chr(code).isalnum() or chr(code) in "_." else 32 for code in range(256)
)
_ARROW = "→".encode()  # Follows each line number in a file that an agent has read.

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


def terms_in(text: bytes) -> list[Term]:
    """List the terms of a text in UTF-8, in order."""
    return list(chain.from_iterable(map(_terms_of_token, _tokens(text))))


def distinct_terms_in(text: bytes) -> set[Term]:
    return set(chain.from_iterable(map(_terms_of_token, set(_tokens(text)))))


def words_to_find(text: str) -> list[str]:
    """List a query's words. An identifier or a version stays whole, so its parts find nothing."""
    words: list[str] = []
    for piece in pieces_in(unicodedata.normalize("NFKC", text)):
        if piece[1]:
            words += _pairs(piece[0]) or [piece[0]]
        else:
            names = folded(piece[0]).split(".")
            words += _dotted_pairs(names) or names
    return words


def pieces_in(text: str) -> Iterator[re.Match[str]]:
    """Yield each word, dotted name, or run of a script without spaces.

    Group 1 of a match is non-empty only for such a run.
    """
    return _ASCII_PIECE.finditer(text) if text.isascii() else re.finditer(_PIECE, text)


def folded(text: str) -> str:
    """Remove the differences of case, accents and width."""
    return text.lower() if text.isascii() else _FOREIGN.sub(_folded_run, text).lower()


def stem(word: str) -> str:
    if not word.isalpha():
        return word
    with _stemming:
        return str(_stemmer.stemWord(BASE_FORMS.get(word, word)))


def term_of(word: str) -> Term:
    """Return the term of a folded word."""
    return crc32(stem(word).encode(errors="replace"))


def neighbours_in(terms: Iterable[Term]) -> list[Term]:
    """Make one term of each pair of adjacent terms, skipping stop words."""
    significant = (each for each in terms if each not in STOP_TERMS)
    return [(first * 0x9E3779B1 + second) & 0xFFFFFFFF for first, second in pairwise(significant)]


def _folded_run(run: re.Match[str]) -> str:
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", run[0])).casefold()
    return unicodedata.normalize("NFC", plain).translate(_WITHOUT_STROKES)


def _tokens(text: bytes) -> list[bytes]:
    """Split at ASCII spaces and punctuation, which is many times quicker than any pattern."""
    return text.replace(_ARROW, b" ").translate(_SEPARATORS).split()


@lru_cache(maxsize=2**17)
def _terms_of_token(token: bytes) -> tuple[Term, ...]:
    text = unicodedata.normalize("NFKC", token.decode(errors="replace"))
    return tuple(term_of(word) for piece in pieces_in(text) for word in _words_of(piece))


def _words_of(piece: re.Match[str]) -> list[str]:
    if piece[1]:
        return [*piece[0], *_pairs(piece[0])]
    names = [each for each in piece[0].split(".") if len(each) <= _LONGEST_WORD]
    wholes = list(map(folded, names))
    words = wholes + _dotted_pairs(wholes)
    for name in names:
        parts = _PART.findall(name)
        if parts != [name] and (name.isascii() or "_" in name):
            words += map(folded, parts)
    return words


def _pairs(characters: str) -> list[str]:
    return list(map("".join, pairwise(characters)))


def _dotted_pairs(names: list[str]) -> list[str]:
    """Join each name to the next. `v1.10` and `python1.10` both give `1.10`."""
    pairs = []
    for first, second in pairwise(names):
        if second.isdigit():
            first = _VERSION_MARK.sub("", first)
        pairs.append(f"{first}.{second}")
    return pairs


STOP_TERMS = frozenset(map(term_of, STOP_WORDS))
