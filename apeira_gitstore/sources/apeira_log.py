"""Reading and writing Apeira's own JSON Lines log.

In Git an entry can appear at several points in history, but in a log each id appears once. So an
export writes repeats as copies marked `copyOf`, and an import gives them their original id back.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from apeira import SessionError
from apeira.backend import (
    LogLine,
    LogLines,
    Node,
    Position,
    Record,
    Replay,
    as_json_lines,
    branches,
    control,
    nodes_of,
    rules,
)
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Infos, Log
from apeira_gitstore.sources.common.protocol import Format
from apeira_gitstore.sources.common.source_file import SourceFile

_INFOS = "conversations"


def fits(first: dict[str, Any]) -> bool:
    return {"id", "type", "timestamp", "data"} <= first.keys()


def read(source: SourceFile) -> Iterator[Log]:
    lines, infos = LogLines(), Infos()
    for number, fields in source.lines(fits):
        with source.reporting(f"Line {number}"):
            infos |= _infos_in(fields)
            lines.add([LogLine(Record.from_json(fields), fields.get("parentId"))])
    if not (
        entries := [
            each.record for each in lines if not each.record.type.startswith(control.PREFIX)
        ]
    ):
        return
    view = Replay(lines)
    with source.reporting("The log"):
        view = Replay(_without_dangling_references(lines)) if source.problems else view
        view.read_new_lines()
    named, head = branches(view), view.head()
    if isinstance(head, str) and head not in named:
        head = None
    if not named:  # An agent's own log.
        named, head = {make.MAIN: head if isinstance(head, Node) else view.root}, make.MAIN
    kept = rules.dangling_tips(view)
    tips = [*named.values(), *([head] if isinstance(head, Node) else [])]
    copies = _copied([*tips, *kept], _restored)
    yield Log(
        f"apeira-{digest(entries[0].id)}",
        {name: copies[tip] for name, tip in named.items()},
        copies[head] if isinstance(head, Node) else head or next(iter(named)),
        tuple(copies[tip] for tip in kept if tip not in tips),
        infos,
    )


def _infos_in(line: dict[str, Any]) -> Infos:
    infos = Infos()
    for folder, info in line.get(_INFOS, {}).items():
        title, meta = info.get("title"), dict(info.get("meta", {}))
        infos[folder] = {"meta": meta} | ({"title": title} if isinstance(title, str) else {})
    return infos


async def write(
    selection: rules.Selection, infos: Infos, convert: Callable[[Record], Record]
) -> bytes:
    """Write a log of converted records. The infos are one more field of its first line."""
    written: set[str] = set()

    def with_unique_id(record: Record) -> Record:
        record = convert(record)
        if record.id not in written:
            written.add(record.id)
            return record
        copy = record.copied_as(str(uuid.uuid4()))
        original = {"id": record.id, "meta": orjson.loads(record.meta)}
        return copy._replace(meta=orjson.dumps({"origin": record.origin, "copyOf": original}))

    here = selection.position
    tips = [*selection.branches.values(), *([here] if isinstance(here, Node) else [])]
    copies = _copied(tips, with_unique_id)
    position: Position = copies[here] if isinstance(here, Node) else here
    chosen = rules.Selection(
        {name: copies[tip] for name, tip in selection.branches.items()}, None, position
    )
    log = await as_json_lines(chosen)
    if not (infos and log):
        return log
    first, _, rest = log.partition(b"\n")
    return orjson.dumps(orjson.loads(first) | {_INFOS: infos}) + b"\n" + rest


def _copied(tips: list[Node], convert: Callable[[Record], Record]) -> dict[Node, Node]:
    """Map each node up to `tips` to a copy with converted records, merging identical nodes."""
    copies: dict[Node, Node] = {}
    shared: dict[object, Node] = {}
    for node in nodes_of(tips):
        parent = copies[node.parent] if node.parent else make.new_root()
        if node.records and (parent, node.records) not in shared:
            records = tuple(map(convert, node.records))
            shared[parent, node.records] = Node(parent, records)
        copies[node] = shared.get((parent, node.records), parent)
    return copies


def _restored(record: Record) -> Record:
    """Turn a copy that `write` made back into the original entry."""
    match (entry := record.to_entry()).meta:
        case {"copyOf": {"id": str(id), "meta": dict(meta)}}:
            with suppress(SessionError):
                return Record.of(replace(entry, id=id, meta=meta))._replace(author=record.author)
    return record


def _without_dangling_references(lines: LogLines) -> LogLines:
    """Repoint references to unreadable lines at the preceding entry, so the rest stays linked."""
    repaired, last = LogLines(), None

    def known(id: object) -> object:
        return id if not id or id in repaired.by_id else last

    for record, parent_id in lines:
        data = record.value
        if record.type.startswith(control.PREFIX) and isinstance(data, dict):
            for fields in (data, data.get("target") or {}):
                fields |= {
                    k: known(fields[k]) or ""
                    for k in ("tip", "after", "targetId", "id")
                    if k in fields
                }
            steps = ([id for id in ids if id in repaired.by_id] for ids in data.get("steps", ()))
            record = record._replace(data=orjson.dumps({**data, "steps": [*filter(None, steps)]}))
        repaired.add(
            [LogLine(record, parent_id if parent_id in repaired.by_id else parent_id and last)]
        )
        if not record.type.startswith(control.PREFIX) and not record.is_event:
            last = record.id
    return repaired


SOURCE = Format(name="apeira", label="Apeira", fits=fits, read=read)
