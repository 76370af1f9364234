"""Converting one line of a Claude Code session into entries."""

from collections import defaultdict
from collections.abc import Iterator

from apeira.backend import Item, Node, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.sources.common import anthropic
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import NewEntry
from apeira_gitstore.sources.common.source_file import Line

_NO_MODEL = "<synthetic>"
# Older versions store these attachments without the text that they send for them.
_SENT_AS_CONTEXT = (
    *("file", "directory", "edited_text_file", "selected_lines_in_ide"),
    *("nested_memory", "hook_additional_context"),
)


def as_message(line: Line) -> Line:
    """Give a line that is sent to the model, whatever its type, the shape of a message."""
    match line:
        case {"attachment": {"type": "queued_command", "prompt": prompt}}:
            return {**line, "type": "user", "message": {"content": prompt}}
        case {"type": "attachment", "rendered": [_, *_] as rendered}:
            contents = (each.get("content") for each in rendered if isinstance(each, dict))
            blocks = [block for each in contents for block in anthropic.blocks_of(each)]
            role = "developer" if line.get("renderedRole") == "system" else "user"
        case {"attachment": {"type": str(kind)} as attachment} if kind in _SENT_AS_CONTEXT:
            blocks, role = _attached(attachment), "user"
        case {"type": "system", "subtype": "local_command", "content": str(text)}:
            blocks, role = anthropic.blocks_of(text), "user"
        case _:
            return line
    return {**line, "type": "user", "isMeta": True, "sentAs": role, "message": {"content": blocks}}


def is_message(line: Line) -> bool:
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def reply_id(line: Line) -> str | None:
    return str(line["message"].get("id") or "") or None


def blocks_in(line: Line) -> list[Item]:
    return anthropic.blocks_of(line["message"].get("content"))


class LineConverter:
    """Converts message lines in order. A reply is spread over lines that each repeat its usage."""

    def __init__(self) -> None:
        self._counted = defaultdict[str, dict[str, int]](dict)
        self._last_usage: object = None
        self._model: object = None

    def entries(self, line: Line, before: Node, preserved: list[str]) -> list[NewEntry]:
        """Convert a line. If it is a summary, it does not cover the `preserved` entries."""
        blocks, model = blocks_in(line), line["message"].get("model")
        if line.get("isApiErrorMessage"):
            return [make.failure(text_of(blocks), before, self._model)]
        if line.get("isCompactSummary"):
            text = "\n".join(each.get("text", "") for each in blocks)
            sent = items.message("user", [items.text_part(text)])
            return [make.summary(text, [sent], before, preserved)]
        role, call_id = line.get("sentAs") or line["type"], str(line.get("sourceToolUseID") or "")
        entries = anthropic.entries_from(role, blocks, call_id)
        for entry in entries:
            if (line.get("isMeta") or model == _NO_MODEL) and entry.data.get("type") == "message":
                entry.meta[injected.KEY] = True
            elif role == "assistant" and model:
                entry.meta["model"] = self._model = model
        if entries:
            speed = (line["message"].get("usage") or {}).get("speed")
            entries[-1].meta.update(make.usage_meta(self._new_tokens(line), speed))
        return entries

    def _new_tokens(self, line: Line) -> dict[str, int]:
        """Return the tokens that this line adds to its reply's running total.

        Storing increments keeps an entry the same when the file later grows.
        """
        usage, reply = line["message"].get("usage"), reply_id(line)
        if not usage or (reply and self._last_usage == (reply, usage)):
            return {}
        self._last_usage = reply, usage
        counted = self._counted[reply] if reply else {}
        totals = anthropic.tokens_in(usage)
        gains = {key: total - counted.get(key, 0) for key, total in totals.items()}
        new = {key: gain for key, gain in gains.items() if gain > 0}
        counted.update({key: totals[key] for key in new})
        return new


def side_requests(lines: list[Line]) -> Iterator[tuple[Line, NewEntry]]:
    """Yield the usage of each request that the program made for itself, such as to compact."""
    model = None
    for line in lines:
        match line.get("attachment"):
            case {"sent": {"model": str(name)}}:
                model = name
            case {"came": {"usage": dict(usage)}}:
                meta = make.usage_meta(anthropic.tokens_in(usage), usage.get("speed"))
                meta |= make.present(model=model)
                yield line, make.usage_event("claude-code", meta)


def _attached(attachment: Line) -> list[Item]:
    place = attachment.get("filename") or attachment.get("path") or attachment["type"]
    match attachment.get("content") or attachment.get("snippet") or None:
        case None:
            return []
        case {"file": {"base64": str(data), **file}}:
            media_type = file.get("type") or "application/pdf"
            body = {"type": "document", "source": {"media_type": media_type, "data": data}}
        case {"file": {"content": text}} | {"content": text} | text:
            body = {"type": "text", "text": items.as_text(text)}
    return [{"type": "text", "text": f"Attached: {place}\n"}, body]
