"""Describing erasures to the user: their previews, their results and what is left to do."""

from collections.abc import Iterator, Sequence

from apeira_gitstore import Erased, Erasure
from apeira_gitstore.checks.verification import RecordedErasure
from apeira_gitstore.cli.output import count, short_id
from apeira_gitstore.format.description import minute

_MOST_NAMED = 10


def headline(erasure: Erasure | RecordedErasure) -> str:
    entries = count(len(erasure.entries), "entry", "entries")
    done = "redacted" if erasure.kind == "redaction" else "purged"
    return f"Erasure {erasure.id}: {erasure.author} {done} {entries} on {minute(erasure.time)}."


def describe(erasure: Erasure) -> Iterator[str]:
    """Yield lines that say what an erasure did and what the user can do about it."""
    id = erasure.id
    yield headline(erasure)
    copies = f"old copies of {listed(erasure.branches)}" if erasure.branches else "old copies"
    match erasure.state:
        case "unpushed" if not erasure.remaining:
            yield "  A remote may still hold them. Run `apeira push --redacted`."
        case "incoming":
            yield "  A pull hides this clone's old copies, and destroys nothing."
        case "received":
            yield f"  This clone keeps {copies}, and does not push them."
            yield f"  `apeira erasures accept {id}` destroys them."
            yield f"  `apeira erasures restore {id}` brings them back."
        case "done" if not erasure.remaining:
            yield "  Nothing is left to do here."
        case "restored":
            yield f"  {erasure.restored_by} undid it."
            if erasure.branches:
                yield f"  `apeira erasures restore {id}` brings back this clone's {copies}."
    for each in erasure.leftovers:
        if not (erasure.state == "unpushed" and each.place == "remote"):
            yield from (f"  {line}" for line in str(each).split("\n"))
    if erasure.remaining:
        yield f"  It is not finished. On the remote, they remain in {listed(erasure.remaining)}."
    refs = [each for each in erasure.remaining if each.startswith("refs/")]
    if refs:
        yield f"  No sync changes a tag or the like. `git push REMOTE :{refs[0]}` deletes it there."
    if len(erasure.remaining) > len(refs):
        if erasure.kind == "purge":
            yield "  That has these entries, or older ones under a purged name. To erase them too,"
            yield "  pull, and purge it."
        elif erasure.made_here:
            yield f"  To erase it there too, run `apeira erasures accept {id}` or, if it is in"
            yield "  other entries, pull and redact again. Then run `apeira push --redacted`."


def verdict(erased: Erased) -> str:
    if not erased.leftovers:
        return "Done."
    is_gone_here = all(each.place == "remote" for each in erased.leftovers)
    return "Erased in this clone." if is_gone_here else "Not finished."


def preview_lines(erased: Erased) -> list[str]:
    parts = {
        "Conversations": erased.conversations,
        "Entries": [short_id(each) for each in erased.entries],
        "Of those, the ones that were added here and may exist nowhere else": [
            short_id(each) for each in erased.added_here
        ],
        "Other files": erased.files,
        "Branches": erased.branches,
        "Branches that keep the entries they share with it": erased.sharing,
    }
    lines = [f"{title} ({len(each):,}): {listed(each)}" for title, each in parts.items() if each]
    return [
        *lines,
        f"This destroys {count(erased.commits, 'old commit', 'old commits')}, for good.",
    ]


def listed(names: Sequence[str]) -> str:
    more = ", …" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
