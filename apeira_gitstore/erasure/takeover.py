"""After a fetch: carrying out others' erasures here, and ours on what has come in. It blocks."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from apeira.errors import SessionError
from apeira.session.nodes import nodes_of
from apeira.values import parse_json
from apeira_gitstore.erasure.edits import MARKS, RECORD_TYPE, Erasure
from apeira_gitstore.erasure.erasing import erase
from apeira_gitstore.erasure.inference import replaced_by
from apeira_gitstore.format import files
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.commits import changes_in, oldest_first, refs_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.ledger import Done
from apeira_gitstore.repo.objects import Oid

logger = logging.getLogger("apeira")


def settle(
    history: GitHistory, fetched: Iterable[Oid], take_new: bool
) -> dict[str, tuple[Oid, Oid]]:
    """Returns each ref that this changed, with its old and its new commit."""
    repository, namespace = history.repository, history.ref_names.namespace or ""
    known = [
        each._replace(namespace=max(each.namespace, namespace, key=len))
        for each in repository.ledger.erasures()
        if _is_within(each.namespace, namespace) or _is_within(namespace, each.namespace)
    ]
    new = {each.mark: each for each in _recorded(history, fetched)} if take_new else {}
    for each in known:
        new.pop(each.mark, None)
    lengths = {each.mark: each.length for each in (*known, *new.values())}

    moved: dict[str, tuple[Oid, Oid]] = {}
    leftovers = []
    # In order, since one erasure can turn what was fetched into what the next has ended.
    for each in (*known, *new.values()):
        if each.mark not in new and not repository.objects.holds_any(map(str.encode, each.ended)):
            continue
        within = history.within(each.namespace or None)
        texts = frozenset(() if each.dropped else _texts_behind(within, each.mark, lengths))
        if texts or each.dropped:
            erased = erase(within, Erasure(each.mark, texts, frozenset(each.dropped), each.length))
            moved |= {ref: (moved.get(ref, pair)[0], pair[1]) for ref, pair in erased.moved.items()}
            leftovers += erased.leftovers
        if each.mark in new:
            with repository.writing():
                repository.ledger.note(each)
    for leftover in dict.fromkeys(leftovers):
        logger.warning("An erasure was carried out here. %s", leftover)
    return moved


def _is_within(namespace: str, outer: str) -> bool:
    return not outer or f"{namespace}/".startswith(f"{outer}/")


def _recorded(history: GitHistory, tips: Iterable[Oid]) -> Iterator[Done]:
    readable = []
    for tip in tips:
        with suppress(SessionError):  # Its branch will fail on its own.
            readable.append(history.reader.load(tip))
    for record in (each for node in nodes_of(readable) for each in node.records):
        match record.value if record.type == RECORD_TYPE else None:
            case {"mark": str(mark), **rest} if MARKS.fullmatch(mark):
                dropped, length = rest.get("dropped"), rest.get("length")
                yield Done(
                    mark,
                    history.ref_names.namespace or "",
                    list(map(str, dropped)) if isinstance(dropped, list) else [],
                    length if type(length) is int else 0,
                    ended=[],
                )


def _texts_behind(history: GitHistory, mark: str, lengths: Mapping[str, int]) -> set[str]:
    """Compares the versions of each file that have the mark with those that lack it."""
    repository, ancestry = history.repository, history.reader.ancestry
    tips = filter(None, map(repository.refs.resolve, refs_of(repository, history.ref_names)))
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
    found = _between(mark, contents, lengths)
    return found or _between(mark, map(list, messages.values()), lengths)


def _between(mark: str, groups: Iterable[list[object]], lengths: Mapping[str, int]) -> set[str]:
    return {
        text
        for group in groups
        for old in group
        for new in group
        for text in replaced_by(mark, old, new, lengths)
    }


def _value(content: bytes) -> object:
    with suppress(ValueError):
        return parse_json(content)
    return content.decode(errors="replace")
