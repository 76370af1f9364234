"""Recognising a redacted text without storing it."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

from apeira_gitstore.format.redaction import spellings

_SKETCH_BYTES = 24


class Fingerprint(NamedTuple):
    """The length, salted hash and sketch of each spelling of some texts.

    A sketch has one salted bit for each of the first bytes, so that a search hashes few places.
    """

    salt: str
    spellings: list[tuple[int, str, str]]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        salt = os.urandom(16).hex()
        described = []
        for form in map(str.encode, spellings(texts)):
            sketch = form[:_SKETCH_BYTES].translate(_bits(salt)).decode()
            described.append((len(form), _hash(salt, form), sketch))
        return cls(salt, described)

    def find(self, content: bytes) -> set[str]:
        """Return the spellings that occur in the content."""
        found = set()
        sketched = content.translate(_bits(self.salt))
        for length, digest, sketch in self.spellings:
            wanted = sketch.encode()
            at = sketched.find(wanted)
            while at >= 0:
                candidate = content[at : at + length]
                if _hash(self.salt, candidate) == digest:
                    found.add(candidate.decode())
                    break
                at = sketched.find(wanted, at + 1)
        return found


def _hash(salt: str, content: bytes) -> str:
    return hashlib.sha256(salt.encode() + content).hexdigest()


@lru_cache(maxsize=1024)
def _bits(salt: str) -> bytes:
    """Build a translation table that maps each byte to `0` or `1`, depending on the salt."""
    return bytes(b"01"[byte & 1] for byte in hashlib.shake_128(salt.encode()).digest(256))
