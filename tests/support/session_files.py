"""Lines of the session files of Claude Code and Codex."""

import json


def line(uuid, parent, role, content, reply=None, **fields):
    said = {"role": role, "content": content}
    if reply:
        said |= {
            "id": reply,
            "model": "claude-x",
            "usage": {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": 2},
        }
    moment = "2030-01-02T03:04:05.678Z"
    return {
        "type": role,
        "uuid": uuid,
        "parentUuid": parent,
        "sessionId": "s",
        "timestamp": moment,
        "message": said,
        **fields,
    }


def use(name):
    return [{"type": "tool_use", "id": name, "name": name, "input": {}}]


def answer(name):
    return [{"type": "tool_result", "tool_use_id": name, "content": f"{name} done"}]


PARALLEL = [
    {"type": "summary", "summary": "Reading files", "leafUuid": "end"},
    line("q", None, "user", "Read three files."),
    line("c1", "q", "assistant", use("one"), "m1"),
    line("c2", "c1", "assistant", use("two"), "m1"),
    line("r1", "c1", "user", answer("one")),
    line("c3", "c2", "assistant", use("three"), "m1"),
    {"type": "progress", "uuid": "p", "parentUuid": "c3", "sessionId": "s"},
    line("r3", "p", "user", answer("three")),
    line("r2", "c2", "user", answer("two")),
    line("end", "r3", "assistant", [{"type": "text", "text": "Read."}], "m2"),
]


def item(**payload):
    return {"timestamp": "2030-01-02T03:04:05Z", "type": "response_item", "payload": payload}


def event(**payload):
    return {"type": "event_msg", "payload": payload}


def said(role, text):
    return item(type="message", role=role, content=[{"type": "input_text", "text": text}])


COUNT = event(
    type="token_count",
    info={"total_token_usage": {"n": 1}, "last_token_usage": {"input_tokens": 7}},
)
ROLLOUT = [
    {"type": "session_meta", "payload": {"id": "s1"}},
    {"type": "turn_context", "payload": {"model": "gpt-x"}},
    event(type="user_message", message="Patch it."),
    said("user", "Patch it."),
    event(type="agent_reasoning", text="Only here."),
    item(type="custom_tool_call", call_id="1", name="apply_patch", input="*** Begin"),
    item(
        type="custom_tool_call_output", call_id="1", output=[{"type": "input_text", "text": "ok"}]
    ),
    COUNT,
    COUNT,
    item(type="function_call", call_id="2", name="shell", arguments='{"c": 1}'),
    item(type="function_call_output", call_id="2", output={"success": True}),
    item(type="web_search_call", action={"query": "x"}),
    {"type": "session_meta", "payload": {"id": "s0"}},
    said("assistant", "Done."),
    event(type="agent_message", message="Done."),
    said("user", "Patch it."),
]


def write_lines(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return file


def exchanges(*words, parent=None, **fields):
    """A Claude Code prompt and its reply for each word."""
    for word in words:
        yield line(word, parent, "user", word, **fields)
        yield line(parent := f"{word}!", word, "assistant", f"{word}!", word, **fields)


def turns(*words, spent=0):
    """A Codex prompt, its reply and its tokens for each word."""
    for number, word in enumerate(words, spent + 1):
        counts = {"total_token_usage": {"input_tokens": 10 * number}}
        yield from (said("user", word), said("assistant", f"{word}!"))
        yield event(type="token_count", info=counts)


def header(id, **fields):
    return {"type": "session_meta", "payload": {"id": id, **fields}}
