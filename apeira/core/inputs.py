"""What a model reads and writes: plain dicts in the shapes of OpenAI Responses items."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from apeira.core.errors import SessionError

Item = Mapping[str, Any]
"""Any input, including the kinds that only one provider knows."""

PORTABLE_TYPES = frozenset({"message", "function_call", "function_call_output"})
"""The types of item that every provider's models can read."""

_ROLES = ("user", "assistant", "system", "developer")


class TextPart(TypedDict):
    type: Literal["input_text"]
    text: str


class ImagePart(TypedDict):
    type: Literal["input_image"]
    image_url: NotRequired[str]
    file_id: NotRequired[str]
    detail: NotRequired[str]


class FilePart(TypedDict):
    type: Literal["input_file"]
    filename: NotRequired[str]
    file_data: NotRequired[str]
    file_id: NotRequired[str]
    file_url: NotRequired[str]


class OutputTextPart(TypedDict):
    type: Literal["output_text"]
    text: str


class RefusalPart(TypedDict):
    type: Literal["refusal"]
    refusal: str


ContentPart = TextPart | ImagePart | FilePart
OutputPart = OutputTextPart | RefusalPart


class AgentUserMessageInput(TypedDict):
    """A message from the user. Made by `user`."""

    type: Literal["message"]
    role: Literal["user"]
    content: str | list[ContentPart]


class AgentSystemMessageInput(TypedDict):
    """An instruction that stays in the history. Made by `system`."""

    type: Literal["message"]
    role: Literal["system"]
    content: str | list[ContentPart]


class AgentDeveloperMessageInput(TypedDict):
    """A note from the application to the model. Made by `developer`."""

    type: Literal["message"]
    role: Literal["developer"]
    content: str | list[ContentPart]


class AgentAssistantMessageInput(TypedDict):
    """A message from the model. `assistant` makes one by hand."""

    type: Literal["message"]
    role: Literal["assistant"]
    content: str | list[OutputPart]
    id: NotRequired[str]
    status: NotRequired[str]
    phase: NotRequired[str]
    reasoning: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]


class AgentFunctionCallInput(TypedDict):
    """A model's call of a tool. `arguments` is JSON text."""

    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class AgentFunctionCallOutputInput(TypedDict):
    """The result of the tool call that has the same `call_id`."""

    type: Literal["function_call_output"]
    call_id: str
    output: str | list[ContentPart]


class AgentReasoningInput(TypedDict):
    """A model's reasoning, which is sent back only to the model that wrote it."""

    type: Literal["reasoning"]
    summary: list[dict[str, str]]
    id: NotRequired[str]
    content: NotRequired[list[dict[str, str]]]
    encrypted_content: NotRequired[str]


AgentInput = (
    AgentUserMessageInput
    | AgentAssistantMessageInput
    | AgentSystemMessageInput
    | AgentDeveloperMessageInput
    | AgentFunctionCallInput
    | AgentFunctionCallOutputInput
    | AgentReasoningInput
)


def user(content: str | Sequence[ContentPart]) -> AgentUserMessageInput:
    """Build a user message."""
    return {"type": "message", "role": "user", "content": _content(content)}


def system(content: str | Sequence[ContentPart]) -> AgentSystemMessageInput:
    """Build a system message: an instruction that stays in the history."""
    return {"type": "message", "role": "system", "content": _content(content)}


def developer(content: str | Sequence[ContentPart]) -> AgentDeveloperMessageInput:
    """Build a developer message: a note from the application to the model."""
    return {"type": "message", "role": "developer", "content": _content(content)}


def assistant(content: str | Sequence[OutputPart]) -> AgentAssistantMessageInput:
    """Build an assistant message. Text becomes one `output_text` part."""
    if isinstance(content, str):
        content = [{"type": "output_text", "text": content}]
    return {"type": "message", "role": "assistant", "content": list(content)}


def _content(content: str | Sequence[ContentPart]) -> str | list[ContentPart]:
    return content if isinstance(content, str) else list(content)


def kind_of(item: Item) -> str:
    """Return the role of a message, or the type of any other item."""
    kind = item.get("type", "message")
    return str(item.get("role") if kind == "message" else kind)


def is_portable(item: Item) -> bool:
    """Whether any provider's model can read the item."""
    return item.get("type", "message") in PORTABLE_TYPES


def text_of(content: object) -> str:
    """Return the text of a string or of a list of parts."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    parts = (part for part in content if isinstance(part, dict))
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)


def reasoning_text(item: Item) -> str:
    """Return the text of a reasoning item, or its summary if it has no text."""
    return text_of(item.get("content")) or text_of(item.get("summary"))


def calls_in(message: Item) -> list[AgentFunctionCallInput]:
    """Convert the `tool_calls` of a Chat Completions message to `function_call` items."""
    return [
        {
            "type": "function_call",
            "call_id": str(call.get("id") or ""),
            "name": call["function"]["name"],
            "arguments": call["function"].get("arguments") or "{}",
        }
        for call in message.get("tool_calls") or ()
    ]


def check_input(item: Any) -> None:
    """Raise `invalid_entry` for a malformed input, which if stored would fail every later turn."""
    match item:
        case {"type": kind} if kind not in ("message", "function_call", "function_call_output"):
            valid = isinstance(kind, str) and kind not in _ROLES
            needs = 'a message has the type "message" and a role'
        case {"type": "function_call"}:
            valid = all(isinstance(item.get(key), str) for key in ("call_id", "name", "arguments"))
            needs = "a function_call needs the strings call_id, name and arguments"
        case {"type": "function_call_output"}:
            valid = isinstance(item.get("call_id"), str) and _is_content(item.get("output"))
            needs = "a function_call_output needs a call_id, and text or parts as its output"
        case {"role": "assistant", "tool_calls": calls} if calls:
            valid = isinstance(calls, list) and all(map(_is_chat_call, calls))
            valid = valid and _is_content(item.get("content") or "")
            needs = "each of tool_calls needs a function with a name and arguments as text"
        case {"role": "user" | "assistant" | "system" | "developer"}:
            valid = _is_content(item.get("content")) and not item.get("tool_calls")
            needs = "the content of a message is text or a list of well-formed parts"
        case _:
            valid = False
            needs = 'build it with a helper, as in user("Hello")'
    if not valid:
        raise SessionError("invalid_entry", f"This is not an input: {needs}.")


def _is_content(content: object) -> bool:
    if isinstance(content, (list, tuple)):
        return all(map(_is_part, content))
    return isinstance(content, str)


def _is_part(part: Any) -> bool:
    match part:
        case {"type": "input_text" | "output_text"}:
            return isinstance(part.get("text"), str)
        case {"type": str()}:
            return True
    return False


def _is_chat_call(call: object) -> bool:
    match call:
        case {"function": {"name": str(), "arguments": str()}}:
            return True
    return False
