"""The catalog's edits: each one that succeeded, with the prompt that led to it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from apeira.backend import reasoning_text, text_of
from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.format.approvals import is_approval
from apeira_gitstore.format.edits import Edit, edits_by_call, reports_failure
from apeira_gitstore.format.injected import typed_text

if TYPE_CHECKING:
    from apeira_gitstore.history.turns import EntryInContext

_LINE_NUMBER = re.compile(r"^[ \t]*\d+[→\t:]", re.MULTILINE)
_IS_NEW_FILE = ("File created successfully", "Successfully created", "Created file ")


class Cause(NamedTuple):
    """The call that made an edit, and what led to it.

    `reasoning` is what the model last said or thought before it. If the prompt only agrees,
    `plan` is what it agrees to, and `request` is the prompt that asked for that.
    """

    entry: str
    timestamp: int
    model: str | None
    prompt: str
    prompt_entry: str | None
    reasoning: str
    plan: str | None
    request: str | None


class _Answered(NamedTuple):
    call: "EntryInContext"
    edit: Edit


_recorded: WeakKeyDictionary[Contents, list[tuple[Edit, Cause]]] = WeakKeyDictionary()


def edits_from(stored: list[tuple[tuple[Any, ...], ...]]) -> Iterator[tuple[Edit, Cause]]:
    return ((Edit(*edit), Cause(*cause)) for edit, cause in stored)


def successful_edits(entries: Iterable["EntryInContext"]) -> Iterator[_Answered]:
    """Yield the edits whose calls succeeded. A rewritten file lacks the lines that it repeats."""
    waiting: dict[str, list[_Answered]] = {}
    known = _KnownLines()
    for each in entries:
        item = each.entry.data
        if each.kind in ("call", "assistant"):
            for id, edits in edits_by_call(item):
                waiting[id] = [_Answered(each, edit) for edit in edits]
        elif each.kind == "context":
            known.note_shown(text_of(item.get("content")))
        elif each.kind == "result":
            output, asked = text_of(item["output"]), waiting.pop(item["call_id"], [])
            if asked and not (each.entry.meta.get("error") or reports_failure(output)):
                for call, edit in asked:
                    is_rewrite = edit.is_whole and not output.startswith(_IS_NEW_FILE)
                    yield _Answered(call, known.taken_from(edit) if is_rewrite else edit)
                    known.note_written(edit)
            known.note_shown(output)


class _KnownLines:
    """The lines that the model has been shown, or has itself written to a file."""

    def __init__(self) -> None:
        self._unsplit: list[str] = []  # Most conversations rewrite no file.
        self._shown: set[str] = set()
        self._written = defaultdict[str, set[str]](set)

    def note_shown(self, text: str) -> None:
        self._unsplit.append(text)

    def note_written(self, edit: Edit) -> None:
        self._written[posixpath.basename(edit.path)].update(edit.lines)

    def taken_from(self, edit: Edit) -> Edit:
        text, self._unsplit = "\n".join(self._unsplit), []
        self._shown.update(map(str.strip, f"{text}\n{_LINE_NUMBER.sub('', text)}".split("\n")))
        written = self._written[posixpath.basename(edit.path)]
        return edit._replace(
            lines=[e for e in edit.lines if not (e in self._shown or e in written)]
        )


def _edits(contents: Contents) -> list[tuple[tuple[object, ...], ...]]:
    return [(tuple(edit), tuple(cause)) for edit, cause in _recorded_edits(contents)]


def _edited_files(contents: Contents) -> list[str]:
    return sorted({edit.path for edit, _ in _recorded_edits(contents)})


def _recorded_edits(contents: Contents) -> list[tuple[Edit, Cause]]:
    """List the edits on a conversation's branches. A path is whole if the folder is known."""
    if contents not in _recorded:
        folder = str(contents.conversation.info.meta.get("folder") or "")
        entries = [each for each in contents.entries if each.node in contents.current_nodes]
        by_origin = {each.entry.origin: each for each in contents.entries}
        found = []
        for call, edit in successful_edits(entries):
            records = call.node.latest_first()
            earlier = (by_origin[each.origin] for each in records if each.origin in by_origin)
            path = posixpath.normpath(posixpath.join(folder, edit.path))
            found.append((edit._replace(path=path), _cause(call, earlier)))
        _recorded[contents] = found
    return _recorded[contents]


def _cause(call: "EntryInContext", latest_first: Iterator["EntryInContext"]) -> Cause:
    reasoning, prompt = _back_to_a_prompt(latest_first)
    text = typed_text(prompt.entry.data) if prompt else ""
    plan, request = None, None
    asked = text
    while is_approval(asked):
        proposed, earlier = _back_to_a_prompt(latest_first)
        asked = typed_text(earlier.entry.data) if earlier else ""
        plan, request = proposed or plan, asked or None
    model = call.entry.meta.get("model")
    return Cause(
        call.entry.id,
        call.entry.timestamp,
        model if isinstance(model, str) else None,
        text,
        prompt.entry.id if prompt else None,
        reasoning,
        plan,
        request,
    )


def _back_to_a_prompt(
    latest_first: Iterator["EntryInContext"],
) -> tuple[str, "EntryInContext | None"]:
    """Read back to a prompt. Return the last run of what the model said after it, and it."""
    said: list[str] = []
    is_complete = False
    for each in latest_first:
        if each.kind == "user":
            return "\n\n".join(reversed(said)), each
        if each.kind == "result" and said:
            is_complete = True
        elif not is_complete and (text := _said_by_the_model(each)):
            said.append(text)
    return "\n\n".join(reversed(said)), None


def _said_by_the_model(each: "EntryInContext") -> str:
    item = each.entry.data
    if each.kind == "reasoning":
        return reasoning_text(item)
    if each.kind == "assistant":
        return text_of(item.get("content"))
    if each.tool == "ExitPlanMode" and each.kind == "call":  # Claude Code proposes a plan so.
        with suppress(orjson.JSONDecodeError, KeyError, TypeError):
            return str(orjson.loads(item["arguments"])["plan"])
    return ""


EDITS = Section("edits", _edits, "2")
EDITED_FILES = Section("edited files", _edited_files, EDITS.version)
