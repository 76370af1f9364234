"""Reading Copilot CLI's log of events. Its subagents' events are in the same file.

A fork copies its session's events, so a conversation is named after its first prompt.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from apeira.backend import Item, Node
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in

_DISTINCT_EVENTS = ("session.start", "user.message", "assistant.message", "tool.execution_complete")
_CLOCK = re.compile(r"<current_datetime>[^<]*</current_datetime>")
_SUMMARY = """Some of the conversation history has been summarized. The user's messages were:
{prompts}

<summary>
{summary}
</summary>"""


def fits(line: Line) -> bool:
    return line.get("type") in _DISTINCT_EVENTS and isinstance(line.get("data"), dict)


def beginning_of(source: SourceFile) -> Beginning:
    start = source.first_line(fits).get("data", {})
    context = start.get("context", {})
    host, repository = text_in(context, "repositoryHost"), text_in(context, "repository")
    is_on_github = context.get("hostType") == "github" and host and repository
    return Beginning(
        text_in(start, "sessionId"),
        text_in(context, "cwd"),
        repository_url=f"https://{host}/{repository}" if is_on_github else None,
        was_in_a_repository="gitRoot" in context,
        commits=[str(context["headCommit"])] if context.get("headCommit") else (),
        first_message=text_in(source.first_line(_is_prompt), "id"),
    )


def relatives(source: SourceFile) -> set[str]:
    first = source.first_line(_is_prompt)
    return {str(first["id"])} if "id" in first and resumed.KEY not in first else set()


def title_of(source: SourceFile) -> str | None:
    """Read the session's name from the file beside its events."""
    import yaml  # Slow to import.

    with suppress(OSError, ValueError, yaml.YAMLError):
        fields = yaml.safe_load(source.path.with_name("workspace.yaml").read_bytes())
        return text_in(fields, "name") if isinstance(fields, dict) else None
    return None


def read(source: SourceFile) -> Iterator[Conversation]:
    lines = list(source.lines(fits))
    first = next((line for _, line in lines if _is_prompt(line)), None)
    if first is None:
        return
    origin = resumed.origin_of(lines[0][1])
    identity = digest(f"copilot {first.get('id')}")
    session = _Session(origin.namespace if origin else f"copilot-{identity}", source)
    for number, line in lines:
        with source.reporting(f"Line {number}"):
            session.add(line)
    context = session.context
    title = None if origin else title_of(source)  # It names a resumed one after the next prompt.
    meta = make.present(
        source="copilot",
        folder=session.folder,
        git_branch=context.get("branch"),
        git_commit=context.get("headCommit"),
    )
    for agent, thread in session.threads.items():
        if agent is None or thread.tip.records:
            yield Conversation(
                thread.name,
                [thread.tip],
                thread.title if agent else title,
                meta | make.present(parent=agent and session.name),
                began=make.milliseconds(first.get("timestamp")),
                updated=thread.time,
                session=session.id,
                branch=origin.branch if origin and agent is None else None,
            )


@dataclass
class _Thread:
    """The history of the session's own agent, or of one of its subagents."""

    name: str
    tip: Node = field(default_factory=make.new_root)
    title: str | None = None
    time: int = 0
    prompts: list[str] = field(default_factory=list)


