"""The mark that `resume` puts on each line that it writes, so that an import knows the line."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from apeira.backend import is_valid_name
from apeira_gitstore.sources.common.conversation import OMITTED, NewEntry, present

KEY = "apeira"


class Origin(NamedTuple):
    """The namespace and the branch that a session file was written from."""

    namespace: str
    branch: str


def mark(
    origin: Origin, entry_id: str | None = None, omitted: Sequence[str] = ()
) -> dict[str, Any]:
    """Build a line's mark. A filler has no entry. `omitted` are the unwritten entries after it."""
    return {KEY: origin._asdict() | present(entry=entry_id, omitted=list(omitted))}


def origin_of(line: dict[str, Any]) -> Origin | None:
    match line.get(KEY):
        case {"namespace": str(name), "branch": str(branch)} if not name or is_valid_name(name):
            return Origin(name, branch)
    return None


def with_own_id(entries: list[NewEntry], line: dict[str, Any]) -> list[NewEntry]:
    """Give the entry of a marked line the id that it has in the store."""
    fields = line.get(KEY)
    if not isinstance(fields, dict):
        return entries
    own = []
    if entries and fields.get("entry"):  # Without one, the line is a filler that repair made up.
        own.append(entries[0]._replace(id=str(fields["entry"])))
    return own + [NewEntry(OMITTED, None, {}, str(id)) for id in fields.get("omitted", ())]
