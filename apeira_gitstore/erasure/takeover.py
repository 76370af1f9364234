"""After a fetch: carrying out others' erasures here, and ours on what has come in. It blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from apeira.errors import SessionError
from apeira.session.nodes import nodes_of
from apeira.values import parse_json
from apeira_gitstore.checks.commits import changes_in, oldest_first, refs_of
from apeira_gitstore.deltas import is_file
from apeira_gitstore.erasure.edits import MARKS, Erasure, replaced_by
from apeira_gitstore.erasure.erasing import RECORD_TYPE, erase
from apeira_gitstore.format import files
from apeira_gitstore.history import GitHistory
from apeira_gitstore.repo.objects import Oid


def settle(
    history: GitHistory, fetched: Iterable[Oid], take_new: bool
) -> dict[str, tuple[Oid, Oid]]:
    """Returns each ref that this changed, with its old and its new commit."""
    ledger, objects = history.repository.ledger, history.repository.objects
    ours = f"{history.scope.namespace}/" if history.scope.namespace else ""
    known: set[str] = set()
    due: list[tuple[GitHistory, str, list[str]]] = []
    for each in ledger.erasures():
        its = f"{each.namespace}/" if each.namespace else ""
        if its.startswith(ours) or ours.startswith(its):
            known.add(each.mark)
            if objects.holds_any(map(str.encode, each.ended)):
                due.append(
                    (history.within(max(its, ours, key=len)[:-1] or None), each.mark, each.dropped)
                )
    recorded = dict(_recorded(history, fetched)) if take_new else {}
    due += ((history, mark, dropped) for mark, dropped in recorded.items() if mark not in known)

    moved: dict[str, tuple[Oid, Oid]] = {}
    for within, mark, dropped in due:
        texts = frozenset(() if dropped else _texts_behind(within, mark))
        if texts or dropped:
            erased = erase(within, Erasure(mark, texts, frozenset(dropped)))
            moved |= {ref: (moved.get(ref, pair)[0], pair[1]) for ref, pair in erased.moved.items()}
        if mark not in known:
            with history.repository.writing():
                ledger.note(mark, within.scope.namespace or "", dropped, [])
    return moved


def is_a_record(history: GitHistory, commit: Oid) -> bool:
    return any(each.type == RECORD_TYPE for each in history.reader.load(commit).records)


def _recorded(history: GitHistory, tips: Iterable[Oid]) -> Iterator[tuple[str, list[str]]]:
    readable = []
    for tip in tips:
        with suppress(SessionError):  # Its branch will fail on its own.
            readable.append(history.reader.load(tip))
    for record in (each for node in nodes_of(readable) for each in node.records):
        match record.value if record.type == RECORD_TYPE else None:
            case {"mark": str(mark), **rest} if MARKS.fullmatch(mark):
                dropped = rest.get("dropped")
                yield mark, list(map(str, dropped)) if isinstance(dropped, list) else []


def _texts_behind(history: GitHistory, mark: str) -> set[str]:
    """Compares the versions of each file that have the mark with those that lack it."""
    repository, ancestry = history.repository, history.reader.ancestry
    tips = filter(None, map(repository.refs.resolve, refs_of(repository, history.scope)))
    versions: dict[bytes, set[Oid]] = defaultdict(set)
    messages: dict[object, set[str]] = defaultdict(set)
    for commit in oldest_first(ancestry, filter(history.reader.is_conversation, tips)):
        changes = list(changes_in(repository.objects, ancestry, commit))
        for path, _, new in changes:
            if new and is_file(new):
                versions[files.label_in(path) if files.position_in(path) else path].add(new[1])
        text = repository.objects.commit_text(commit)
        messages[text.author, frozenset(changes)].add(text.message.decode(errors="replace"))
    contents = (
        [_value(repository.objects.blob(b)) for b in each]
        for each in versions.values()
        if len(each) > 1
    )
    return _between(mark, contents) or _between(mark, map(list, messages.values()))


def _between(mark: str, groups: Iterable[list[object]]) -> set[str]:
    return {
        text
        for group in groups
        for old in group
        for new in group
        for text in replaced_by(mark, old, new)
    }


def _value(content: bytes) -> object:
    with suppress(ValueError):
        return parse_json(content)
    return content.decode(errors="replace")
