"""Telling where an entry came from, and naming the side branches of an import."""

import hashlib

import orjson

from apeira.backend import Record

KEY = "imported"
FRAMEWORK = "framework"
SIDE_BRANCH_PREFIX = "branch-"


def imported_from(record: Record) -> str | None:
    """Return the digest that ends the name of the conversation an entry was imported into."""
    return _text_in_meta(record, KEY)


def framework_of(record: Record) -> str | None:
    """Return the framework that wrote an entry through its integration."""
    return _text_in_meta(record, FRAMEWORK)


def _text_in_meta(record: Record, key: str) -> str | None:
    if key.encode() not in record.meta:  # This is much quicker than parsing.
        return None
    value = orjson.loads(record.meta).get(key)
    return value if isinstance(value, str) else None


def ending_of(name: str) -> str:
    """Return the end of a conversation's name: for an import, the digest of its source's id."""
    return name[-12:] or "/"


def side_branch_name(first_own_id: str) -> str:
    """Name an imported side branch after the first entry past its fork point."""
    return SIDE_BRANCH_PREFIX + digest(first_own_id)[:8]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
