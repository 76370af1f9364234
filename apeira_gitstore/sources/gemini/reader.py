"""Reading Gemini CLI's sessions: messages, and records that rewrite the list of them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from apeira.backend import Item, Node, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import gemini_parts
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in


def fits(line: Line) -> bool:
    is_message = {"id", "timestamp", "content"} <= line.keys() and line.get("type") in _SPEAKERS
    return is_message or {"sessionId", "projectHash"} <= line.keys()


_SPEAKERS = ("user", "gemini")


def beginning_of(source: SourceFile) -> Beginning:
    header = next((each for _, each in source.objects(fits) if isinstance(each, dict)), {})
    session, folder_digest = text_in(header, "sessionId"), text_in(header, "projectHash")
    return Beginning(session, _folder_of(source), folder_digest=folder_digest)


def read(source: SourceFile) -> Iterator[Conversation]:
    records = [(place, each) for place, each in source.objects(fits) if isinstance(each, dict)]
    about: Line = {}
    for _, record in records:
        fields = record if "projectHash" in record else record.get("$set")
        about |= fields if isinstance(fields, dict) else {}
    session = str(about.get("sessionId") or source.path.stem)
    name, parent = f"gemini-{digest(f'gemini {session}')}", None
    if about.get("kind") == "subagent":  # Its folder is named after its parent's session.
        parent = f"gemini-{digest(f'gemini {source.path.parent.name}')}"
        name = f"{parent}/{name.replace('gemini', 'agent')}"
    chat = _Chat(name, [record for _, record in records], source)
    for place, record in records:
        with source.reporting(place):
            chat.apply(record)
    if any(next(make.prompts_before(tip), None) for tip in chat.tips()):
        yield Conversation(
            name,
            chat.tips(),
            about.get("summary") and str(about["summary"]),
            make.present(source="gemini", folder=_folder_of(source), parent=parent),
            began=make.milliseconds(about.get("startTime")),
            updated=max(chat.time, make.milliseconds(about.get("lastUpdated"))),
            session=session,
        )


class _Chat:
    """Follows the list of messages. Cutting its end makes a branch, any other change a summary."""

    def __init__(self, name: str, records: list[Line], source: SourceFile) -> None:
        self.time = 0
        self._name, self._source = name, source
        self._tip = make.new_root()
        self._abandoned: list[Node] = []
        self._before: dict[str, Node | None] = {}  # For each listed message, if it can be cut off.
        self._answered: set[str] = set()
        # A message is written again as it gains its calls, their results and its tokens.
        lists = (each.get("messages") or [each] for each in map(_unwrapped, records))
        self._messages = {str(m.get("id")): m for ms in lists for m in ms if isinstance(m, dict)}
        self._of_a_rewrite = set(_written_for_rewrites(records))

    def tips(self) -> list[Node]:
        return [self._tip, *self._abandoned]

    def apply(self, record: Line) -> None:
        listed = list(self._before)
        match _unwrapped(record):
            case {"$rewindTo": id}:
                self._become(listed[: listed.index(id)] if id in listed else [])
            case {"$patch": dict(patch)} if _rewrites(record):
                order = [id for id in patch.get("orderIds") or () if id in self._messages]
                gone = {*(patch.get("removeIds") or ()), *order}
                self._become([id for id in listed if id not in gone] + order)
            case {"messages": list(messages)}:
                self._become([str(each["id"]) for each in messages])
            case {"id": str(id), "type": _} if (
                id not in self._before and id not in self._of_a_rewrite
            ):
                self._append(id)

    def _become(self, ids: list[str]) -> None:
        """Make the list of messages this one: by appending, by branching off, or by a summary."""
        listed = list(self._before)
        if (
            listed
            and listed[0] not in ids
            and ids[:1] == listed[1:2]
            and self._is_context(listed[0])
        ):
            ids = [listed[0], *ids]  # A rewind lists the rest without it, and it is still sent.
        if ids[: len(listed)] == listed:
            for id in ids[len(listed) :]:
                self._append(id)
            return
        is_cut_short = listed[: len(ids)] == ids
        cut = self._before[listed[len(ids)]] if is_cut_short else None
        if cut:
            self._abandoned.append(self._tip)
            self._tip = cut
            self._before = {id: self._before[id] for id in ids}
        else:
            self._answered.clear()
            entries = (each for id in ids for _, each in self._entries(self._messages[id]))
            sent = [each.data for each in entries if each.type == "input" and not _is_setup(each)]
            new = (self._messages[id].get("content") for id in ids if id not in self._before)
            texts = (text_of(gemini_parts.converted(each)) for each in new)
            text = next((each for each in texts if "<state_snapshot>" in each), "")
            summary = make.summary(text or "Some messages were removed.", sent, self._tip)
            key = f"gemini {self._tip.target_id} {ids}"
            self._tip = make.with_entries(self._tip, [summary], self._name, key, self.time)
            self._before = dict.fromkeys(ids)

    def _is_context(self, id: str) -> bool:
        return text_of(gemini_parts.converted(self._messages[id].get("content"))).startswith(
            "<session_context>"
        )

    def _append(self, id: str) -> None:
        self._before[id], message = self._tip, self._messages[id]
        self.time = make.milliseconds(message.get("timestamp")) or self.time
        for part, entry in self._entries(message):
            key = f"gemini {self._name} {part if part.startswith('result') else f'{id} {part}'}"
            self._tip = make.with_entries(self._tip, [entry], self._name, key, self.time)

    def _entries(self, message: Line) -> Iterator[tuple[str, NewEntry]]:
        """Convert a message. Each entry has a label that stays the same as the message grows."""
        parts, model = (
            gemini_parts.parts_of(message.get("content")),
            make.present(model=message.get("model")),
        )
        if message["type"] == "error":
            yield "error", make.failure(text_of(parts), self._tip)
        elif message["type"] == "user":
            yield from self._results(parts, {})
            said = gemini_parts.user_entry(parts)
            if said:
                yield "text", said
        elif message["type"] == "gemini":
            yield from (
                (label, NewEntry("input", item, model)) for label, item in _reply(message, parts)
            )
            tokens = message.get("tokens")
            if tokens:
                yield "usage", make.usage_event("gemini", {"usage": _usage(tokens), **model})
            for call in message.get("toolCalls") or ():
                meta = make.present(error=call.get("status") == "error")
                yield from self._results(
                    gemini_parts.parts_of(call.get("result")), meta, call.get("id")
                )
        else:
            self._source.bookkeeping[f"Gemini CLI {message['type']} message"] += 1

    def _results(
        self, parts: list[Line], meta: Line, call_id: object = None
    ) -> Iterator[tuple[str, NewEntry]]:
        """Convert the results among some parts. Both a call and the next message may hold one."""
        if call_id and parts and not any("functionResponse" in each for each in parts):
            parts = [{"functionResponse": {"response": {"output": text_of(parts)}}}]
        for answer in (each["functionResponse"] for each in parts if "functionResponse" in each):
            id, response = str(answer.get("id") or call_id), answer.get("response") or {}
            if id not in self._answered:
                self._answered.add(id)
                result = gemini_parts.result(id, response.get("output", response), answer)
                yield f"result {id}", NewEntry("input", result, meta)


def _reply(message: Line, parts: list[Line]) -> Iterator[tuple[str, Item]]:
    thoughts = [each["text"] for each in parts if each.get("thought")] or [
        "\n".join(filter(None, [each.get("subject"), each.get("description")]))
        for each in message.get("thoughts") or ()
    ]
    if thoughts:
        yield "thoughts", items.reasoning(thoughts)
    said = gemini_parts.assistant_message(parts)
    if said:
        yield "text", said
    calls = message.get("toolCalls") or [p["functionCall"] for p in parts if "functionCall" in p]
    for index, call in enumerate(calls):
        yield f"call {index}", gemini_parts.call(call)


def _unwrapped(record: Line) -> Line:
    return record["$set"] if isinstance(record.get("$set"), dict) else record


def _rewrites(record: Line) -> bool:
    patch = record.get("$patch")
    return isinstance(patch, dict) and bool(patch.get("removeIds") or patch.get("orderIds"))


def _written_for_rewrites(records: list[Line]) -> Iterator[str]:
    """Yield the ids of the messages that are written as part of a rewrite, such as a summary."""
    last_run: list[Line] = []
    for is_message, group in groupby(records, lambda each: "id" in each):
        run = list(group)
        if not is_message and _rewrites(run[0]) and run[0]["$patch"].get("orderIds"):
            yield from (str(each["id"]) for each in last_run)
        last_run = run


def _is_setup(entry: NewEntry) -> bool:
    """Whether this is the context that the program writes anew each time it starts."""
    return injected.is_injected(entry.data, {"imported": ""})


def _usage(tokens: Line) -> dict[str, int]:
    sent, tools, cached, said, thought = (
        count_of(tokens.get(key)) for key in ("input", "tool", "cached", "output", "thoughts")
    )
    counts = {"input_tokens": sent + tools, "output_tokens": said + thought}
    return counts | {"cached_tokens": cached, "reasoning_tokens": thought}


def _folder_of(source: SourceFile) -> str | None:
    for folder in source.path.parents[1:3]:
        with suppress(OSError, ValueError):
            return (folder / ".project_root").read_text().strip()
    return None
