"""Finding the edits that succeeded in a project's conversations. Blocking I/O."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from apeira.backend import Node, Record, kind_of, nodes_of, text_of
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.edits import EDITED_FILES
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.format.edits import Edit, edits_by_call, reports_failure
from apeira_gitstore.format.injected import is_injected, is_prompt, typed_text
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.projects import Project

_LINE_NUMBER = re.compile(r"^[ \t]*\d+[→\t:]", re.MULTILINE)
_IS_NEW_FILE = ("File created successfully", "Successfully created")


@dataclass(frozen=True, slots=True)
class Origin:
    """The tool call that wrote some lines, and the prompt that led to it."""

    conversation: str
    title: str | None
    entry: str
    timestamp: int
    model: str | None
    prompt: str
    prompt_entry: str | None


class RecordedEdit(NamedTuple):
    edit: Edit
    origin: Origin


def recorded_edits(
    history: GitHistory, project: Project, may_be_wanted: Callable[[str], bool]
) -> Iterator[RecordedEdit]:
    """Yield the edits to the wanted paths, each as it was on the machine where it was made."""
    catalog = Catalog(history)
    metas = {namespace: each["meta"] for namespace, each in catalog.read(SUMMARIES)}
    project = project.as_known_to(metas.values())
    owned = [namespace for namespace, meta in metas.items() if project.owns(meta)]
    for namespace, paths in catalog.read(EDITED_FILES, owned):
        folder = str(metas[namespace].get("folder") or "")
        in_full = {each: posixpath.normpath(posixpath.join(folder, each)) for each in paths}
        wanted = {each: path for each, path in in_full.items() if may_be_wanted(path)}
        if wanted:
            history.reader.refresh()
            yield from _edits_to(wanted, history, history.conversation().at(namespace))
    catalog.report_errors()


def _edits_to(
    paths: Mapping[str, str], history: GitHistory, conversation: Conversation
) -> Iterator[RecordedEdit]:
    name, nodes = (
        history.ref_names.relative(conversation.namespace),
        conversation.branches().values(),
    )
    for node, result, call, edits in _answered_edits(nodes_of(nodes)):
        for edit in edits:
            if edit.path in paths and _has_succeeded(result):
                edit = _without_known_lines(edit._replace(path=paths[edit.path]), node, result)
                yield RecordedEdit(edit, _origin(name, conversation.info.title, node, call))


def successful_edits(nodes: list[Node]) -> Iterator[Edit]:
    for _, result, _, edits in _answered_edits(nodes):
        if _has_succeeded(result):
            yield from edits


def _answered_edits(nodes: list[Node]) -> Iterator[tuple[Node, Record, Record, list[Edit]]]:
    """Yield each call that edits and has a result: its node, the result, itself and the edits."""
    waiting: dict[str, tuple[Node, Record, list[Edit]]] = {}
    for node in nodes:
        for record in node.records:
            if record.type == "input" and (
                b'"call_id"' in record.data or b'"tool_calls"' in record.data
            ):
                item = record.value
                waiting |= {id: (node, record, edits) for id, edits in edits_by_call(item) if edits}
                if kind_of(item) == "function_call_output" and (
                    asked := waiting.pop(item["call_id"], None)
                ):
                    yield asked[0], record, asked[1], asked[2]


def _has_succeeded(result: Record) -> bool:
    return not (
        orjson.loads(result.meta).get("error") or reports_failure(text_of(result.value["output"]))
    )


def _without_known_lines(edit: Edit, node: Node, result: Record) -> Edit:
    """Drop from a rewritten file what the model had been shown, or had itself written there."""
    if not edit.is_whole or text_of(result.value["output"]).startswith(_IS_NEW_FILE):
        return edit
    known, succeeded = set[str](), set[str]()
    for record in node.parent.latest_first() if node.parent else ():
        item = record.value if record.type == "input" else {}
        if kind_of(item) == "function_call_output" and _has_succeeded(record):
            succeeded.add(item["call_id"])
        if "output" in item or (item and is_injected(item, orjson.loads(record.meta))):
            shown = text_of(item.get("output") or item.get("content"))
            known.update(map(str.strip, f"{shown}\n{_LINE_NUMBER.sub('', shown)}".split("\n")))
        elif item.get("call_id") in succeeded:
            earlier = (each for _, edits in edits_by_call(item) for each in edits)
            name = posixpath.basename(edit.path)
            known.update(
                line for e in earlier if posixpath.basename(e.path) == name for line in e.lines
            )
    return edit._replace(lines=[line for line in edit.lines if line not in known])


def _origin(conversation: str, title: str | None, node: Node, call: Record) -> Origin:
    inputs = (each.to_entry() for each in node.latest_first() if each.type == "input")
    prompt = next((each for each in inputs if is_prompt(each.data, each.meta)), None)
    model = orjson.loads(call.meta).get("model")
    text = typed_text(prompt.data) if prompt else ""
    return Origin(
        conversation, title, call.id, call.timestamp, model, text, prompt.id if prompt else None
    )
