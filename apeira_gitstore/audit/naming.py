"""Finding a conversation by its name, or by a part of its name or title that no other has."""

from collections.abc import Iterator

from apeira import SessionError
from apeira.backend import first_words
from apeira_gitstore.history.conversation_names import SHORTENED, name_of, relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.store.git_store import GitStore

_MOST_NAMED = 5


async def find_conversation(store: GitStore, text: str, *, exactly: bool = False) -> str | None:
    """Return the namespace, within the store's, that `text` means. Raise if it is ambiguous."""

    def work(history: GitHistory) -> str | None:
        for found in _matches(history, text, exactly):
            # A subagent's name has its parent's in it.
            found = [
                name for name in found if not any(name.startswith(f"{e}/") for e in found[:50])
            ]
            if found[1:]:
                names = ", ".join(first_words(each or "main", 60) for each in found[:_MOST_NAMED])
                more = ", …" * (len(found) > _MOST_NAMED)
                raise SessionError(
                    "ambiguous", f"{text!r} could be {names}{more}. Give more of it."
                )
            if found:
                return found[0]
        return None

    return await store.backend.run(work) if text else None


def _matches(history: GitHistory, text: str, exactly: bool) -> Iterator[list[str]]:
    """Yield the matches of each kind, from the surest and cheapest on."""
    part = text.casefold()
    nested = history.conversation().with_nested()
    inside = {history.ref_names.relative(e.namespace): e for e in nested if e.listed_names}
    yield [name for name in inside if name == text]
    yield [name for name in inside if name_of(name) == text]
    shortened = {name: each for name, each in inside.items() if SHORTENED in name}
    yield [
        n for n, each in shortened.items() if relative_name(history.ref_names, each.name) == text
    ]
    if exactly:
        return
    inside = {name: each for name, each in inside.items() if each.exists}
    yield [name for name in inside if part in name_of(name).casefold()]
    yield [name for name, each in inside.items() if text in (each.info.meta.get("sessions") or ())]
    titles = {name: each.title() for name, each in inside.items()}
    yield [name for name, title in titles.items() if part == title.casefold()]
    yield [name for name, title in titles.items() if part in title.casefold()]
