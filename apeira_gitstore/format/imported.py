"""How an imported entry names its conversation, and how that conversation's branches are named."""

import hashlib

import orjson

from apeira.backend import Node, Record

KEY = "imported"
DERIVED = "branch-"


def imported_from(record: Record) -> str | None:
    """The ending of the conversation's name."""
    ending = orjson.loads(record.meta).get(KEY) if KEY.encode() in record.meta else None
    return ending if isinstance(ending, str) else None


def derived_name(first_of_its_own: Node) -> str:
    return DERIVED + digest(str(first_of_its_own.target_id))[:8]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