class _Session:
    def __init__(self, name: str, source: SourceFile) -> None:
        self.name = name
        self.id: str | None = None
        self.folder: str | None = None
        self.context: Line = {}
        self.threads: dict[str | None, _Thread] = {None: _Thread(name)}
        self._source = source
        self._model: object = None
        self._assets: dict[object, str] = {}
        self._skills: dict[object, str] = {}
        self._commands: dict[object, object] = {}  # What the user ran with `!`, by the call's id.

    def add(self, line: Line) -> None:
        data = line.get("data") or {}
        thread = self._thread_of(line.get("agentId") or data.get("parentToolCallId"))
        self._model = data.get("selectedModel") or data.get("model") or self._model
        entries = self._entries(line, thread)
        if entries:
            thread.time = make.milliseconds(line.get("timestamp")) or thread.time
            key = f"copilot {line['id']}"
            thread.tip = make.with_entries(thread.tip, entries, thread.name, key, thread.time)
        elif not self._take_note(line["type"], data, thread):
            self._source.bookkeeping[f"Copilot CLI {line['type']} event"] += 1

    def _thread_of(self, agent: str | None) -> _Thread:
        if agent not in self.threads:
            own_name = f"agent-{digest(f'copilot {agent}')}"
            self.threads[agent] = _Thread(f"{self.name}/{own_name}".lstrip("/"))
        return self.threads[agent]

    def _entries(self, line: Line, thread: _Thread) -> list[NewEntry]:
        data = line.get("data") or {}
        match line["type"]:
            case "user.message":
                thread.prompts.append(data["content"])
                is_subagents = thread is not self.threads[None]
                return resumed.with_own_id(self._prompt(data, is_subagents), line)
            case "assistant.message":
                return self._reply(line)
            case "tool.execution_complete":
                return resumed.with_own_id([self._result(data)], line)
            case "system.notification" | "skill.context_delivered":
                return [make.context([items.text_part(data["content"])])]
            case "skill.context_delivered_ref":
                text = (
                    data.get("prefix", "")
                    + self._skills[data["contentId"]]
                    + data.get("suffix", "")
                )
                return [make.context([items.text_part(text)])]
            case "session.usage_record":
                return [make.usage_event("copilot", _usage(data["usage"]))]
            case "session.compaction_complete" if data.get("summaryContent"):
                return [_summary(data, thread)]
            case "session.context_cleared":
                return [make.summary("The context was cleared.", [], thread.tip)]
            case "session.error":
                return [make.failure(str(data.get("message")), thread.tip, self._model)]
            case "abort":
                return [make.abort(thread.tip)]
        return []

    def _take_note(self, type: str, data: Line, thread: _Thread) -> bool:
        """Remember what an event says about the session or later events, if it says anything."""
        match type:
            case "session.start" | "session.resume" | "session.context_changed":
                self.id = self.id or text_in(data, "sessionId")
                self.context = data.get("context", data)
                folder = text_in(self.context, "cwd")
                self.folder = self.folder or folder
                self._source.folders.update(filter(None, [folder]))
            case "session.binary_asset":
                self._assets[data["assetId"]] = data["data"]
            case "skill.invoked":
                content_id = hashlib.sha256(data["content"].encode(errors="replace")).hexdigest()
                self._skills[f"sha256:{content_id}"] = data["content"]
            case "tool.user_requested":
                self._commands[data["toolCallId"]] = (data.get("arguments") or {}).get("command")
            case "subagent.started":
                thread.title = text_in(data, "agentDescription")
            case _:
                return False
        return True

    def _prompt(self, data: Line, is_subagents: bool) -> list[NewEntry]:
        """Convert a prompt. What the program wraps around it becomes context."""
        typed = data["content"]
        parts = [items.text_part(typed), *self._media(data.get("attachments"))]
        origin = data.get("source", "user")
        is_typed = is_subagents or (origin == "user" and not data.get("isAutopilotContinuation"))
        meta = {} if is_typed else {injected.KEY: True}
        entries = [NewEntry("input", items.message("user", parts), meta)]
        sent = _CLOCK.sub("", data.get("transformedContent") or "", count=1)
        added = sent.replace(typed, "", 1).strip()
        if added:
            entries.append(make.context([items.text_part(added)]))
        return entries

    def _reply(self, line: Line) -> list[NewEntry]:
        data = line["data"]

        def entry(item: Item) -> NewEntry:
            return NewEntry("input", item, make.present(model=self._model))

        entries = []
        if data.get("reasoningText"):
            entries.append(entry(items.reasoning([data["reasoningText"]])))
        if data.get("content"):
            said = items.message("assistant", [items.text_part(data["content"])])
            entries += resumed.with_own_id([entry(said)], line)
        for call in data.get("toolRequests") or ():
            item = items.call(call["toolCallId"], call["name"], call.get("arguments", {}))
            entries += resumed.with_own_id([entry(item)], call)
        return entries

    def _result(self, data: Line) -> NewEntry:
        result, call_id = data.get("result") or {}, data["toolCallId"]
        text = result.get("content") or (data.get("error") or {}).get("message") or ""
        if call_id in self._commands:
            return make.shell_command(self._commands[call_id], text)
        parts = [items.text_part(text), *self._media(result.get("binaryResultsForLlm"))]
        meta = make.present(error=not data.get("success"))
        return NewEntry("input", items.result(call_id, parts), meta)

    def _media(self, attachments: list[Line] | None) -> Iterator[Item]:
        for each in attachments or ():
            content = each.get("data") or self._assets.get(each.get("assetId"))
            if content:
                yield items.media_part(each["mimeType"], content, each.get("displayName"))


def _summary(data: Line, thread: _Thread) -> NewEntry:
    prompts = "\n".join(f"<user_message>\n{each}\n</user_message>" for each in thread.prompts)
    text = _SUMMARY.format(prompts=prompts, summary=data["summaryContent"])
    sent = items.message("user", [items.text_part(text)])
    entry = make.summary(data["summaryContent"], [sent], thread.tip)
    return entry._replace(meta=_usage(data.get("compactionTokensUsed") or {}))


def _usage(counts: Line) -> Line:
    usage = make.request_meta(
        count_of(counts.get("inputTokens")),
        count_of(counts.get("outputTokens")),
        cached=count_of(counts.get("cacheReadTokens")),
        cache_writes=count_of(counts.get("cacheWriteTokens")),
        reasoning=count_of(counts.get("reasoningTokens")),
    )
    return usage | make.present(model=counts.get("model"))


def _is_prompt(line: Line) -> bool:
    return line.get("type") == "user.message"
